"""`koordlet fit`: whether everything in a file has room on the cluster now, all at once."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice, product

from msgspec import Struct
from msgspec.structs import replace

from koordlet.api.accounting import pod_requests
from koordlet.api.errors import InputError
from koordlet.api.kinds import RESERVATION, UNFINISHED_PODS
from koordlet.api.names import RECLAIMED_RESOURCES
from koordlet.api.objects import object_key
from koordlet.api.reservations import POD_SLOTS
from koordlet.kube.listing import Lister
from koordlet.profiles.surroundings import Surroundings
from koordlet.queues import kinds
from koordlet.queues.defaulting import Defaults, as_created
from koordlet.queues.lookups import of_device_classes, profiles_in_force
from koordlet.queues.objects.kueue import GROUP, VERSIONS, LocalQueueRules, QueueRules, ResourceFlavor
from koordlet.queues.pod_sets import PlannedPodSet, unchecked, workload_pod_sets
from koordlet.queues.pod_warnings import pod_warnings, uncounted
from koordlet.queues.profiled import profiled
from koordlet.queues.room.eligibility import Eligibility
from koordlet.queues.room.packing import Packing, largest_count, most_by_totals, pack, pod_set_info
from koordlet.queues.room.shortage import Shortage, describe, shortages
from koordlet.queues.room.snapshot import Rooms, Snapshot, build_snapshot, pod_info, pod_set_key
from koordlet.queues.submitted.submission import Submission, SubmittedObject

MAX_POD_SETS = 64
_MAX_CHOICES = 64  # of flavors, for one pod set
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
    """The result, as `-o json` prints it."""

    fits: bool  # never, if something was left out
    pod_sets: Sequence[PodSetFit]
    reasons: Sequence[str]
    smaller: Smaller | None
    unchecked: Sequence[str]
    warnings: Sequence[str]


class _Kueue(Struct, frozen=True):
    flavors: Mapping[str, ResourceFlavor]
    queues: Mapping[str, QueueRules]  # by the key of each LocalQueue that leads to it


class _Queue(Struct, frozen=True):
    """The flavors that a queue could give to a pod set that has none yet. Quota plays no part here."""

    cluster_queue: QueueRules
    flavors: Mapping[str, ResourceFlavor]

    def uncovered(self, resources: Collection[str]) -> list[str]:
        """Return the resources for which it has no quota. Kueue's settings may rename or ignore them."""
        return sorted(
            set(resources).difference(*(group.resources for group in self.cluster_queue.spec.resource_groups))
        )

    def assign(
        self, pods: PlannedPodSet, resources: Collection[str], eligibility: Eligibility, rooms: Rooms
    ) -> PlannedPodSet:
        """Assign the first flavors, in the queue's order, with room for the whole set, or else those with the most."""
        options = (replace(pods, flavors=choice) for choice in islice(self._choices(pods, resources), _MAX_CHOICES))
        excluded = replace(pods, excluded_by=f"the flavors of ClusterQueue {self.cluster_queue.metadata.name}")
        return min(options, key=lambda each: pack([pod_set_info(each, eligibility)], rooms).missing, default=excluded)

    def _choices(self, pods: PlannedPodSet, resources: Collection[str]) -> Iterator[tuple[ResourceFlavor, ...]]:
        """Yield each choice of one flavor from every group of resources that the pods ask for."""
        usable = {name: flavor for name, flavor in self.flavors.items() if _tolerates(pods, flavor)}
        groups = [
            [usable[each.name] for each in group.flavors if each.name in usable]
            for group in self.cluster_queue.spec.resource_groups
            if not group.resources.isdisjoint(resources)
        ]
        return product(*groups)


def _tolerates(pods: PlannedPodSet, flavor: ResourceFlavor) -> bool:
    tolerations = (*pods.pod.spec.tolerations, *flavor.spec.tolerations)
    taints = (taint for taint in flavor.spec.node_taints if taint.effect != "PreferNoSchedule")
    return all(any(toleration.tolerates(taint) for toleration in tolerations) for taint in taints)


def check_fit(submission: Submission, lister: Lister, *, as_batch: bool) -> Fit:
    """Place the file's pods. Its own LimitRanges, RuntimeClasses and flavors come before the cluster's."""
    count = sum(len(each.workload.spec.pod_sets if each.workload else each.pod_sets) for each in submission.objects)
    if count > MAX_POD_SETS:
        raise InputError(f"it holds {count} pod sets, and at most {MAX_POD_SETS} can be placed together")
    kueue, nodes = _read_kueue(submission, lister), list(lister.each(kinds.NODE))
    warnings = [*submission.warnings, *lister.problems]
    lister.problems.clear()  # an object of the next kinds that cannot be read makes the room seem larger
    limit_ranges = list(lister.each(kinds.LIMIT_RANGE))
    defaults = Defaults.of(
        [*submission.for_admission.limit_ranges, *limit_ranges],
        [*submission.runtime_classes, *lister.each(kinds.RUNTIME_CLASS)],
    )
    around = Surroundings() if as_batch else profiles_in_force(lister, submission.for_admission, limit_ranges, warnings)
    devices = of_device_classes(lister, _resources(submission, defaults), warnings)
    served = lister.served_version(RESERVATION.group, (RESERVATION.version,))
    pods = lister.each(kinds.POD, UNFINISHED_PODS)
    cluster = build_snapshot(nodes, lister.each(RESERVATION) if served else (), map(pod_info, pods), devices)
    eligibility = Eligibility(cluster.nodes)

    pod_sets, left_out = [], [*submission.left_out, *lister.problems]
    for obj in submission.objects:
        applied = Defaults() if obj.final else defaults
        mutated = obj.workload.of_plain_pods if obj.workload else obj.stored
        queue = _queue_to_join(obj, kueue, warnings)
        for original in _unbound(obj, kueue, cluster, warnings):
            pod = as_created(original.pod, applied, as_batch=as_batch and not mutated)
            pod, remarks = (pod, []) if mutated or obj.final else profiled(pod, around)
            planned = replace(original, name=submission.name_of(obj, original.name), pod=pod)
            missing = [] if obj.final else list(uncounted(pod, applied))
            notes = [] if obj.final else [note for note in pod_warnings(pod, applied) if note not in missing]
            notes += remarks
            if queue:
                # Where a webhook renames them, the quota is for the template's names, unless Kueue renames them too.
                resources = pod_requests(pod)
                if queue.uncovered(resources):
                    resources = pod_requests(as_created(original.pod, applied))
                notes += [f"its ClusterQueue has no quota for {resource}" for resource in queue.uncovered(resources)]
                planned = queue.assign(planned, resources, eligibility, cluster.rooms)
            pod_sets.append(planned)
            warnings += [f"{planned.name}: {note}" for note in notes]
            left_out += [f"{planned.name}: {note}" for note in missing]
    packing = pack([pod_set_info(planned, eligibility) for planned in pod_sets], cluster.rooms)
    result = _report(pod_sets, packing, cluster, warnings)
    if not left_out:
        return result
    return replace(result, fits=False, smaller=None, reasons=[*result.reasons, *(f"{part}." for part in left_out)])


def _resources(submission: Submission, defaults: Defaults) -> Iterator[str]:
    for obj in submission.objects:
        of_workload = (each.template.pod(obj.namespace) for each in obj.workload.spec.pod_sets) if obj.workload else ()
        for pod in (*of_workload, *(planned.pod for planned in obj.pod_sets)):
            yield from pod_requests(as_created(pod, defaults))


def _read_kueue(submission: Submission, lister: Lister) -> _Kueue:
    queued = any(each.queue or each.workload for each in submission.objects)
    version = lister.served_version(GROUP, VERSIONS) if queued else None
    if version is None:
        return _Kueue(submission.flavors, {})
    flavors = {each.metadata.name: each for each in lister.each(kinds.RESOURCE_FLAVOR.at(version))}
    by_name = {each.metadata.name: each for each in lister.each(kinds.CLUSTER_QUEUE.at(version).read_as(QueueRules))}
    local = (
        each
        for each in lister.each(kinds.LOCAL_QUEUE.at(version).read_as(LocalQueueRules))
        if each.spec.cluster_queue in by_name
    )
    return _Kueue(flavors | submission.flavors, {each.key: by_name[each.spec.cluster_queue] for each in local})


def _unbound(obj: SubmittedObject, kueue: _Kueue, cluster: Snapshot, warnings: list[str]) -> Iterator[PlannedPodSet]:
    """Yield an object's pod sets without the pods that already have a node."""
    if obj.placed:
        warnings.append(f"{obj.title} is on a node already, and is left out")
        yield from (replace(planned, count=0) for planned in obj.pod_sets)
        return
    if not obj.workload:
        yield from obj.pod_sets
        return
    try:
        pod_sets = workload_pod_sets(obj.workload, kueue.flavors)
    except InputError as error:
        raise InputError(f"{obj.title}: {error}") from error
    for planned in pod_sets:
        if bound := cluster.bound[pod_set_key(obj.workload.metadata, planned.name)]:
            warnings.append(f"{obj.title}: {bound} pods of {planned.name} are on nodes already, and are left out")
        yield replace(planned, count=max(planned.count - bound, 0))


def _queue_to_join(obj: SubmittedObject, kueue: _Kueue, warnings: list[str]) -> _Queue | None:
    if not obj.queue or (obj.workload and obj.workload.status.admission):
        return None
    key = object_key(obj.namespace, obj.queue)
    if key in kueue.queues:
        return _Queue(kueue.queues[key], kueue.flavors)
    warnings.append(f"{obj.title}: LocalQueue {key} or its ClusterQueue was not found, so no flavor applies")
    return None


def _report(pod_sets: list[PlannedPodSet], packing: Packing, cluster: Snapshot, warnings: list[str]) -> Fit:
    short = shortages(packing, cluster.rooms)
    fits = [
        PodSetFit(
            info.name,
            info.count,
            {resource: amount for resource, amount in info.requests.items() if resource != POD_SLOTS},
            [flavor.metadata.name for flavor in planned.flavors],
            sum(nodes.values()),
            dict(sorted(nodes.items())),
            lacking,
            info.eligible.excluded,
        )
        for planned, info, nodes, lacking in zip(pod_sets, packing.infos, packing.placed, short, strict=True)
    ]
    asked = [resource for resource in RECLAIMED_RESOURCES if any(resource in each.requests for each in fits)]
    if not asked:
        warnings.append("nothing here asks for reclaimed capacity; --as-batch reads cpu and memory as batch resources")
    if others := max((cluster.wanted[resource] for resource in asked), default=0):
        warnings.append(f"pods without a node that ask for the same reclaimed resources, and may come first: {others}")
    not_checked = [name for planned in pod_sets for name in unchecked(planned, cluster.of_device_classes)]
    not_checked += ["the anti-affinity of running pods"] * cluster.has_anti_affinity + ["quota", "preemption"]
    smaller = None if packing.fits else _smaller(pod_sets, packing, cluster.rooms)
    return Fit(packing.fits, fits, describe(packing, short), smaller, list(dict.fromkeys(not_checked)), warnings)


def _smaller(pod_sets: list[PlannedPodSet], packing: Packing, rooms: Rooms) -> Smaller | None:
    """Shrink one set until all fit: the one that Kueue may shrink, else one that is short, else the largest."""
    missing, most = packing.missing, most_by_totals(packing.infos, rooms)
    shrinkable = (i for i, planned in enumerate(pod_sets) if planned.count > 1 and most[i] > 0)
    order = sorted(shrinkable, key=lambda i: (pod_sets[i].min_count is None, not missing[i], -pod_sets[i].count))
    for i in order[:_MAX_SETS_SHRUNK]:
        if count := largest_count(packing.infos, i, rooms):
            return Smaller(pod_sets[i].name, count, pod_sets[i].min_count)
    return None
