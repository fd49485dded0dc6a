"""What our check should say on each Workload. Pure, and with no memory: the Workloads carry all of the state.

    Pending --room for all--> Ready --room lost--> Pending --admitted, and still none--> Retry

Pending does not stop an admitted Workload, so the time of that step is the start of its grace.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime, timedelta

from msgspec import Struct
from msgspec.structs import replace

from koordlet.api.errors import InputError
from koordlet.api.objects import format_time
from koordlet.queues.defaulting import Defaults, as_created
from koordlet.queues.objects.kueue import PENDING, READY, REJECTED, RETRY, CheckState, ResourceFlavor, Workload
from koordlet.queues.pod_sets import unchecked, workload_pod_sets
from koordlet.queues.room.eligibility import Eligibility
from koordlet.queues.room.packing import Packing, PodSetInfo, pack, pod_set_info
from koordlet.queues.room.shortage import describe, shortages
from koordlet.queues.room.snapshot import Rooms, Snapshot, pod_set_key


class Settings(Struct, frozen=True):
    retry_after_s: float = 120
    max_wait_s: float = 600  # 0 is for ever
    as_batch: bool = False


class Inputs(Struct, frozen=True):
    cluster: Snapshot
    workloads: Sequence[Workload]
    checks: Collection[str]  # the names of our AdmissionChecks
    flavors: Mapping[str, ResourceFlavor] = {}
    defaults: Defaults = Defaults()
    strict_queues: Collection[str] = ()  # the ClusterQueues in which nothing overtakes


class Verdict(Struct, frozen=True):
    workload: Workload
    state: str
    message: str
    lost: bool = False  # it is admitted, and in its grace


class _Candidate(Struct, frozen=True):
    workload: Workload
    entries: Sequence[CheckState]  # ours
    infos: Sequence[PodSetInfo]  # of its pods that have no node
    unchecked: Sequence[str]

    @property
    def admitted(self) -> bool:
        return bool(self.workload.holds("Admitted"))

    @property
    def ready(self) -> bool:
        return any(entry.state == READY for entry in self.entries)

    @property
    def since(self) -> datetime:
        return max(entry.last_transition_time for entry in self.entries)


def holds_quota(workload: Workload) -> bool:
    """Return whether a Workload has quota, and is not about to give it up."""
    ending = workload.holds("Finished") or workload.holds("Evicted") or not workload.spec.active
    sent_back = any(entry.state in (RETRY, REJECTED) for entry in workload.status.admission_checks)
    return bool(workload.holds("QuotaReserved") and workload.status.admission) and not ending and not sent_back


def our_entries(workload: Workload, checks: Collection[str]) -> list[CheckState]:
    return [entry for entry in workload.status.admission_checks if entry.name in checks]


def evaluate(inputs: Inputs, settings: Settings, now: datetime) -> list[Verdict]:
    """Decide each Workload's state. Those that have passed keep their room; others get the rest in queue order."""
    verdicts, passed, waiting = [], [], []
    eligibility = Eligibility(inputs.cluster.nodes)
    for workload in sorted(filter(holds_quota, inputs.workloads), key=lambda workload: workload.queue_order):
        if not (entries := our_entries(workload, inputs.checks)):
            continue
        try:
            candidate = _candidate(workload, entries, inputs, settings, eligibility)
        except InputError as error:
            state = READY if any(entry.state == READY for entry in entries) else PENDING
            verdicts.append(Verdict(workload, state, f"It cannot be checked: {error}."))
            continue
        if candidate.admitted and not _is_tracked(candidate, inputs.cluster):
            verdicts.append(Verdict(workload, PENDING, "It was admitted before this check applied, and is left alone."))
        elif candidate.admitted or candidate.ready:
            passed.append(candidate)
        else:
            waiting.append(candidate)

    rooms, displaced = _keep_room(passed, inputs.cluster.rooms)
    verdicts += [_ready(candidate) for candidate in passed if candidate.workload.key not in displaced]
    for candidate in displaced.values():
        if candidate.admitted:
            packing = pack(candidate.infos, rooms)
            verdicts.append(_without_room(candidate, packing, rooms, inputs.cluster, settings, now))
            rooms |= packing.changed  # whatever comes free is its own, until it is whole again
        else:
            waiting.append(candidate)
    waiting.sort(key=lambda candidate: candidate.workload.queue_order)
    return [*verdicts, *_admit(waiting, rooms, inputs, settings, now)]


def _candidate(
    workload: Workload, entries: list[CheckState], inputs: Inputs, settings: Settings, eligibility: Eligibility
) -> _Candidate:
    infos, not_checked = [], list[str]()
    for planned in workload_pod_sets(workload, inputs.flavors):
        bound = inputs.cluster.bound[pod_set_key(workload.metadata, planned.name)]
        pod = as_created(planned.pod, inputs.defaults, as_batch=settings.as_batch and not workload.of_plain_pods)
        infos.append(pod_set_info(replace(planned, pod=pod, count=max(planned.count - bound, 0)), eligibility))
        not_checked += unchecked(replace(planned, pod=pod), inputs.cluster.of_device_classes)
    return _Candidate(workload, entries, infos, list(dict.fromkeys(not_checked)))


def _is_tracked(candidate: _Candidate, cluster: Snapshot) -> bool:
    """Return whether its pods can be told from others. If not, they would all seem to be missing."""
    keys = [pod_set_key(candidate.workload.metadata, info.name) for info in candidate.infos]
    marked = any(entry.pod_set_updates for entry in candidate.entries)
    return candidate.ready or marked or any(cluster.bound[key] or cluster.unbound[key] for key in keys)


def _keep_room(passed: list[_Candidate], free: Rooms) -> tuple[Rooms, dict[str, _Candidate]]:
    """Place the Workloads that have passed. Return what is then free, and those that no longer fit whole."""

    def attempt(order: list[_Candidate]) -> tuple[Rooms, dict[str, _Candidate]]:
        rooms, displaced = dict(free), {}
        for candidate in order:
            if (packing := pack(candidate.infos, rooms)).fits:
                rooms |= packing.changed
            else:
                displaced[candidate.workload.key] = candidate
        return rooms, displaced

    by_rank = attempt(sorted(passed, key=lambda candidate: not candidate.admitted))
    if not by_rank[1]:
        return by_rank
    # Packing depends on the order, and nothing may lose its room only because a later one outranks it.
    as_passed = attempt(sorted(passed, key=lambda candidate: candidate.since))
    return as_passed if as_passed[1].keys() < by_rank[1].keys() else by_rank


def _without_room(
    candidate: _Candidate, packing: Packing, rooms: Rooms, cluster: Snapshot, settings: Settings, now: datetime
) -> Verdict:
    keys = [pod_set_key(candidate.workload.metadata, info.name) for info in candidate.infos]
    # Pods that have succeeded are missing too, and not every kind of job tells Kueue. So a Workload that runs has
    # lost its room only when a pod that really exists has none.
    stranded = any(
        missing and cluster.unbound[key] > info.count - missing
        for key, info, missing in zip(keys, candidate.infos, packing.missing, strict=True)
    )
    if not stranded and any(cluster.bound[key] for key in keys):
        return _ready(candidate)
    deadline = (now if candidate.ready else candidate.since) + timedelta(seconds=settings.retry_after_s)
    why = _explain(packing, rooms)
    if now >= deadline:
        return Verdict(candidate.workload, RETRY, f"It lost its room for {settings.retry_after_s:g} s. {why}")
    message = f"It has lost its room, and goes back to its queue at {format_time(deadline)}. {why}"
    return Verdict(candidate.workload, PENDING, message, lost=True)


def _admit(
    waiting: list[_Candidate], rooms: Rooms, inputs: Inputs, settings: Settings, now: datetime
) -> Iterator[Verdict]:
    blocked: set[str] = set()
    for candidate in waiting:
        workload = candidate.workload
        admission, reserved = workload.status.admission, workload.holds("QuotaReserved")
        assert admission is not None
        assert reserved is not None
        queue = admission.cluster_queue
        if queue in blocked:
            yield Verdict(workload, PENDING, f"A Workload ahead of it has no room, and {queue} is StrictFIFO.")
            continue
        if (packing := pack(candidate.infos, rooms)).fits:
            rooms |= packing.changed
            yield _ready(candidate)
            continue
        if queue in inputs.strict_queues:
            blocked.add(queue)
        waited_s = 0 if candidate.ready else (now - max(candidate.since, reserved.last_transition_time)).total_seconds()
        if 0 < settings.max_wait_s <= waited_s:
            yield Verdict(workload, RETRY, f"It found no room in {settings.max_wait_s:g} s. {_explain(packing, rooms)}")
        else:
            yield Verdict(workload, PENDING, _explain(packing, rooms))


def _ready(candidate: _Candidate) -> Verdict:
    not_checked = f" Not checked: {', '.join(candidate.unchecked)}." if candidate.unchecked else ""
    return Verdict(candidate.workload, READY, f"There is room for its pods.{not_checked}")


def _explain(packing: Packing, rooms: Rooms) -> str:
    return " ".join(describe(packing, shortages(packing, rooms)))
