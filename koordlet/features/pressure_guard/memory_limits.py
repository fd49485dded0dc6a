"""The limits by which the kernel keeps the reserve between two ticks. They stand only while the node is near it."""

from collections.abc import Iterator, Mapping, Sequence

from cgroups.knobs import MEMORY_HIGH, MEMORY_MAX, UNLIMITED
from koordlet.api.accounting import cgroup_limit, granted_pod_level
from koordlet.api.names import BATCH_MEMORY, MEMORY, MID_MEMORY
from koordlet.api.quantity import show_bytes
from koordlet.features.eviction.victims import FUTILE_SHARE
from koordlet.features.pressure_guard import memory_reserve
from koordlet.features.pressure_guard.memory_reserve import HOLD_ALL_SHARE, detail, reserve_bytes, used_bytes
from koordlet.model.outcome import MergeOp, Target
from koordlet.model.snapshot import PodView, Snapshot

MIN_HIGH_BYTES = 64 * 2**20  # with less, a new pod could not start
NEAR_BYTES = 4 * 2**30  # what pods can be expected to take in a few ticks
_WORTH_A_WRITE_SHARE = 1 / 16  # of the reserve


def is_near(snapshot: Snapshot, room_bytes: int, *, was_near: bool) -> bool:
    """Return whether pods could take the reserve within a few ticks."""
    reserve = reserve_bytes(snapshot)
    near_bytes = reserve + max(NEAR_BYTES, reserve) * (1.25 if was_near else 1)
    return bool(reserve) and room_bytes < near_bytes and not snapshot.settings.paused


def standing_limits(
    snapshot: Snapshot, victims: Sequence[PodView], room_bytes: int, earlier: Mapping[str, Target]
) -> dict[str, Target]:
    """Return the limits by cgroup. `victims` are the pods that the guard could evict or kill."""
    reserve, limits = reserve_bytes(snapshot), dict[str, Target]()
    for target in (*_on_pods(snapshot, victims, room_bytes), *_on_kubepods(snapshot, victims, room_bytes)):
        last = earlier.get(target.cgroup)
        close = last and abs(last.value - target.value) < reserve * _WORTH_A_WRITE_SHARE
        # Once it is met, it must not follow what pods take beyond it.
        met = target.needs_agent and room_bytes <= reserve * HOLD_ALL_SHARE
        limits[target.cgroup] = last if last and (close or met) else target
    return limits


def killable_bytes(snapshot: Snapshot, pods: Sequence[PodView]) -> int:
    """Return what the end of their processes frees. Files in a tmpfs outlive those."""
    return sum(max((used_bytes(snapshot, pod) or 0) - detail(snapshot, pod).shared_bytes, 0) for pod in pods)


def _on_pods(snapshot: Snapshot, victims: Sequence[PodView], room_bytes: int) -> Iterator[Target]:
    """Keep batch pods from growing into the limit on kubepods, which would hold the services back too."""
    kept = int(reserve_bytes(snapshot) * memory_reserve.HOLD_BATCH_SHARE)
    for pod in victims if MEMORY_HIGH in snapshot.kernel.knobs else ():
        if pod.cgroup and (memory := snapshot.usage.pod_memory.get(pod.cgroup)):
            # The kernel's own share counts against the limit too, and the pod's code must stay in memory.
            charged = snapshot.usage.charged_bytes.get(pod.cgroup, 0)
            needed = charged - max(memory.cache_bytes - MIN_HIGH_BYTES, 0)
            most = max(needed + max(room_bytes - kept, 0), MIN_HIGH_BYTES)
            if most < _own_limit(pod):
                reason = f"beyond {show_bytes(most)} it would leave less than {show_bytes(kept)} available"
                yield Target(pod.cgroup, MEMORY_HIGH, most, reason, MergeOp.CAP)


def _on_kubepods(snapshot: Snapshot, victims: Sequence[PodView], room_bytes: int) -> Iterator[Target]:
    """Keep the kubelet's memory out of the pods' reach, for the moment that it takes to kill a victim."""
    reserve, pods = reserve_bytes(snapshot), snapshot.usage.kubepods_memory
    if snapshot.kernel.v2:  # memory.high slows allocations down, and kills nobody
        knob, lent = MEMORY_HIGH, sum(memory_reserve.held_bytes(snapshot, pod) or 0 for pod in victims)
        min_lent = max(MIN_HIGH_BYTES, int(reserve * FUTILE_SHARE))  # for less, no victim would be killed
    else:  # here the OOM killer acts, and what it frees must last until the next tick
        knob, lent, min_lent = MEMORY_MAX, killable_bytes(snapshot, victims), reserve
    if pods and lent >= min_lent and knob in snapshot.kernel.knobs:
        kept = int(reserve * HOLD_ALL_SHARE)
        reason = f"batch and mid pods hold {show_bytes(lent)}, so all pods together leave {show_bytes(kept)} available"
        most = pods.used_bytes + pods.unsure_bytes + max(room_bytes - kept, 0)
        yield Target(snapshot.tiers.root, knob, most, reason, MergeOp.CAP, needs_agent=True)


def _own_limit(pod: PodView) -> int:
    limits = [cgroup_limit(pod.pod, name, lambda each: each.resources) for name in (BATCH_MEMORY, MID_MEMORY)]
    # Not the spec's native limit, which may hold a downsize that is never granted.
    limits.append(cgroup_limit(pod.pod, MEMORY, pod.actuated, granted_pod_level(pod.pod)))
    return min(filter(None, limits), default=UNLIMITED)
