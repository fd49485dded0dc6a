"""Evicts before services grow, where a kill could not free a pod's memory in time once they do."""

from collections.abc import Collection

from msgspec.structs import replace

from koordlet.api.notices import Subject
from koordlet.api.quantity import show_bytes
from koordlet.features.eviction.candidates import by_lent_memory
from koordlet.features.eviction.memory_last_resort import killing_order
from koordlet.features.eviction.victims import Need
from koordlet.features.pressure_guard.memory_limits import NEAR_BYTES, killable_bytes
from koordlet.features.pressure_guard.memory_reserve import TMPFS_GROWTH, detail, reserve_bytes, used_bytes
from koordlet.model.evictions import Verdict
from koordlet.model.snapshot import Kernel, PodView, Snapshot


def lacks_a_safe_kill(kernel: Kernel) -> bool:
    """Return whether the OOM killer may take a service too, if the service outruns the killer process.

    From Linux 6.1, exit_mmap() hides a victim from the OOM killer before its transparent huge pages are freed. A
    BestEffort victim has so little CPU weight that the growing service gets there first.
    """
    return not kernel.v2 and kernel.release >= (6, 1)


def growth_bytes(snapshot: Snapshot) -> int:
    """Return what services may take within their requests, in the time that an eviction takes."""
    services = (pod for pod in snapshot.pods if pod.account.service)
    unused = sum(max(pod.granted_memory_bytes - (used_bytes(snapshot, pod) or 0), 0) for pod in services)
    return min(unused, NEAR_BYTES)


def need(snapshot: Snapshot, victims: list[PodView], available: int) -> Need | None:
    reserve, no_kill = reserve_bytes(snapshot), lacks_a_safe_kill(snapshot.kernel)

    def large_tmpfs(pod: PodView) -> int:
        size = detail(snapshot, pod).shared_bytes
        return size if size >= reserve / 2 else 0

    # Without a kill, many small pods are as slow to free as one large one, so all go in the usual order.
    slow = sum((used_bytes(snapshot, pod) or 0) if no_kill else large_tmpfs(pod) for pod in victims)
    if not slow or slow < reserve / 2:
        return None
    growth, free = growth_bytes(snapshot), available + (0 if no_kill else killable_bytes(snapshot, victims))
    if (lacking := growth + reserve - free) <= 0:
        return None
    cause = "on cgroup v1" if no_kill else "with files in a tmpfs"
    reason = (
        f"services may take {show_bytes(growth)} more within their requests, but {cause} only "
        f"{show_bytes(free)} could be freed in time (reserve {show_bytes(reserve)})"
    )
    lent = by_lent_memory(snapshot)
    candidates = lent if no_kill else replace(lent, frees=large_tmpfs, size=large_tmpfs)
    figures = {"available_bytes": available, "unused_request_bytes" if no_kill else TMPFS_GROWTH: growth}
    return Need(candidates, lacking, reason, figures, shortage=no_kill, unkillable=lambda _: not snapshot.kernel.v2)


def lingering(snapshot: Snapshot, need: Need, victims: list[PodView], killed: Collection[Subject]) -> list[PodView]:
    """Return the terminating pods to kill now. A new service may start and grow sooner than a grace period ends."""
    if snapshot.kernel.v2:  # there the limit on kubepods makes the service wait
        return []

    def is_terminating(pod: PodView) -> bool:
        attempt = snapshot.attempts.get(pod.subject)
        return bool(pod.pod.metadata.deletion_timestamp or (attempt and attempt.verdict is Verdict.EVICTED))

    left, taken = need.amount - need.freed_by(pod for pod in victims if pod.subject in killed), []
    terminating = [pod for pod in victims if pod.subject not in killed and is_terminating(pod)]
    for turn in killing_order(snapshot, need.candidates, terminating):
        if left > 0 and (size := need.freed_by([turn.pod])):
            taken.append(turn.pod)
            left -= size
    return taken
