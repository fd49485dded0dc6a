"""PressureGuard for CPU: batch pods have all that is idle, and are cut only while services wait."""

import heapq
import math
from collections.abc import Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from cgroups.knobs import CPU_IDLE, CPU_QUOTA_US, CPU_WEIGHT, MIN_SHARES
from koordlet.api.names import CPU
from koordlet.api.notices import Notice
from koordlet.model.snapshot import PodView, Snapshot
from koordlet.model.usage import Sample
from koordlet.model.wishes import Figure, How, Outcome, Wish
from koordlet.policies import bystanders, pod_rank
from koordlet.policies.governor import Bounds, Governor, govern

MOST_WATCHED = 32  # services, which bounds the cost of a beat
_BUSIEST_OVER_S = 60
_ACTIVE_MILLI = 20  # below this for `_ACTIVE_FOR_S`, batch work is in nobody's way, and there are no beats
_ACTIVE_FOR_S = 60
_LEAST_FLOOR_MILLI = 20
_IDLE = "a waking service takes a batch pod's CPU for an idle one"


class Scene(Struct, frozen=True):
    """What changes with the objects and the slow samples, so that a beat need not work it out."""

    revision: int = -1
    sampled_s: float = -math.inf
    active_s: float = -math.inf
    in_tier: bool = False
    outside: tuple[PodView, ...] = ()  # batch pods in the other tiers
    services: tuple[PodView, ...] = ()
    bystanders_milli: float = 0
    room_milli: int = 0


class Ranks(Struct, frozen=True):
    """Batch work's low priority."""

    basis: tuple[int, bool] | None = None  # the revision, and whether containers may be idle
    wishes: tuple[Wish, ...] = ()


class State(Struct, frozen=True):
    scene: Scene = Scene()
    governor: Governor = Governor()
    shares: Mapping[str, float] = {}  # of the allowance: the tier's, and each outside pod's
    caps: tuple[Wish, ...] = ()
    ranks: Ranks = Ranks()


def needs(snapshot: Snapshot) -> Sample:
    if not (snapshot.guarded and any(pod.account.batch for pod in snapshot.pods)):
        return Sample.NOTHING
    cuts = Sample.POD_CPU if snapshot.settings.own.pressure_guard.enable else Sample.NOTHING
    return cuts | (Sample.PROCESSORS if _may_idle(snapshot) and not _may_idle_pods(snapshot) else Sample.NOTHING)


def decide(snapshot: Snapshot, earlier: State | None) -> Outcome:
    config, state, beat = snapshot.settings.own.pressure_guard, earlier or State(), snapshot.usage.beat
    if not snapshot.guarded:
        return Outcome()
    basis = snapshot.revision, _may_idle_containers(snapshot)
    ranks = state.ranks if state.ranks.basis == basis else Ranks(basis, tuple(_ranks(snapshot)))
    if not config.enable:
        return Outcome(ranks.wishes, notices=tuple(_remarks(snapshot)), state=State(ranks=ranks))
    scene, governor, shares, caps = state.scene, state.governor, state.shares, state.caps
    if (scene.revision, scene.sampled_s) != (snapshot.revision, snapshot.usage.sampled_s):
        scene = _scene(snapshot, scene)
        alive = {pod.cgroup for pod in snapshot.pods}
        governor = replace(governor, services={name: s for name, s in governor.services.items() if name in alive})

    capacity = snapshot.node.status.capacity.get(CPU, 0)
    floor_milli = max(capacity * config.cpu_floor_percent / 100, _LEAST_FLOOR_MILLI)
    active = snapshot.now_s - scene.active_s < _ACTIVE_FOR_S and bool(scene.services) and capacity > 0
    if not active:
        governor = replace(governor, allowed_milli=None, learning_since_s=None)
    elif beat.at_s > governor.at_s:
        used = dict(beat.outside_milli)
        if scene.in_tier:
            used[snapshot.tiers.best_effort] = max((beat.best_effort_milli or 0) - scene.bystanders_milli, 0)
        if governor.allowed_milli is None and (total := sum(used.values())):
            shares = {cgroup: millicores / total for cgroup, millicores in used.items()}
        bounds = Bounds(config.cpu_wait_percent / 100, floor_milli, capacity)
        governor = govern(governor, beat.waits, sum(used.values()), bounds, beat.at_s)

    news = scene.revision != state.scene.revision or scene.room_milli > state.scene.room_milli
    if news or governor.allowed_milli != state.governor.allowed_milli:
        caps = tuple(_caps(snapshot, scene, governor, shares, floor_milli))
    return Outcome(
        ranks.wishes + caps,
        notices=tuple(_remarks(snapshot)),
        figures=tuple(_figures(governor, capacity)),
        state=State(scene, governor, shares, caps, ranks),
        watch=scene.services + scene.outside if active else (),
    )


def _scene(snapshot: Snapshot, last: Scene) -> Scene:
    tier, usage = snapshot.tiers.best_effort, snapshot.usage
    running = [pod for pod in snapshot.pods if pod.cgroup and not pod.astray]
    batch = [pod for pod in running if pod.account.batch]

    def busyness(pod: PodView) -> float:
        history = usage.pods.get(pod.cgroup or "")
        mean = history and history.cpu_milli.mean(usage.sampled_s - _BUSIEST_OVER_S)
        return max(snapshot.last_cpu_milli(pod) or 0, mean or 0)

    services = [pod for pod in running if pod.tier != tier and pod.account.service]
    if len(services) > MOST_WATCHED:
        # In the order of the node, so that the same services make the same list.
        busiest = {pod.cgroup for pod in heapq.nlargest(MOST_WATCHED, services, key=busyness)}
        services = [pod for pod in services if pod.cgroup in busiest]
    used = [snapshot.last_cpu_milli(pod) for pod in batch]
    active = None in used or sum(filter(None, used)) >= _ACTIVE_MILLI
    room_milli = bystanders.room_milli(snapshot)
    return Scene(
        snapshot.revision,
        usage.sampled_s,
        snapshot.now_s if active else last.active_s if batch else -math.inf,
        any(pod.tier == tier for pod in batch),
        tuple(pod for pod in batch if pod.tier != tier),
        tuple(services),
        sum(snapshot.last_cpu_milli(pod) or 0 for pod in bystanders.bystanders(snapshot)),
        last.room_milli if last.room_milli / 2 < room_milli <= last.room_milli else room_milli,
    )


def _may_idle(snapshot: Snapshot) -> bool:
    return snapshot.settings.own.pressure_guard.idle_batch_pods and CPU_IDLE in snapshot.kernel.knobs


def _may_idle_pods(snapshot: Snapshot) -> bool:
    """An idle cgroup's weight reads 0 before Linux 6.12, and 3 shares on v1, where a plain BestEffort pod has 2.

    On any kernel, leaving idle sets it to 100 for a moment.
    """
    return not pod_rank.read_back(snapshot) and (snapshot.kernel.v2 or not pod_rank.service_in_tier(snapshot))


def _may_idle_containers(snapshot: Snapshot) -> bool:
    """A static CPU manager has the runtime write a container's weight with its CPUs, which idle would refuse.

    Where the manager is unknown, on v2 a container's own set of CPUs gives it away, and the enforcer heeds that.
    """
    pinning = snapshot.usage.processors.pinning if snapshot.usage.processors else None
    return snapshot.kernel.v2 if pinning is None else not pinning


def _ranks(snapshot: Snapshot) -> Iterator[Wish]:
    """These cost batch work nothing on a CPU that no service wants."""
    may_idle, whole_pods = _may_idle(snapshot), _may_idle_pods(snapshot)
    for pod in snapshot.pods:
        if not (pod.cgroup and pod.account.batch) or pod.astray:
            continue
        if pod.tier != snapshot.tiers.best_effort:
            # Not idle: the kubelet writes such a pod's weight in a resize, which the kernel would then refuse.
            yield Wish(pod.cgroup, CPU_WEIGHT, MIN_SHARES, "a batch pod in the services' tier gives way to them")
        elif may_idle and whole_pods and (pod.containers or pod.sandboxes):
            # Not before: the kubelet may yet write its weight, which idle would refuse.
            yield Wish(pod.cgroup, CPU_IDLE, 1, _IDLE)
        elif may_idle and _may_idle_containers(snapshot):
            yield from (Wish(container.cgroups[0], CPU_IDLE, 1, _IDLE) for container in pod.containers)


def _caps(
    snapshot: Snapshot, scene: Scene, governor: Governor, shares: Mapping[str, float], floor_milli: float
) -> Iterator[Wish]:
    allowed_milli, tier = governor.allowed_milli, snapshot.tiers.best_effort
    if allowed_milli is None:
        return
    worst = next((pod.pod.key for pod in scene.services if pod.cgroup == governor.worst), "a service")
    reason = f"{governor.cause.format(worst)}: batch work may use {allowed_milli:.0f}m"

    def quota_us(cgroup: str) -> int:
        return int(max(allowed_milli * shares.get(cgroup, 0), floor_milli / (len(scene.outside) + scene.in_tier)) * 100)

    if scene.in_tier:
        room = f", and the tier's other pods {scene.room_milli}m" if scene.room_milli else ""
        yield Wish(tier, CPU_QUOTA_US, quota_us(tier) + scene.room_milli * 100, reason + room, How.CAP, descends=True)
        if scene.room_milli:
            yield from bystanders.make_room(snapshot, quota_us(tier) / 100)
    for pod in scene.outside:
        # Not the pod's quota: on v1 the runtime could not start a container whose own limit is above it.
        cgroups = (cgroup for container in pod.containers for cgroup in container.cgroups)
        yield from (Wish(cgroup, CPU_QUOTA_US, quota_us(pod.cgroup or ""), reason, How.CAP) for cgroup in cgroups)


def _remarks(snapshot: Snapshot) -> Iterator[Notice]:
    written = snapshot.settings.asked.get("extensions", {}).get("koordlet", {}).get("pressureGuard", {})
    if written.get("idleBatchPods") and CPU_IDLE not in snapshot.kernel.knobs:
        message = f"the pressure guard works without cpu.idle, which needs {CPU_IDLE.needs}"
        yield Notice("UnsupportedSetting", message, setting="idleBatchPods")


def _figures(governor: Governor, capacity_milli: int) -> Iterator[Figure]:
    allowed_milli = capacity_milli if governor.allowed_milli is None else governor.allowed_milli
    yield Figure("guard_allowed_cpu_cores", "What the guard leaves batch work", allowed_milli / 1000)
    level = max((service.level for service in governor.services.values()), default=0)
    yield Figure("guard_cpu_wait_ratio", "How long the worst-off service waits for a CPU, per time that it runs", level)
