"""Kueue's queues beside the capacity that exists. These Structs are the JSON that `koordlet queues` prints."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime

from koordlet.api.objects import Wire, object_key
from koordlet.api.quantity import show_amount
from koordlet.kube.errors import ClusterError
from koordlet.kube.listing import Lister
from koordlet.queues import kinds
from koordlet.queues.lookups import of_device_classes
from koordlet.queues.objects import kueue
from koordlet.queues.objects.kueue import ClusterQueue, LocalQueue, ResourceFlavor, Workload, find_condition
from koordlet.queues.objects.listed import NodeWithConditions


class Share(Wire, frozen=True):
    kind: str  # ClusterQueue or Cohort
    name: str
    quota: int
    reserved: int


class QuotaRow(Wire, frozen=True):
    flavor: str
    resource: str
    quota: int
    reserved: int
    capacity: int
    overpromised: bool
    shares: tuple[Share, ...]


class ClusterQueueRow(Wire, frozen=True):
    name: str
    cohort: str
    admission_checks: tuple[str, ...]
    state: str
    pending: int  # Workloads without quota
    reserving: int  # with quota, admitted or not
    admitted: int


class LocalQueueRow(Wire, frozen=True):
    name: str  # with its namespace
    cluster_queue: str
    state: str
    pending: int
    reserving: int
    admitted: int
    reserved: Mapping[str, int]


class WorkloadRow(Wire, frozen=True):
    name: str  # with its namespace
    local_queue: str
    cluster_queue: str
    priority: int
    pods: int
    requests: Mapping[str, int]  # of all its pods
    waited_seconds: int
    reasons: tuple[str, ...]


class KueueOverview(Wire, frozen=True):
    api_version: str
    quotas: tuple[QuotaRow, ...]
    cluster_queues: tuple[ClusterQueueRow, ...]
    local_queues: tuple[LocalQueueRow, ...]
    waiting_workloads: tuple[WorkloadRow, ...]  # by ClusterQueue, and there in queue order


def kueue_overview(lister: Lister, now: datetime) -> tuple[KueueOverview, list[str]]:
    """Read Kueue's queues, and return the overview and its warnings. Raise ClusterError if they cannot be read."""
    version = lister.served_version(kueue.GROUP, kueue.VERSIONS)
    if version is None:
        message = f"Kueue is not installed: the cluster does not serve {kueue.GROUP}"
        raise ClusterError(message, "For YuniKorn, use --yunikorn.")
    queues = list(lister.each(kinds.CLUSTER_QUEUE.at(version)))
    holders = {"ClusterQueue": queues, "Cohort": list(lister.each(kinds.COHORT.at(version)))}
    nodes = lister.each(kinds.NODE.read_as(NodeWithConditions))
    capacity = Capacity(nodes, lister.each(kinds.RESOURCE_FLAVOR.at(version)))
    problems: list[str] = []
    named = (resource for group in holders.values() for queue in group for _, resource, _ in queue.spec.quotas())
    quotas, warnings = quota_rows(holders, capacity, of_device_classes(lister, named, problems))

    local_queues = {each.key: each for each in lister.each(kinds.LOCAL_QUEUE.at(version))}
    names = {queue.metadata.name for queue in queues}
    waiting = [
        (workload.queue_order, _workload(workload, local_queues, names, now))
        for workload in lister.each(kinds.WORKLOAD.at(version))
        if not (workload.holds("Admitted") or workload.holds("Finished"))
    ]
    overview = KueueOverview(
        version,
        quotas,
        tuple(map(_cluster_queue, queues)),
        tuple(map(_local_queue, local_queues.values())),
        tuple(row for _, row in sorted(waiting, key=lambda each: (each[1].cluster_queue, each[0]))),
    )
    return overview, [*warnings, *problems, *lister.problems]


def _state(queue: ClusterQueue | LocalQueue) -> str:
    if queue.spec.stop_policy not in ("", "None"):
        return queue.spec.stop_policy
    active = find_condition(queue.status.conditions, "Active")
    if active is None:
        return "Unknown"
    return "Active" if active.status == "True" else f"Inactive: {active.message or active.reason}"


def _counts(queue: ClusterQueue | LocalQueue) -> tuple[int, int, int]:
    return queue.status.pending_workloads, queue.status.reserving_workloads, queue.status.admitted_workloads


def _cluster_queue(queue: ClusterQueue) -> ClusterQueueRow:
    cohort = queue.spec.cohort_name or queue.spec.cohort
    return ClusterQueueRow(queue.metadata.name, cohort, queue.spec.checks, _state(queue), *_counts(queue))


def _local_queue(queue: LocalQueue) -> LocalQueueRow:
    reserved: Counter[str] = Counter()
    for (_, resource), amount in queue.status.reserved().items():
        reserved[resource] += amount
    return LocalQueueRow(queue.key, queue.spec.cluster_queue, _state(queue), *_counts(queue), dict(reserved))


def _workload(
    workload: Workload, local_queues: Mapping[str, LocalQueue], cluster_queues: Collection[str], now: datetime
) -> WorkloadRow:
    spec, admission, usages = workload.spec, workload.status.admission, workload.usage()
    local = local_queues.get(object_key(workload.metadata.namespace, spec.queue_name))
    requeued = workload.holds("Requeued")
    since = requeued.last_transition_time if requeued else workload.metadata.creation_timestamp or now
    return WorkloadRow(
        workload.key,
        spec.queue_name,
        admission.cluster_queue if admission else local.spec.cluster_queue if local else "",
        spec.priority,
        sum(usage.count for usage in usages),
        dict(sum((Counter(usage.total) for usage in usages), Counter())),
        max(int((now - since).total_seconds()), 0),
        tuple(dict.fromkeys(_reasons(workload, local, cluster_queues))) or ("Kueue gives no reason",),
    )


def _reasons(workload: Workload, local: LocalQueue | None, cluster_queues: Collection[str]) -> Iterator[str]:
    refused = find_condition(workload.status.conditions, "QuotaReserved")  # when False, it says why
    if not workload.spec.active:
        yield "it is deactivated (spec.active is false)"
    if evicted := workload.holds("Evicted"):
        yield f"it was evicted: {evicted.message or evicted.reason}"
    if workload.holds("QuotaReserved"):
        for check in workload.status.admission_checks:
            if check.state != kueue.READY:
                yield f"it has quota, but check {check.name} is {check.state}: {check.message}".removesuffix(": ")
    elif local is None:
        yield f"there is no LocalQueue {workload.spec.queue_name!r} in its namespace"
    elif local.spec.cluster_queue not in cluster_queues:
        yield f"there is no ClusterQueue {local.spec.cluster_queue!r}"
    elif refused and not (evicted and refused.message == evicted.message):
        yield refused.message or refused.reason


class Capacity:
    """What the schedulable nodes have allocatable, by flavor."""

    def __init__(self, nodes: Iterable[NodeWithConditions], flavors: Iterable[ResourceFlavor]) -> None:
        self._nodes = [node for node in nodes if node.schedulable]
        self.nodes_of = {flavor.metadata.name: self._labelled(flavor.spec.node_labels) for flavor in flavors}

    def total(self, nodes: Iterable[int], resource: str) -> int:
        return sum(self._nodes[node].status.allocatable.get(resource, 0) for node in nodes)

    def having(self, flavor: str, resource: str) -> frozenset[int]:
        nodes = self.nodes_of.get(flavor, ())
        return frozenset(node for node in nodes if self._nodes[node].status.allocatable.get(resource))

    def _labelled(self, labels: Mapping[str, str]) -> list[int]:
        return [place for place, node in enumerate(self._nodes) if labels.items() <= node.metadata.labels.items()]


def quota_rows(
    holders: Mapping[str, Sequence[ClusterQueue]], capacity: Capacity, uncounted: Collection[str] = ()
) -> tuple[tuple[QuotaRow, ...], list[str]]:
    """Return the rows and their warnings. `holders` maps a kind to its objects. Nodes do not list `uncounted`."""
    shares: dict[str, dict[str, list[Share]]] = {}  # by resource, then by flavor
    for kind, queues in holders.items():
        for queue in queues:
            reserved = queue.status.reserved()
            for flavor, resource, quota in queue.spec.quotas():
                share = Share(kind, queue.metadata.name, quota, reserved.get((flavor, resource), 0))
                shares.setdefault(resource, {}).setdefault(flavor, []).append(share)
    rows, warnings = [], []
    for resource, by_flavor in sorted(shares.items()):
        quotas = {flavor: sum(share.quota for share in each) for flavor, each in sorted(by_flavor.items())}
        excess = [] if resource in uncounted else list(_overpromised(resource, quotas, capacity))
        warnings += [_warning(resource, flavors, quotas, exists, capacity) for flavors, exists in excess]
        for flavor, quota in quotas.items():
            exists = capacity.total(capacity.having(flavor, resource), resource)
            held, flagged = sum(share.reserved for share in by_flavor[flavor]), any(flavor in f for f, _ in excess)
            rows.append(QuotaRow(flavor, resource, quota, held, exists, flagged, tuple(by_flavor[flavor])))
    return tuple(sorted(rows, key=lambda row: (row.flavor, row.resource))), list(dict.fromkeys(warnings))


def _overpromised(resource: str, quotas: Mapping[str, int], capacity: Capacity) -> Iterator[tuple[list[str], int]]:
    """Yield flavors whose quota exceeds their nodes' capacity, alone or together, with that capacity."""
    nodes = {flavor: capacity.having(flavor, resource) for flavor, quota in quotas.items() if quota}
    exists = {flavor: capacity.total(own, resource) for flavor, own in nodes.items()}
    yield from (([flavor], exists[flavor]) for flavor in nodes if quotas[flavor] > exists[flavor])
    reported: set[str] = set()
    for pool in sorted(dict.fromkeys([*nodes.values(), frozenset[int]().union(*nodes.values())]), key=len):
        inside = [flavor for flavor, own in nodes.items() if own and own <= pool]
        # What is above a flavor's own nodes has been reported, and must not put blame on its neighbours.
        claimed, pooled = sum(min(quotas[flavor], exists[flavor]) for flavor in inside), capacity.total(pool, resource)
        if claimed > pooled and reported.isdisjoint(inside):
            reported.update(inside)
            yield inside, pooled


def _warning(resource: str, flavors: list[str], quotas: Mapping[str, int], exists: int, capacity: Capacity) -> str:
    if flavors[0] not in capacity.nodes_of:
        return f"Kueue has quota in flavor {flavors[0]}, but there is no such ResourceFlavor"
    where = f"flavor {flavors[0]}" if len(flavors) == 1 else f"flavors {', '.join(flavors)}, which share nodes"
    promised, found = show_amount(resource, sum(quotas[flavor] for flavor in flavors)), show_amount(resource, exists)
    return f"Kueue promises {promised} of {resource} in {where}, but the schedulable nodes have {found}"
