"""Kueue's queues and waiting Workloads. These Structs are the JSON that `koordlet queues` prints."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from datetime import datetime

from koordlet.api.objects import Wire, object_key
from koordlet.kube.errors import ClusterError
from koordlet.kube.listing import Lister
from koordlet.queues import kinds
from koordlet.queues.objects.kueue import GROUP, READY, VERSIONS, Workload, find_condition
from koordlet.queues.objects.kueue_queues import ClusterQueue, LocalQueue
from koordlet.queues.objects.listed import NodeWithConditions
from koordlet.queues.overview.quota import Capacity, QuotaRow, quota_rows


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
    version = lister.served_version(GROUP, VERSIONS)
    if version is None:
        raise ClusterError(f"Kueue is not installed: the cluster does not serve {GROUP}. For YuniKorn, use --yunikorn")
    queues = list(lister.each(kinds.CLUSTER_QUEUE.at(version)))
    holders = {"ClusterQueue": queues, "Cohort": list(lister.each(kinds.COHORT.at(version)))}
    nodes = lister.each(kinds.NODE.read_as(NodeWithConditions))
    capacity = Capacity(nodes, lister.each(kinds.RESOURCE_FLAVOR.at(version)))
    quotas, warnings = quota_rows(holders, capacity)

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
    return overview, [*warnings, *lister.problems]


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
    spec = queue.spec
    return ClusterQueueRow(
        queue.metadata.name, spec.cohort_name or spec.cohort, spec.checks, _state(queue), *_counts(queue)
    )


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
            if check.state != READY:
                yield f"it has quota, but check {check.name} is {check.state}: {check.message}".removesuffix(": ")
    elif local is None:
        yield f"there is no LocalQueue {workload.spec.queue_name!r} in its namespace"
    elif local.spec.cluster_queue not in cluster_queues:
        yield f"there is no ClusterQueue {local.spec.cluster_queue!r}"
    elif refused and not (evicted and refused.message == evicted.message):
        yield refused.message or refused.reason
