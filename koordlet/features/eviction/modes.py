"""What the CPU and the memory evictions have in common: their bands, and the mode that goes by requests."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from koordlet.api.names import CPU
from koordlet.api.notices import Notice, Reason
from koordlet.features.common import origins
from koordlet.features.common.origins import THRESHOLDS
from koordlet.features.eviction.candidates import HIGHEST_ALLOCATABLE_PRIORITY, by_requests
from koordlet.features.eviction.victims import Need, show
from koordlet.model.feature import NodeActivity
from koordlet.model.outcome import MergeOp, Outcome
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


def allocatable_needs(snapshot: Snapshot, native: str, upper: int | None, lower: int | None) -> Iterator[Need | Notice]:
    """Yield a need where the requests of low-priority pods outgrow what the Node has of a resource."""
    gate, unit = ("CPUAllocatableEvict", "millicores") if native == CPU else ("MemoryAllocatableEvict", "bytes")
    highest = snapshot.settings.spec.thresholds.allocatable_evict_priority_threshold
    if gate not in snapshot.gates or (upper is None and lower is None):
        return
    if upper is None or lower is None or lower >= upper:
        keys = [f"{native}AllocatableEvict{bound}Percent" for bound in ("Lower", "Threshold")]
        yield misconfigured(gate, " and, above it, ".join(keys), *keys)
        return
    if highest is None or highest > HIGHEST_ALLOCATABLE_PRIORITY:
        problem = f"allocatableEvictPriorityThreshold, of at most {HIGHEST_ALLOCATABLE_PRIORITY}"
        yield misconfigured(gate, problem, "allocatableEvictPriorityThreshold")
        return
    for resource, candidates in by_requests(snapshot, gate, native, highest).items():
        allocatable = lendable(snapshot, resource)  # absent is unknown, and 0 a value like any other
        requested = sum(candidates.frees(pod) or 0 for pod in snapshot.pods)
        if allocatable is not None and requested * 100 > allocatable * upper:
            reason = (
                f"pods of priority up to {highest} request {show(requested, unit)} of {resource}, "
                f"and the Node has {show(allocatable, unit)} (threshold {upper}%, down to {lower}%)"
            )
            figures = {f"requested_{unit}": requested, f"allocatable_{unit}": allocatable}
            amount = (requested * 100 - allocatable * lower) // 100
            yield Need(candidates, amount, reason, figures, unit, shortage=False)


def activity(resource: str) -> NodeActivity:
    prefixes = f"{resource}Evict", f"{resource}Allocatable", "evict", "allocatable"
    return NodeActivity(lambda snapshot: origins.thresholds(snapshot.settings, *prefixes), _describe)


def _describe(snapshot: Snapshot, outcome: Outcome) -> Iterator[str]:
    yield from map(str, outcome.notices)
    yield from describe_caps(snapshot, outcome)
    yield from (f"{each.policy} takes {each.pod.key}" for each in outcome.evictions)
    if not (outcome.notices or outcome.targets or outcome.evictions):
        yield "it waits for its first samples" if outcome.waiting else "no pod is to go now"


def describe_caps(snapshot: Snapshot, outcome: Outcome) -> list[str]:
    keys = {pod.cgroup: pod.pod.key for pod in snapshot.pods}
    caps = (target for target in outcome.targets if target.op is MergeOp.CAP and target.cgroup in keys)
    return [f"{keys[target.cgroup]}: {target.reason}" for target in caps]
