"""`koordlet fit`: whether everything in a file has room on the cluster now, all at once."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from koordlet.api import reservations
from koordlet.api.accounting import pod_requests
from koordlet.api.errors import InputError
from koordlet.api.names import RECLAIMED_RESOURCES
from koordlet.api.objects import object_key
from koordlet.queues.defaulting import Defaults, LimitRange, RuntimeClass, as_created
from koordlet.queues.demands import Demand, unchecked, workload_demands
from koordlet.queues.listing import UNFINISHED_PODS, Lister
from koordlet.queues.objects.kueue import ResourceFlavor
from koordlet.queues.objects.kueue_queues import ClusterQueue, LocalQueue
from koordlet.queues.objects.listed import ListedNode, ListedPod
from koordlet.queues.remarks import remarks
from koordlet.queues.room.eligibility import Eligibility
from koordlet.queues.room.flavors import Queue
from koordlet.queues.room.packing import Packing, largest_count, need_of, pack
from koordlet.queues.room.shortage import Shortage, describe, shortages
from koordlet.queues.room.survey import Cluster, Rooms, claim_of, pod_set_key, survey
from koordlet.queues.submitted.subjects import Subject, Submission

MAX_POD_SETS = 64
_MAX_SETS_SHRUNK = 3  # each try is a search, with a packing at each step


class PodSetFit(Struct, frozen=True):
    name: str
    count: int
    requests: Mapping[str, int]  # of one pod
    flavors: Sequence[str]
    placed: int
    nodes: Mapping[str, int]
    short: Sequence[Shortage]
    excluded: Mapping[str, int]


class Smaller(Struct, frozen=True, rename="camel"):
    name: str
    count: int
    min_count: int | None


class Fit(Struct, frozen=True, rename="camel"):
    """Its fields are the JSON output."""

    fits: bool
    pod_sets: Sequence[PodSetFit]
    reasons: Sequence[str]
    smaller: Smaller | None
    unchecked: Sequence[str]
    warnings: Sequence[str]


class _Kueue(Struct, frozen=True):
    flavors: Mapping[str, ResourceFlavor]
    queues: Mapping[str, ClusterQueue]  # by the key of each LocalQueue that leads to it


def check_fit(submission: Submission, lister: Lister, *, as_batch: bool) -> Fit:
    """The file's LimitRanges, RuntimeClasses and flavors come before the cluster's."""
    pod_sets = sum(len(each.workload.spec.pod_sets if each.workload else each.demands) for each in submission.subjects)
    if pod_sets > MAX_POD_SETS:
        raise InputError(f"it holds {pod_sets} pod sets, and at most {MAX_POD_SETS} can be placed together")
    defaults = Defaults(
        [*submission.limit_ranges, *lister.each(LimitRange, "limitranges")],
        [*submission.runtime_classes, *lister.each(RuntimeClass, "runtimeclasses", "node.k8s.io/v1")],
    )
    kueue = _read_kueue(submission, lister)
    cluster = _read_cluster(lister)
    eligibility = Eligibility(cluster.nodes)

    demands, warnings = [], [*submission.warnings, *lister.problems]
    for subject in submission.subjects:
        applied = Defaults() if subject.final else defaults
        past_webhooks = subject.workload.of_plain_pods if subject.workload else subject.stored
        queue = _queue_to_join(subject, kueue, warnings)
        for written in _unbound(subject, kueue, cluster, warnings):
            pod = as_created(written.pod, applied, as_batch=as_batch and not past_webhooks)
            demand = replace(written, name=submission.name_of(subject, written.name), pod=pod)
            notes = [] if subject.final else list(remarks(pod, applied))
            if queue:
                # Under --as-batch the queue's quota is for the template's names, unless Kueue renames them too.
                resources = pod_requests(pod)
                if as_batch and queue.uncovered(resources):
                    resources = pod_requests(as_created(written.pod, applied))
                notes += [f"its ClusterQueue has no quota for {resource}" for resource in queue.uncovered(resources)]
                demand = queue.assign(demand, resources, eligibility, cluster.rooms)
            demands.append(demand)
            warnings += [f"{demand.name}: {note}" for note in notes]
    packing = pack([need_of(demand, eligibility) for demand in demands], cluster.rooms)
    return _report(demands, packing, cluster, warnings)


def _read_cluster(lister: Lister) -> Cluster:
    version = lister.served_version(reservations.GROUP, (reservations.VERSION,))
    return survey(
        lister.each(ListedNode, "nodes"),
        lister.each(reservations.Reservation, "reservations", version),
        map(claim_of, lister.each(ListedPod, "pods", selector=UNFINISHED_PODS)),
    )


def _read_kueue(submission: Submission, lister: Lister) -> _Kueue:
    version = lister.kueue_version() if any(each.queue or each.workload for each in submission.subjects) else None
    flavors = {each.metadata.name: each for each in lister.each(ResourceFlavor, "resourceflavors", version)}
    by_name = {each.metadata.name: each for each in lister.each(ClusterQueue, "clusterqueues", version)}
    local = (each for each in lister.each(LocalQueue, "localqueues", version) if each.spec.cluster_queue in by_name)
    return _Kueue(flavors | submission.flavors, {each.key: by_name[each.spec.cluster_queue] for each in local})


def _unbound(subject: Subject, kueue: _Kueue, cluster: Cluster, warnings: list[str]) -> Iterator[Demand]:
    """A Workload that is running needs room only for its pods that have no node."""
    if subject.placed:
        warnings.append(f"{subject.title} is on a node already, and is left out")
        yield from (replace(demand, count=0) for demand in subject.demands)
        return
    if not subject.workload:
        yield from subject.demands
        return
    try:
        demands = workload_demands(subject.workload, kueue.flavors)
    except InputError as error:
        raise InputError(f"{subject.title}: {error}") from error
    for demand in demands:
        if bound := cluster.bound[pod_set_key(subject.workload.metadata, demand.name)]:
            warnings.append(f"{subject.title}: {bound} pods of {demand.name} are on nodes already, and are left out")
        yield replace(demand, count=max(demand.count - bound, 0))


def _queue_to_join(subject: Subject, kueue: _Kueue, warnings: list[str]) -> Queue | None:
    if not subject.queue or (subject.workload and subject.workload.status.admission):
        return None
    key = object_key(subject.namespace, subject.queue)
    if key in kueue.queues:
        return Queue(kueue.queues[key], kueue.flavors)
    warnings.append(f"{subject.title}: LocalQueue {key} or its ClusterQueue was not found, so no flavor applies")
    return None


def _report(demands: list[Demand], packing: Packing, cluster: Cluster, warnings: list[str]) -> Fit:
    short = shortages(packing, cluster.rooms)
    pod_sets = [
        PodSetFit(
            need.name,
            need.count,
            {resource: amount for resource, amount in need.requests.items() if resource != reservations.POD_SLOTS},
            [flavor.metadata.name for flavor in demand.flavors],
            sum(nodes.values()),
            dict(sorted(nodes.items())),
            lacks,
            need.eligible.excluded,
        )
        for demand, need, nodes, lacks in zip(demands, packing.needs, packing.placed, short, strict=True)
    ]
    asked = [resource for resource in RECLAIMED_RESOURCES if any(resource in each.requests for each in pod_sets)]
    if not asked:
        warnings.append("nothing here asks for reclaimed capacity; --as-batch reads cpu and memory as batch resources")
    if rivals := max((cluster.wanted[resource] for resource in asked), default=0):
        warnings.append(f"pods without a node that ask for the same reclaimed resources, and may come first: {rivals}")
    left_out = [name for demand in demands for name in unchecked(demand)]
    left_out += ["the anti-affinity of running pods"] * cluster.repels + ["quota", "preemption"]
    smaller = None if packing.fits else _smaller(demands, packing, cluster.rooms)
    return Fit(packing.fits, pod_sets, describe(packing, short), smaller, list(dict.fromkeys(left_out)), warnings)


def _smaller(demands: list[Demand], packing: Packing, rooms: Rooms) -> Smaller | None:
    """One set gives way: the one that Kueue may shrink, or else one that is short, or else the largest."""
    missing = packing.missing
    shrinkable = (i for i, demand in enumerate(demands) if demand.count > 1)
    order = sorted(shrinkable, key=lambda i: (demands[i].min_count is None, not missing[i], -demands[i].count))
    for i in order[:_MAX_SETS_SHRUNK]:
        if count := largest_count(packing.needs, i, rooms):
            return Smaller(demands[i].name, count, demands[i].min_count)
    return None
