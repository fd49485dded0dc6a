"""Judges each node by its agent's pod, its agent's report, and the settings that it should have."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from msgspec.structs import astuple

from koordlet.api.names import CONFIG_MAP, CPU, MEMORY, RECLAIMED_BY_NATIVE, RECLAIMED_RESOURCES
from koordlet.api.node_agents import AGENT_DOWN, REFRESH_S, Figures, NodeAgentStatus
from koordlet.api.objects import Wire
from koordlet.fleet.objects import FleetObjects, OwnPod
from koordlet.profiles.faults import describe_broken

_STALE = timedelta(seconds=3 * REFRESH_S)
_LATELY = timedelta(hours=24)
_NO_AGENT = "NoAgent"


class Amounts(Wire, frozen=True):
    """Millicores or bytes. What no agent has reported is None."""

    allocatable: int | None = None
    requested: int | None = None
    used: int | None = None
    lent: int | None = None
    taken: int | None = None
    used_by_batch: int | None = None


class NodeRow(Wire, frozen=True):
    name: str
    verdict: str
    needs_attention: bool
    message: str
    alive: bool
    protected: bool
    batch_pods: int | None
    throttled: str
    cpu: Amounts
    memory: Amounts
    settings: str
    settings_causes: Sequence[str]
    updated: str


class Total(Wire, frozen=True):
    nodes: int
    alive: int
    protected: int
    throttled: int
    need_attention: int
    batch_pods: int
    cpu: Amounts
    memory: Amounts
    settings: Mapping[str, int]  # how many nodes with an agent are in each state


class Eviction(Wire, frozen=True):
    time: str
    node: str
    pod: str
    policy: str
    reason: str


class Fleet(Wire, frozen=True):
    """What `-o json` prints."""

    ok: bool
    in_force: bool
    problems: Sequence[str]  # those of no one node
    orphan_nodeslos: Sequence[str]
    total: Total
    nodes: Sequence[NodeRow]
    evictions: Sequence[Eviction]


def judge(objects: FleetObjects, now: datetime) -> Fleet:
    own_pods, sizes, nodeslos = objects.pods.values(), dict(objects.nodes.values()), dict(objects.nodeslos.values())
    pods = {pod.node: pod for pod in sorted(own_pods, key=lambda pod: pod.ready) if pod.is_agent}
    reports = {each.metadata.name: each.status for each in objects.agents.values() if each.metadata.name in sizes}
    config_map = "".join(objects.config_map.values())
    rows = [
        _row(name, size, pods.get(name), reports.get(name), (config_map, nodeslos.get(name, "")), now)
        for name, size in sizes.items()
    ]
    rows.sort(key=lambda row: (not row.needs_attention, row.settings in ("InForce", ""), row.name))
    evictions = [
        Eviction(each.time, node, each.pod, each.policy, each.reason)
        for node, report in reports.items()
        for each in report.evictions
        if now - _time(each.time) < _LATELY
    ]
    evictions.sort(key=lambda each: each.time, reverse=True)
    total, stale = _total(rows), objects.informers.why_stale()
    problems = [*filter(None, [stale]), *_problems(objects, own_pods, total)]
    orphans = sorted(nodeslos.keys() - sizes.keys()) if objects.selects_all else []
    ok = not (stale or total.need_attention) and bool(total.alive)
    return Fleet(ok, not stale and total.settings.keys() == {"InForce"}, problems, orphans, total, rows, evictions)


def _row(
    name: str,
    size: Mapping[str, int],
    pod: OwnPod | None,
    report: NodeAgentStatus | None,
    versions: tuple[str, str],
    now: datetime,
) -> NodeRow:
    verdict, message = _silence(pod, report, any(map(size.get, RECLAIMED_RESOURCES)), now)
    current = None if verdict else report
    settings, causes = _settings(current, versions) if current else ("Unknown" if pod else "", ())
    if current:
        verdict, message = current.own_verdict, current.message
    return NodeRow(
        name,
        verdict,
        verdict not in ("OK", _NO_AGENT),
        message,
        bool(pod and pod.ready),
        bool(current and current.protected),
        current.batch_pods if current else None,
        current.throttled if current else "",
        _amounts(size, CPU, current.cpu if current else None),
        _amounts(size, MEMORY, current.memory if current else None),
        settings,
        causes,
        report.updated if report else "",
    )


def _silence(pod: OwnPod | None, report: NodeAgentStatus | None, lends: bool, now: datetime) -> tuple[str, str]:
    """Return a verdict and its cause, or nothing if the report speaks for a living agent."""
    still = "; the node still has reclaimed capacity" * lends
    if pod is None:
        if report or lends:
            return AGENT_DOWN, f"it has no agent's pod{still or '; if that is meant, delete its NodeAgent'}"
        return _NO_AGENT, "the DaemonSet leaves it out"
    if not pod.ready:
        return AGENT_DOWN, f"pod {pod.name} is not ready{pod.waiting_for and f' ({pod.waiting_for})'}{still}"
    if report is None or (pod.started and _time(report.updated) < pod.started):
        return "NoReport", f"pod {pod.name} has not reported: it is new or in a dry run, or its log says why"
    if now - _time(report.updated) > _STALE:
        return "NoReport", f"pod {pod.name} last reported at {report.updated}"
    return "", ""


def _settings(report: NodeAgentStatus, versions: tuple[str, str]) -> tuple[str, Sequence[str]]:
    read, names = (report.settings.config_map, report.settings.nodeslo), (f"ConfigMap {CONFIG_MAP}", "NodeSLO")
    behind = [
        f"the agent is yet to report the last edit of the {n}"
        for n, a, b in zip(names, read, versions, strict=True)
        if a != b
    ]
    return ("Pending", behind) if behind else (report.settings.state, report.settings.causes)


def _amounts(size: Mapping[str, int], resource: str, figures: Figures | None) -> Amounts:
    allocatable, lent = size.get(resource, 0), sum(size.get(name, 0) for name in RECLAIMED_BY_NATIVE[resource])
    if figures is None:
        return Amounts(allocatable, lent=lent)
    return Amounts(allocatable, figures.requested, figures.used, lent, figures.taken, figures.used_by_batch)


def _total(rows: Sequence[NodeRow]) -> Total:
    def added(parts: Iterator[Amounts]) -> Amounts:
        columns = ([n for n in column if n is not None] for column in zip(*map(astuple, parts), strict=True))
        return Amounts(*(sum(known) if known else None for known in columns))

    return Total(
        len(rows),
        sum(row.alive for row in rows),
        sum(row.protected for row in rows),
        sum(bool(row.throttled) for row in rows),
        sum(row.needs_attention for row in rows),
        sum(row.batch_pods or 0 for row in rows),
        added(row.cpu for row in rows),
        added(row.memory for row in rows),
        dict(Counter(row.settings for row in rows if row.settings)),
    )


def _problems(objects: FleetObjects, pods: Sequence[OwnPod], total: Total) -> Iterator[str]:
    if not total.nodes:
        yield "there is no Node" if objects.selects_all else "no Node has these labels"
    elif not any(pod.is_agent for pod in pods):
        yield f"namespace {objects.namespace} has no agent; if koordlet is installed elsewhere, pass --namespace"
    if (replicas := [pod.ready for pod in pods if not pod.is_agent]) and not any(replicas):
        yield "no replica of the controller is ready: no pod is moved or held to a quota, and dead agents lend on"
    yield from describe_broken(objects.profiles.values())
    for watcher in objects.informers.watchers:
        yield from (f"cannot read {bad.subject}: {bad.cause}" for bad in watcher.store.unreadable())


def _time(text: str) -> datetime:
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(text).astimezone(UTC)
    return datetime.fromtimestamp(0, UTC)
