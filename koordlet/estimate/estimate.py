"""Reads the cluster once, and prints the estimate."""

from collections.abc import Iterator, Mapping, Sequence

from koordlet.api import kinds, names
from koordlet.api.documents import Document
from koordlet.api.errors import printable
from koordlet.api.objects import Wire
from koordlet.estimate.capacity import Pool, Tenant, pools, require_metrics, together
from koordlet.estimate.jobs import Candidate, Running, candidates
from koordlet.kube.listing import Lister
from koordlet.telemetry.columns import columns, cores, gibibytes

_FIGURES = ("ALLOC", "REQ", "USED", "LENDABLE")


class Estimate(Wire, frozen=True):
    """What `-o json` prints."""

    total: Pool
    pools: Sequence[Pool]
    nodes_left_out: Mapping[str, int]
    namespaces: Sequence[Candidate]
    warnings: Sequence[str]


def estimate(lister: Lister, colocation: Document, pool_label: str, wall_s: float) -> Estimate:
    require_metrics(lister)
    running, tenants = Running(), []
    for pod in lister.each(kinds.POD, kinds.UNFINISHED_PODS):
        running.count(pod)
        tenants.append(Tenant.of(pod))
    found, left_out = pools(lister, tenants, colocation, pool_label, wall_s)
    return Estimate(together("TOTAL", found), found, dict(left_out), candidates(lister, running), lister.problems)


def lines(result: Estimate) -> Iterator[str]:
    header = [("", "", "", "CORES", "", "", "", "GIB", "", "", ""), ("POOL", "NODES", "TAINTED", *_FIGURES, *_FIGURES)]
    yield from columns([*header, *map(_pool, (*result.pools, result.total))], right=range(1, 11))
    if left_out := ", ".join(f"{count} {cause}" for cause, count in result.nodes_left_out.items()):
        yield f"Nodes left out: {left_out}."
    yield "This is one moment's use, so ask again at a busy hour. It assumes cgroup v2."
    yield ""
    if not result.namespaces:
        yield "No namespace has a Job."
    else:
        rows = [("NAMESPACE", "JOBS", "MOVABLE", "CORES NOW", "GIB NOW", "OTHER PODS", "FIRST OBSTACLE")]
        yield from columns([*rows, *map(_candidate, result.namespaces)], right=range(1, 6))
        yield f"The label {names.BATCH}=all moves a namespace's other pods too, unless they have {names.BATCH}=never."
    yield from (printable(f"warning: {warning}") for warning in result.warnings)


def _pool(pool: Pool) -> tuple[str, ...]:
    pairs = ((pool.cpu, cores), (pool.memory, gibibytes))
    figures = (show(n) for each, show in pairs for n in (each.allocatable, each.requested, each.used, each.lendable))
    return pool.name, str(pool.nodes), str(pool.tainted), *figures


def _candidate(each: Candidate) -> tuple[str, ...]:
    now = cores(each.cpu_requested), gibibytes(each.memory_requested)
    return (
        each.namespace,
        str(each.jobs),
        str(each.movable_jobs),
        *now,
        str(each.other_pods),
        next(iter(each.obstacles), ""),
    )
