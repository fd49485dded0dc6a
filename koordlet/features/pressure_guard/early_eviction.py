"""Evicts a large tmpfs before services grow: no kill frees it, and cgroup v1 cannot make them wait."""

from msgspec.structs import replace

from koordlet.api.accounting import granted_request
from koordlet.api.names import MEMORY
from koordlet.api.quantity import show_bytes
from koordlet.features.eviction.candidates import by_lent_memory
from koordlet.features.eviction.victims import Need
from koordlet.features.pressure_guard.memory_limits import NEAR_BYTES, killable_bytes
from koordlet.features.pressure_guard.memory_reserve import TMPFS_GROWTH, detail, reserve_bytes, used_bytes
from koordlet.model.snapshot import PodView, Snapshot


def growth_bytes(snapshot: Snapshot) -> int:
    """Return what services may take within their requests, in the time that an eviction takes."""
    services = (pod for pod in snapshot.pods if pod.account.service)
    unused = sum(max(granted_request(pod.pod, MEMORY) - (used_bytes(snapshot, pod) or 0), 0) for pod in services)
    return min(unused, NEAR_BYTES)


def need(snapshot: Snapshot, victims: list[PodView], available: int) -> Need | None:
    if snapshot.kernel.v2:
        return None
    reserve = reserve_bytes(snapshot)

    def large_tmpfs(pod: PodView) -> int:
        size = detail(snapshot, pod).shared_bytes
        return size if size >= reserve / 2 else 0

    if not any(map(large_tmpfs, victims)):
        return None
    growth, free = growth_bytes(snapshot), available + killable_bytes(snapshot, victims)
    if (lacking := growth + reserve - free) <= 0:
        return None
    reason = (
        f"services may take {show_bytes(growth)} more within their requests, but with files in a tmpfs only "
        f"{show_bytes(free)} could be freed in time (reserve {show_bytes(reserve)})"
    )
    candidates = replace(by_lent_memory(snapshot), frees=large_tmpfs, size=large_tmpfs)
    figures = {"available_bytes": available, TMPFS_GROWTH: growth}
    return Need(candidates, lacking, reason, figures, shortage=False, unkillable=lambda _: True)
