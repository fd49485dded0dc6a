"""What our check should say on each Workload. Pure, and with no memory: the Workloads carry all of the state.

    Pending --room for all--> Ready --room lost--> Pending --admitted, and still none--> Retry

Pending does not stop an admitted Workload, so the time of that step is the start of its grace.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime, timedelta

from msgspec import Struct
from msgspec.structs import replace

from koordlet.api.errors import InputError
from koordlet.queues.defaulting import Defaults, as_created
from koordlet.queues.demands import unchecked, workload_demands
from koordlet.queues.objects.kueue import PENDING, READY, REJECTED, RETRY, CheckState, ResourceFlavor, Workload
from koordlet.queues.room.eligibility import Eligibility
from koordlet.queues.room.packing import Need, Packing, need_of, pack
from koordlet.queues.room.shortage import describe, shortages
from koordlet.queues.room.survey import Cluster, Rooms, pod_set_key


class Settings(Struct, frozen=True):
    retry_after_s: float = 120
    max_wait_s: float = 600  # 0 is for ever
    as_batch: bool = False


class View(Struct, frozen=True):
    cluster: Cluster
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


class _Case(Struct, frozen=True):
    workload: Workload
    entries: Sequence[CheckState]  # ours
    needs: Sequence[Need]  # of its pods that have no node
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
    """And is not about to give it up."""
    ending = workload.holds("Finished") or workload.holds("Evicted") or not workload.spec.active
    sent_back = any(entry.state in (RETRY, REJECTED) for entry in workload.status.admission_checks)
    return bool(workload.holds("QuotaReserved") and workload.status.admission) and not ending and not sent_back


def our_entries(workload: Workload, checks: Collection[str]) -> list[CheckState]:
    return [entry for entry in workload.status.admission_checks if entry.name in checks]


def judge(view: View, settings: Settings, now: datetime) -> list[Verdict]:
    """What has passed keeps its room. The others are given what is left, in queue order."""
    verdicts, passed, waiting = [], [], []
    eligibility = Eligibility(view.cluster.nodes)
    for workload in sorted(filter(holds_quota, view.workloads), key=lambda workload: workload.queue_order):
        if not (entries := our_entries(workload, view.checks)):
            continue
        try:
            case = _case(workload, entries, view, settings, eligibility)
        except InputError as error:
            state = READY if any(entry.state == READY for entry in entries) else PENDING
            verdicts.append(Verdict(workload, state, f"It cannot be checked: {error}."))
            continue
        if case.admitted and not _is_followed(case, view.cluster):
            verdicts.append(Verdict(workload, PENDING, "It was admitted before this check applied, and is left alone."))
        elif case.admitted or case.ready:
            passed.append(case)
        else:
            waiting.append(case)

    rooms, crowded_out = _keep_room(passed, view.cluster.rooms)
    verdicts += [_ready(case) for case in passed if case.workload.key not in crowded_out]
    for case in crowded_out.values():
        if case.admitted:
            packing = pack(case.needs, rooms)
            verdicts.append(_without_room(case, packing, rooms, view.cluster, settings, now))
            rooms |= packing.changed  # whatever comes free is its own, until it is whole again
        else:
            waiting.append(case)
    waiting.sort(key=lambda case: case.workload.queue_order)
    return [*verdicts, *_let_in(waiting, rooms, view, settings, now)]


def _case(
    workload: Workload, entries: list[CheckState], view: View, settings: Settings, eligibility: Eligibility
) -> _Case:
    needs, left_out = [], list[str]()
    for demand in workload_demands(workload, view.flavors):
        bound = view.cluster.bound[pod_set_key(workload.metadata, demand.name)]
        pod = as_created(demand.pod, view.defaults, as_batch=settings.as_batch and not workload.of_plain_pods)
        needs.append(need_of(replace(demand, pod=pod, count=max(demand.count - bound, 0)), eligibility))
        left_out += unchecked(demand)
    return _Case(workload, entries, needs, list(dict.fromkeys(left_out)))


def _is_followed(case: _Case, cluster: Cluster) -> bool:
    """Whether its pods can be told from others. Else they would all seem to be missing."""
    keys = [pod_set_key(case.workload.metadata, need.name) for need in case.needs]
    marked = any(entry.pod_set_updates for entry in case.entries)
    return case.ready or marked or any(cluster.bound[key] or cluster.unbound[key] for key in keys)


def _keep_room(passed: list[_Case], free: Rooms) -> tuple[Rooms, dict[str, _Case]]:
    """What is free after those that still fit whole, and those that do not."""

    def attempt(order: list[_Case]) -> tuple[Rooms, dict[str, _Case]]:
        rooms, crowded_out = dict(free), {}
        for case in order:
            if (packing := pack(case.needs, rooms)).fits:
                rooms |= packing.changed
            else:
                crowded_out[case.workload.key] = case
        return rooms, crowded_out

    by_rank = attempt(sorted(passed, key=lambda case: not case.admitted))
    if not by_rank[1]:
        return by_rank
    # Packing depends on the order, and nothing may lose its room only because a later one outranks it.
    as_passed = attempt(sorted(passed, key=lambda case: case.since))
    return as_passed if as_passed[1].keys() < by_rank[1].keys() else by_rank


def _without_room(
    case: _Case, packing: Packing, rooms: Rooms, cluster: Cluster, settings: Settings, now: datetime
) -> Verdict:
    keys = [pod_set_key(case.workload.metadata, need.name) for need in case.needs]
    # Pods that have succeeded are missing too, and not every kind of job tells Kueue. So a Workload that runs has
    # lost its room only when a pod that really exists has none.
    stranded = any(
        missing and cluster.unbound[key] > need.count - missing
        for key, need, missing in zip(keys, case.needs, packing.missing, strict=True)
    )
    if not stranded and any(cluster.bound[key] for key in keys):
        return _ready(case)
    deadline = (now if case.ready else case.since) + timedelta(seconds=settings.retry_after_s)
    why = _why(packing, rooms)
    if now >= deadline:
        return Verdict(case.workload, RETRY, f"It lost its room for {settings.retry_after_s:g} s. {why}")
    message = f"It has lost its room, and goes back to its queue at {deadline:%Y-%m-%dT%H:%M:%SZ}. {why}"
    return Verdict(case.workload, PENDING, message, lost=True)


def _let_in(waiting: list[_Case], rooms: Rooms, view: View, settings: Settings, now: datetime) -> Iterator[Verdict]:
    blocked: set[str] = set()
    for case in waiting:
        admission, reserved = case.workload.status.admission, case.workload.holds("QuotaReserved")
        assert admission is not None
        assert reserved is not None
        queue = admission.cluster_queue
        if queue in blocked:
            yield Verdict(case.workload, PENDING, f"A Workload ahead of it has no room, and {queue} is StrictFIFO.")
            continue
        if (packing := pack(case.needs, rooms)).fits:
            rooms |= packing.changed
            yield _ready(case)
            continue
        if queue in view.strict_queues:
            blocked.add(queue)
        waited_s = 0 if case.ready else (now - max(case.since, reserved.last_transition_time)).total_seconds()
        if 0 < settings.max_wait_s <= waited_s:
            yield Verdict(
                case.workload, RETRY, f"It found no room in {settings.max_wait_s:g} s. {_why(packing, rooms)}"
            )
        else:
            yield Verdict(case.workload, PENDING, _why(packing, rooms))


def _ready(case: _Case) -> Verdict:
    left_out = f" Not checked: {', '.join(case.unchecked)}." if case.unchecked else ""
    return Verdict(case.workload, READY, f"There is room for its pods.{left_out}")


def _why(packing: Packing, rooms: Rooms) -> str:
    return " ".join(describe(packing, shortages(packing, rooms)))
