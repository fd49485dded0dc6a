"""What the CPU and the memory evictions have in common: their bands, and the mode that goes by requests."""

from collections.abc import Callable, Iterator

from msgspec import Struct

from koordlet.api.notices import Notice, Reason
from koordlet.features.eviction.candidates import HIGHEST_ALLOCATABLE_PRIORITY, EvictionCandidates, by_requests
from koordlet.features.eviction.victims import Need
from koordlet.model.published import lendable
from koordlet.model.snapshot import Snapshot


class Band(Struct, frozen=True):
    """Eviction starts at the upper percentage, and goes down to the lower."""

    upper: int
    lower: int


def misconfigured(gate: str, problem: str) -> Notice:
    return Notice(
        Reason.INVALID_SETTING, f"{gate} does nothing: resourceUsedThresholdWithBE needs {problem}", about=gate
    )


def usage_band(gate: str, resource: str, upper: int | None, lower: int | None) -> Band | Notice | None:
    if upper is None:
        return None if lower is None else misconfigured(gate, f"{resource}EvictThresholdPercent")
    band = Band(upper, upper - 2 if lower is None else lower)
    if band.lower >= band.upper:
        return misconfigured(gate, f"{resource}EvictLowerPercent below {resource}EvictThresholdPercent")
    return band


class Allocatable(Struct, frozen=True):
    """Evicts by priority when the requests of low-priority pods outgrow what the Node has of a resource."""

    gate: str
    native: str
    upper: int | None
    lower: int | None
    show: Callable[[int], str]
    unit: str

    def needs(self, snapshot: Snapshot) -> Iterator[Need | Notice]:
        highest = snapshot.settings.spec.thresholds.allocatable_evict_priority_threshold
        if self.gate not in snapshot.gates or (self.upper is None and self.lower is None):
            return
        if self.upper is None or self.lower is None or self.lower >= self.upper:
            prefix = f"{self.native}AllocatableEvict"
            yield misconfigured(self.gate, f"{prefix}LowerPercent and, above it, {prefix}ThresholdPercent")
        elif highest is None or highest > HIGHEST_ALLOCATABLE_PRIORITY:
            problem = f"allocatableEvictPriorityThreshold, of at most {HIGHEST_ALLOCATABLE_PRIORITY}"
            yield misconfigured(self.gate, problem)
        else:
            for resource, candidates in by_requests(snapshot, self.gate, self.native, highest).items():
                yield from self._need(snapshot, resource, Band(self.upper, self.lower), candidates)

    def _need(self, snapshot: Snapshot, resource: str, band: Band, candidates: EvictionCandidates) -> Iterator[Need]:
        allocatable = lendable(snapshot, resource)  # absent is unknown, and 0 a value like any other
        requested = sum(candidates.frees(pod) or 0 for pod in snapshot.pods)
        if allocatable is None or requested * 100 <= allocatable * band.upper:
            return
        yield Need(
            candidates,
            (requested * 100 - allocatable * band.lower) // 100,
            f"pods of priority up to {candidates.highest} request {self.show(requested)} of {resource}, and the Node has "
            f"{self.show(allocatable)} (threshold {band.upper}%, down to {band.lower}%)",
            {f"requested_{self.unit}": requested, f"allocatable_{self.unit}": allocatable},
            self.show,
            self.unit,
            shortage=False,
        )
