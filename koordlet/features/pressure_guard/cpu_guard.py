"""PressureGuard for CPU: batch pods have all that is idle, and are cut only while services wait."""

import heapq
import math
from collections.abc import Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from cgroups.knobs import CPU_IDLE, CPU_QUOTA_US, CPU_WEIGHT, MIN_SHARES
from koordlet.api.notices import Notice, Reason
from koordlet.features.common import non_batch_pods, pod_rank, requirements
from koordlet.features.cpuset.cpu_pools import pods_capacity_milli
from koordlet.features.pressure_guard import settings as guard
from koordlet.features.pressure_guard.cpu_controller import Bounds, CpuPressureController, adjust_limit
from koordlet.model import samples
from koordlet.model.feature import Feature, Loss, NodeActivity, PodInaction, Setting
from koordlet.model.outcome import GaugeSample, MergeOp, Outcome, Target
from koordlet.model.snapshot import PodView, Snapshot

MAX_WATCHED = 32  # services, which bounds the cost of a fast poll
_BUSIEST_OVER_S = 60
_ACTIVE_MILLI = 20  # below this for `_ACTIVE_FOR_S`, batch work is in nobody's way, and fast polls stop
_ACTIVE_FOR_S = 60
_MIN_FLOOR_MILLI = 20
_WITHOUT_IDLE = "Upgrade the kernel, or set idleBatchPods to false."
_WITHOUT_PSI = "Until then the guard needs the chart's hostPID, to read schedstat."
_IDLE = "a waking service takes a batch pod's CPU for an idle one"


class Workloads(Struct, frozen=True):
    """What changes with the objects and the slow samples, so that a fast poll need not compute it."""

    revision: int = -1
    sampled_s: float = -math.inf
    active_s: float = -math.inf
    in_tier: bool = False
    outside: tuple[PodView, ...] = ()  # batch pods in the other tiers
    services: tuple[PodView, ...] = ()
    others_milli: float = 0  # what the tier's non-batch pods use
    room_milli: int = 0
    capacity_milli: int = 0


class Priorities(Struct, frozen=True):
    basis: tuple[int, bool] | None = None  # the revision, and whether containers may be idle
    targets: tuple[Target, ...] = ()


class State(Struct, frozen=True):
    workloads: Workloads = Workloads()
    controller: CpuPressureController = CpuPressureController()
    shares: Mapping[str, float] = {}  # of the allowance: the tier's, and each outside pod's
    caps: tuple[Target, ...] = ()
    priorities: Priorities = Priorities()


def needed_samples(snapshot: Snapshot) -> samples.SampleKeys:
    if not (snapshot.guarded and any(pod.account.batch for pod in snapshot.pods)):
        return samples.NOTHING
    cuts = {samples.POD_CPU, samples.PROCESSORS} if snapshot.settings.own.pressure_guard.enable else samples.NOTHING
    return cuts | ({samples.PROCESSORS} if _may_idle(snapshot) and not _may_idle_pods(snapshot) else samples.NOTHING)


def decide(snapshot: Snapshot, earlier: State | None) -> Outcome:
    config, state, fast_poll = snapshot.settings.own.pressure_guard, earlier or State(), snapshot.usage.fast_poll
    if not snapshot.guarded:
        return Outcome()
    basis = snapshot.revision, _may_idle_containers(snapshot)
    low = state.priorities if state.priorities.basis == basis else Priorities(basis, tuple(_priorities(snapshot)))
    if not config.enable:
        return Outcome(low.targets, notices=tuple(_notices(snapshot)), state=State(priorities=low))
    workloads, controller, shares, caps = state.workloads, state.controller, state.shares, state.caps
    if (workloads.revision, workloads.sampled_s) != (snapshot.revision, snapshot.usage.sampled_s):
        workloads = _workloads(snapshot, workloads)
        alive = {pod.cgroup for pod in snapshot.pods}
        controller = replace(controller, services={name: s for name, s in controller.services.items() if name in alive})

    capacity = workloads.capacity_milli
    floor_milli = max(capacity * config.cpu_floor_percent / 100, _MIN_FLOOR_MILLI)
    active = snapshot.now_s - workloads.active_s < _ACTIVE_FOR_S and bool(workloads.services) and capacity > 0
    if not active:
        controller = replace(controller, allowed_milli=None, learning_since_s=None)
    elif fast_poll.at_s > controller.at_s:
        used = dict(fast_poll.outside_milli)
        if workloads.in_tier:
            used[snapshot.tiers.best_effort] = max((fast_poll.best_effort_milli or 0) - workloads.others_milli, 0)
        if controller.allowed_milli is None and (total := sum(used.values())):
            shares = {cgroup: millicores / total for cgroup, millicores in used.items()}
        bounds = Bounds(config.cpu_wait_percent / 100, floor_milli, capacity)
        controller = adjust_limit(controller, fast_poll.waits, sum(used.values()), bounds, fast_poll.at_s)

    changed = workloads.revision != state.workloads.revision or workloads.room_milli > state.workloads.room_milli
    if changed or controller.allowed_milli != state.controller.allowed_milli:
        caps = tuple(_caps(snapshot, State(workloads, controller, shares), floor_milli))
    return Outcome(
        low.targets + caps,
        notices=tuple(_notices(snapshot)),
        gauges=tuple(_gauges(controller, capacity)),
        state=State(workloads, controller, shares, caps, low),
        watch=workloads.services + workloads.outside if active else (),
    )


def _workloads(snapshot: Snapshot, last: Workloads) -> Workloads:
    tier, usage = snapshot.tiers.best_effort, snapshot.usage
    running = [pod for pod in snapshot.pods if pod.cgroup and not pod.cgroup_mismatch]
    batch = [pod for pod in running if pod.account.batch]

    def busyness(pod: PodView) -> float:
        history = usage.pods.get(pod.cgroup or "")
        mean = history and history.cpu_milli.mean(usage.sampled_s - _BUSIEST_OVER_S)
        return max(snapshot.last_cpu_milli(pod) or 0, mean or 0)

    services = [pod for pod in running if pod.tier != tier and pod.account.service]
    if len(services) > MAX_WATCHED:
        # In the order of the node, so that the same services make the same list.
        busiest = {pod.cgroup for pod in heapq.nlargest(MAX_WATCHED, services, key=busyness)}
        services = [pod for pod in services if pod.cgroup in busiest]
    used = [snapshot.last_cpu_milli(pod) for pod in batch]
    active = None in used or sum(filter(None, used)) >= _ACTIVE_MILLI
    room_milli = non_batch_pods.room_milli(snapshot)
    return Workloads(
        snapshot.revision,
        usage.sampled_s,
        snapshot.now_s if active else last.active_s if batch else -math.inf,
        any(pod.tier == tier for pod in batch),
        tuple(pod for pod in batch if pod.tier != tier),
        tuple(services),
        sum(snapshot.last_cpu_milli(pod) or 0 for pod in non_batch_pods.non_batch_pods(snapshot)),
        last.room_milli if last.room_milli / 2 < room_milli <= last.room_milli else room_milli,
        pods_capacity_milli(snapshot)[0],
    )


def _may_idle(snapshot: Snapshot) -> bool:
    return snapshot.settings.own.pressure_guard.idle_batch_pods and CPU_IDLE in snapshot.kernel.knobs


def _may_idle_pods(snapshot: Snapshot) -> bool:
    # An idle cgroup's weight reads 0 before Linux 6.12, and 3 shares on v1, where a plain BestEffort pod has 2.
    # On any kernel, leaving idle sets it to 100 for a moment.
    return not pod_rank.read_back(snapshot) and (snapshot.kernel.v2 or not pod_rank.service_in_tier(snapshot))


def _may_idle_containers(snapshot: Snapshot) -> bool:
    # A static CPU manager has the runtime write a container's weight with its CPUs, which idle would refuse.
    # Where the manager is unknown, on v2 a container's own cpuset gives it away, and the enforcer checks for that.
    pinning = snapshot.usage.processors.pinning if snapshot.usage.processors else None
    return snapshot.kernel.v2 if pinning is None else not pinning


def _priorities(snapshot: Snapshot) -> Iterator[Target]:
    """Yield batch work's low CPU priorities, which cost it nothing on a CPU that no service wants."""
    may_idle, whole_pods = _may_idle(snapshot), _may_idle_pods(snapshot)
    for pod in snapshot.pods:
        if not (pod.cgroup and pod.account.batch) or pod.cgroup_mismatch:
            continue
        if pod.tier != snapshot.tiers.best_effort:
            # Not idle: the kubelet writes such a pod's weight in a resize, which the kernel would then refuse.
            yield Target(pod.cgroup, CPU_WEIGHT, MIN_SHARES, "a batch pod in the services' tier gives way to them")
        elif may_idle and whole_pods and (pod.host_containers or pod.sandboxes):
            # Not before: the kubelet may yet write its weight, which idle would refuse.
            yield Target(pod.cgroup, CPU_IDLE, 1, _IDLE)
        elif may_idle and _may_idle_containers(snapshot):
            cgroups = (container.cgroups[0] for container in pod.host_containers)
            yield from (Target(cgroup, CPU_IDLE, 1, _IDLE) for cgroup in cgroups if cgroup != pod.cgroup)


def _caps(snapshot: Snapshot, state: State, floor_milli: float) -> Iterator[Target]:
    workloads, controller, shares = state.workloads, state.controller, state.shares
    allowed_milli, tier = controller.allowed_milli, snapshot.tiers.best_effort
    if allowed_milli is None:
        return
    worst = next((pod.pod.key for pod in workloads.services if pod.cgroup == controller.worst), "a service")
    reason = f"{controller.cause.format(worst)}: batch work may use {allowed_milli:.0f}m"

    def quota_us(cgroup: str) -> int:
        own_floor_milli = floor_milli / (len(workloads.outside) + workloads.in_tier)
        return int(max(allowed_milli * shares.get(cgroup, 0), own_floor_milli) * 100)

    if workloads.in_tier:
        room = f", and the tier's other pods {workloads.room_milli}m" if workloads.room_milli else ""
        tier_us = quota_us(tier) + workloads.room_milli * 100
        yield Target(tier, CPU_QUOTA_US, tier_us, reason + room, MergeOp.CAP, descends=True)
        if workloads.room_milli:
            yield from non_batch_pods.make_room(snapshot, quota_us(tier) / 100)
    for pod in workloads.outside:
        # Not the pod's quota: on v1 the runtime could not start a container whose own limit is above it.
        cgroups = (cgroup for container in pod.host_containers for cgroup in container.cgroups)
        yield from (Target(cgroup, CPU_QUOTA_US, quota_us(pod.cgroup or ""), reason, MergeOp.CAP) for cgroup in cgroups)


def _notices(snapshot: Snapshot) -> Iterator[Notice]:
    if guard.written_in(snapshot.settings.asked).get("idleBatchPods") and CPU_IDLE not in snapshot.kernel.knobs:
        message = f"the pressure guard works without cpu.idle, which needs {CPU_IDLE.needs}"
        yield Notice(Reason.UNSUPPORTED_SETTING, message, setting="idleBatchPods")


def _gauges(controller: CpuPressureController, capacity_milli: int) -> Iterator[GaugeSample]:
    allowed_milli = capacity_milli if controller.allowed_milli is None else controller.allowed_milli
    yield GaugeSample("guard_allowed_cpu_cores", "What the guard leaves batch work", allowed_milli / 1000)
    level = max((service.level for service in controller.services.values()), default=0)
    meaning = "How long the worst-off service waits for a CPU, per time that it runs"
    yield GaugeSample("guard_cpu_wait_ratio", meaning, level)


def _loss_without_idle(snapshot: Snapshot) -> Loss:
    wanted = snapshot.settings.own.pressure_guard.idle_batch_pods
    return guard.if_written(Loss.LITTLE)(snapshot) if wanted else Loss.NOTHING


def _trace(snapshot: Snapshot) -> tuple[Setting, ...]:
    cuts = snapshot.settings.own.pressure_guard.enable
    return guard.trace(snapshot, "cpu", "idle") if cuts else guard.trace(snapshot, "idle")


def _explain_pod(snapshot: Snapshot, pod: PodView) -> PodInaction:
    cuts = snapshot.settings.own.pressure_guard.enable
    calm = "no service waits for a CPU because of batch work"
    return guard.inaction(_trace(snapshot), pod, calm if cuts else "it cuts CPU only with pressureGuard.enable: true")


def _describe(snapshot: Snapshot, outcome: Outcome) -> Iterator[str]:
    state: State = outcome.state or State()
    count = len(state.workloads.services)
    if state.caps:
        yield from (f"cutting: {target.reason}" for target in state.caps)
    elif all(pod.account.service for pod in snapshot.pods):
        yield guard.NOTHING_TO_GUARD
    elif not snapshot.settings.own.pressure_guard.enable:
        yield "batch work has low priority on the CPU; it is cut only with pressureGuard.enable: true"
    elif not outcome.watch:
        yield "resting: batch pods use next to no CPU, or there is no service to protect"
    elif snapshot.intervals.single_pass:
        yield f"it would watch {count} of the pods; only a running agent measures their waiting"
    else:
        yield f"watching {count} of the pods; batch work has all that is idle"


FEATURE = Feature(
    name="PressureGuard",
    purpose="puts batch work last on the CPU",
    gates=guard.GATES,
    decide=decide,
    interval_s=lambda every: every.collect_s,
    samples=needed_samples,
    protective=True,
    requests=guard.requests,
    requires=(
        requirements.cpu_quota(guard.if_written(Loss.ALL)),
        requirements.cgroup_file(CPU_IDLE, _WITHOUT_IDLE, _loss_without_idle, "idleBatchPods"),
        requirements.psi(_WITHOUT_PSI, guard.if_written(Loss.LITTLE)),
    ),
    blocked=lambda _, notices: any(notice.sample == samples.CPU_WAITS.name for notice in notices),
    explain_pod=_explain_pod,
    explain_node=NodeActivity(_trace, _describe),
    lint=guard.lint,
)
