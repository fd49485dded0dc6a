"""Each pod's place in the order of eviction, for people. It uses the features' own rules, and evicts nobody."""

from collections.abc import Iterator

from msgspec import Struct

from koordlet.api.names import CPU, MEMORY
from koordlet.api.notices import Subject
from koordlet.features.eviction import candidates as rules
from koordlet.features.eviction.candidates import GUARD, HIGHEST_ALLOCATABLE_PRIORITY, EvictionCandidates
from koordlet.features.eviction.thresholds import CPU_GATES, EVERY_GATE
from koordlet.features.eviction.victims import Round
from koordlet.model.snapshot import Snapshot


class EvictionRank(Struct, frozen=True):
    place: int | None  # 1 goes first; None if the mode does not take the pod
    among: int  # how many have a place
    reason: str  # why it has none; or the rule for ties that put it there, if any did


def rank_for_eviction(snapshot: Snapshot) -> dict[Subject, dict[str, EvictionRank]]:
    """Return each pod's rank by gate, if that mode had to free something now."""
    found: dict[Subject, dict[str, EvictionRank]] = {pod.subject: {} for pod in snapshot.pods}
    evicting = Round(snapshot, resting=True)
    for gate in EVERY_GATE:
        idle = _why_idle(snapshot, gate)
        for by_gate in found.values():
            by_gate[gate] = EvictionRank(None, 0, idle)
        for candidates in () if idle else _candidates(snapshot, gate):
            for subject, rank in _rank(snapshot, evicting, candidates):
                # A mode that goes by requests has candidates for each resource, and a pod counts in one of them.
                if found[subject][gate].place is None:
                    found[subject][gate] = rank
    return found


def _rank(snapshot: Snapshot, evicting: Round, mode: EvictionCandidates) -> Iterator[tuple[Subject, EvictionRank]]:
    victims = []
    for pod in snapshot.pods:
        if why := evicting.skip_reason(pod, mode):
            yield pod.subject, EvictionRank(None, 0, why)
        else:
            victims.append(pod)
    for place, turn in enumerate(evicting.turns(mode, victims), 1):
        yield turn.pod.subject, EvictionRank(place, len(victims), turn.rule)


def _why_idle(snapshot: Snapshot, gate: str) -> str:
    config = snapshot.settings.spec.thresholds
    if gate not in snapshot.gates:
        return "its gate is closed"
    if snapshot.settings.paused:
        return "the Node is paused"
    if gate == GUARD:
        return "" if snapshot.guarded else "the node lends nothing, or pressureGuard is turned off"
    if not config.enable:
        return "resourceUsedThresholdWithBE is not enabled"
    if gate in ("MemoryEvict", "CPUEvict") and config.evict_enabled_priority_threshold is None:
        return "evictEnabledPriorityThreshold is not set"
    highest = config.allocatable_evict_priority_threshold
    if "Allocatable" in gate and (highest is None or highest > HIGHEST_ALLOCATABLE_PRIORITY):
        return f"allocatableEvictPriorityThreshold is not set, or is above {HIGHEST_ALLOCATABLE_PRIORITY}"
    return ""


def _candidates(snapshot: Snapshot, gate: str) -> list[EvictionCandidates]:
    config = snapshot.settings.spec.thresholds
    highest = config.evict_enabled_priority_threshold or 0
    if gate == GUARD:
        return [rules.by_lent_memory(snapshot)]
    if "Allocatable" in gate:
        native, highest = CPU if gate in CPU_GATES else MEMORY, config.allocatable_evict_priority_threshold or 0
        return list(rules.by_requests(snapshot, gate, native, highest).values())
    if gate in CPU_GATES:
        return [rules.by_cpu_use(snapshot, highest) if gate == "CPUEvict" else rules.by_satisfaction(snapshot)]
    return [rules.by_memory_use(snapshot, gate, highest if gate == "MemoryEvict" else None)]
