"""Draws the fleet, with its problems first."""

from collections.abc import Iterator, Sequence

from koordlet.api.errors import printable
from koordlet.fleet.status import Amounts, Fleet, NodeRow
from koordlet.telemetry.columns import columns, cores, gibibytes

_MAX_EVICTIONS, _MAX_AWAITED = 10, 3
_FIGURES = ("REQ", "USED", "LENT", "TAKEN")


def lines(fleet: Fleet) -> Iterator[str]:
    total = fleet.total
    ill = [(row.name, row.verdict, row.message) for row in fleet.nodes if row.needs_attention]
    yield from _section("Nodes that need attention", ill)
    orphans = (f"NodeSLO {name} names no node, so it has no effect" for name in fleet.orphan_nodeslos)
    yield from _section("Other problems", [(problem,) for problem in (*fleet.problems, *orphans)])
    behind = [(row.name, row.settings, "; ".join(row.settings_causes)) for row in fleet.nodes if row.settings_causes]
    yield from _section("Settings that are not in force", behind)
    yield from _section("Batch work is throttled", [(row.name, row.throttled) for row in fleet.nodes if row.throttled])
    latest = [(each.time, each.node, each.pod, each.policy, each.reason) for each in fleet.evictions[:_MAX_EVICTIONS]]
    yield from _section(f"Evicted in the last day ({len(latest)} of {len(fleet.evictions)} reported)", latest)

    rows = [
        ("", "", "", "BATCH", "CORES", "", "", "", "GIB", "", "", "", ""),
        ("NODE", "VERDICT", "PROTECTED", "PODS", *_FIGURES, *_FIGURES, "SETTINGS"),
        *map(_row, fleet.nodes),
        (
            "TOTAL",
            f"{total.alive}/{total.nodes} alive",
            str(total.protected),
            str(total.batch_pods),
            *_figures(total.cpu, total.memory),
            "",
        ),
    ]
    yield from columns(rows, right=range(3, 12))
    yield ""
    attention = f"{total.need_attention} of {total.nodes} nodes need attention"
    yield f"{attention if total.need_attention else 'No node needs attention'}. {_in_force(fleet)}."


def progress(fleet: Fleet) -> str:
    awaited = [row for row in fleet.nodes if row.settings not in ("InForce", "")]
    causes = [f"{row.name}: {next(iter(row.settings_causes), row.message)}" for row in awaited[:_MAX_AWAITED]]
    return printable("; ".join((f"Waiting. {_in_force(fleet)}", *(causes or fleet.problems[:1]))))


def _in_force(fleet: Fleet) -> str:
    states = fleet.total.settings
    return f"The settings are in force on {states.get('InForce', 0)} of {sum(states.values())} nodes with an agent"


def _section(title: str, rows: Sequence[Sequence[str]]) -> Iterator[str]:
    if rows:
        yield f"{title}:"
        yield from (f"  {line}" for line in columns(rows))
        yield ""


def _row(row: NodeRow) -> tuple[str, ...]:
    protected, pods = "yes" if row.protected else "no", "-" if row.batch_pods is None else str(row.batch_pods)
    return row.name, row.verdict, protected, pods, *_figures(row.cpu, row.memory), row.settings or "-"


def _figures(cpu: Amounts, memory: Amounts) -> Iterator[str]:
    for amounts, show in ((cpu, cores), (memory, gibibytes)):
        yield from map(show, (amounts.requested, amounts.used, amounts.lent, amounts.taken))
