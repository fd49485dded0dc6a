"""What the CPU and the memory evictions have in common: their bands, and the mode that goes by requests."""

from collections.abc import Sequence
from koordlet.features.common.origins import THRESHOLDS
from koordlet.model.outcome import MergeOp, Outcome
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


def misconfigured(gate: str, problem: str, key: str, *related: str) -> Notice:
    message = f"{gate} does nothing: {THRESHOLDS} needs {problem}"
    return Notice(Reason.INVALID_SETTING, message, field=(THRESHOLDS, key), related=related)


def without_priority(gate: str) -> Notice:
    return misconfigured(gate, "evictEnabledPriorityThreshold", "evictEnabledPriorityThreshold")


def all_misconfigured(gates: Sequence[str], snapshot: Snapshot, notices: Sequence[Notice]) -> bool:
    return sum(notice.reason is Reason.INVALID_SETTING for notice in notices) >= len(snapshot.gates.intersection(gates))


def usage_band(gate: str, resource: str, upper: int | None, lower: int | None) -> Band | Notice | None:
    upper_key, lower_key = f"{resource}EvictThresholdPercent", f"{resource}EvictLowerPercent"
    if upper is None:
        return None if lower is None else misconfigured(gate, upper_key, upper_key)
    band = Band(upper, upper - 2 if lower is None else lower)
    if band.lower >= band.upper:
        return misconfigured(gate, f"{lower_key} below {upper_key}", lower_key, upper_key)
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
            keys = [f"{self.native}AllocatableEvict{bound}Percent" for bound in ("Lower", "Threshold")]
            yield misconfigured(self.gate, " and, above it, ".join(keys), *keys)
        elif highest is None or highest > HIGHEST_ALLOCATABLE_PRIORITY:
            problem = f"allocatableEvictPriorityThreshold, of at most {HIGHEST_ALLOCATABLE_PRIORITY}"
            yield misconfigured(self.gate, problem, "allocatableEvictPriorityThreshold")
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
            f"pods of priority up to {candidates.highest} request {self.show(requested)} of {resource}, "
            f"and the Node has {self.show(allocatable)} (threshold {band.upper}%, down to {band.lower}%)",
            {f"requested_{self.unit}": requested, f"allocatable_{self.unit}": allocatable},
            self.show,
            self.unit,
            shortage=False,
        )


def describe(snapshot: Snapshot, outcome: Outcome) -> Iterator[str]:
    yield from map(str, outcome.notices)
    yield from describe_caps(snapshot, outcome)
    yield from (f"{each.policy} takes {each.pod.key}" for each in outcome.evictions)
    if not (outcome.notices or outcome.targets or outcome.evictions):
        yield "it waits for its first samples" if outcome.waiting else "no pod is to go now"


def describe_caps(snapshot: Snapshot, outcome: Outcome) -> list[str]:
    keys = {pod.cgroup: pod.pod.key for pod in snapshot.pods}
    caps = (target for target in outcome.targets if target.op is MergeOp.CAP and target.cgroup in keys)
    return [f"{keys[target.cgroup]}: {target.reason}" for target in caps]
