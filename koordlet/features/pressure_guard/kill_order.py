"""Whom the killer process takes if memory runs out between two ticks, or while the agent is stalled."""

from collections.abc import Sequence

from koordlet.api.quantity import show_bytes
from koordlet.features.eviction.candidates import EvictionCandidates
from koordlet.features.eviction.memory_last_resort import LastResort, kill_eviction, killing_order
from koordlet.features.eviction.victims import FUTILE_SHARE
from koordlet.features.pressure_guard.early_eviction import growth_bytes
from koordlet.features.pressure_guard.memory_limits import killable_bytes
from koordlet.features.pressure_guard.memory_reserve import CRITICAL_SHARE, reserve_bytes
from koordlet.model.outcome import KillOrder
from koordlet.model.snapshot import PodView, Snapshot

_MAX_VICTIMS = 32  # each tick renews the list


def kill_order(
    snapshot: Snapshot, victims: Sequence[PodView], candidates: EvictionCandidates, last: LastResort, room_bytes: int
) -> KillOrder | None:
    reserve, tiers = reserve_bytes(snapshot), snapshot.tiers
    if not (pods := snapshot.usage.kubepods_memory):
        return None
    # The tick's own choices. The rest met the kernel or the killer process, and what is left of them may live.
    chosen = {pod for pod in last.freeing(snapshot) if not last.kills[pod].may_regrow}
    doomed = {pod.cgroup: last.kills[pod.subject].eviction for pod in victims if pod.cgroup and pod.subject in chosen}

    def frees(pod: PodView) -> int:
        """On v2 the services can wait until the kubelet has removed a dead pod's files."""
        return (candidates.frees(pod) or 0) if snapshot.kernel.v2 else killable_bytes(snapshot, [pod])

    others = [pod for pod in victims if pod.cgroup and pod.subject not in chosen and frees(pod)]
    if sum(map(frees, others)) < reserve * FUTILE_SHARE:
        others = []
    cause = "pods stalled at the limit on kubepods" if snapshot.kernel.v2 else "pods grew too fast for an eviction"
    cause = f"{cause}, with {show_bytes(room_bytes)} available at the last tick (reserve {show_bytes(reserve)})"
    turns = killing_order(snapshot, candidates, others)
    following = {turn.pod.cgroup or "": kill_eviction(candidates, turn, cause, {}) for turn in turns[:_MAX_VICTIMS]}
    doomed = dict(list(doomed.items())[: 4 * _MAX_VICTIMS])
    if not doomed and not following:
        return None
    anonymous = pods.used_bytes - pods.kernel_bytes
    in_tier = (
        snapshot.usage.pod_memory.get(pod.cgroup or "") for pod in snapshot.pods if pod.tier == tiers.best_effort
    )
    threshold_bytes = anonymous + room_bytes - int(reserve * CRITICAL_SHARE)
    requested_bytes = anonymous - sum(each.anonymous_bytes for each in in_tier if each) + growth_bytes(snapshot)
    named = doomed | following
    guests = frozenset(pod.cgroup for pod in victims if pod.guest and pod.cgroup and pod.cgroup in named)
    return KillOrder(tiers, named, len(doomed), threshold_bytes, requested_bytes, guests)
