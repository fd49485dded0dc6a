"""BECPUEvict, CPUAllocatableEvict and CPUEvict, tried in that order."""

import math
from collections.abc import Iterator
from functools import partial

from koordlet.api.colocation import MAX_WINDOW_S
from koordlet.api.names import BATCH_CPU, CPU, EVICTION_POLICY
from koordlet.api.nodeslo import Thresholds
from koordlet.api.notices import Notice, Reason
from koordlet.features.cpuset.cpu_pools import pods_capacity_milli
from koordlet.features.eviction import modes
from koordlet.features.eviction.candidates import by_cpu_use, by_satisfaction
from koordlet.features.eviction.modes import Band, allocatable_needs, misconfigured, usage_band
from koordlet.features.eviction.thresholds import CPU_GATES, threshold_requests
from koordlet.features.eviction.victims import Need, Round, last_eviction_s
from koordlet.model import samples
from koordlet.model.feature import Feature, Gate, Loss, Privilege
from koordlet.model.outcome import Outcome
from koordlet.model.snapshot import Snapshot
from koordlet.model.usage import Series

_MAX_LOWER_SATISFACTION = 60
_WINDOW_TOO_LONG = Notice(
    Reason.EVICTION_NOT_JUDGED,
    "BECPUEvict and CPUEvict are left out: one pass cannot sample a third of cpuEvictTimeWindowSeconds",
    severity="note",
)


def needed_samples(snapshot: Snapshot) -> samples.SampleKeys:
    config = snapshot.settings.spec.thresholds
    by_satisfaction = "BECPUEvict" in snapshot.gates and config.satisfaction_lower_percent is not None
    by_others = (config.cpu_evict_threshold_percent, config.cpu_allocatable_evict_threshold_percent) != (None, None)
    if not (config.enable and (by_satisfaction or by_others)):
        return samples.NOTHING
    needed = {samples.NODE, samples.POD_CPU} | ({samples.BEST_EFFORT} if by_satisfaction else samples.NOTHING)
    return needed if config.cpu_evict_threshold_percent is None else needed | {samples.PROCESSORS}


def decide(snapshot: Snapshot, rested_from_s: float | None) -> Outcome:
    config, every = snapshot.settings.spec.thresholds, snapshot.intervals
    if rested_from_s is None:
        rested_from_s = -math.inf if every.single_pass else snapshot.now_s
    rested_from_s = last_eviction_s(snapshot, CPU_GATES, rested_from_s)
    if not config.enable:
        return Outcome(state=rested_from_s)
    upper, lower = config.cpu_allocatable_evict_threshold_percent, config.cpu_allocatable_evict_lower_percent
    by_requests = allocatable_needs(snapshot, CPU, upper, lower)
    evicting = Round(snapshot, resting=snapshot.now_s - rested_from_s < every.cpu_evict_cooldown_s)
    evicting.cover_all((*_satisfaction(snapshot, config), *by_requests, *_usage(snapshot, config)))
    if every.single_pass and needed_samples(snapshot) and _window_s(snapshot) // 3 > every.collect_s:
        evicting.notices.append(_WINDOW_TOO_LONG)
    return Outcome(evictions=tuple(evicting.evictions), notices=tuple(evicting.notices), state=rested_from_s)


def _window_s(snapshot: Snapshot) -> float:
    asked_s = snapshot.settings.spec.thresholds.cpu_evict_time_window_seconds or 0
    return max(min(asked_s, MAX_WINDOW_S), snapshot.intervals.collect_s)


def _mean_and_last(snapshot: Snapshot, series: Series) -> tuple[int, int] | None:
    """Return both, or None unless a third of the window has samples and the last is fresh."""
    collect_s, window_s = snapshot.intervals.collect_s, _window_s(snapshot)
    since_s = snapshot.usage.sampled_s - window_s + collect_s / 2
    mean, last = series.mean(since_s), series.last(snapshot.fresh_s)
    if mean is None or last is None or series.count(since_s) * collect_s < window_s // 3:
        return None
    return int(mean), int(last)


def _satisfaction(snapshot: Snapshot, config: Thresholds) -> Iterator[Need | Notice]:
    """Yield a need if batch pods get too little of their requests, and are better off on another node."""
    lower, upper = config.satisfaction_lower_percent, config.satisfaction_upper_percent
    if "BECPUEvict" not in snapshot.gates or (lower is None and upper is None):
        return
    if lower is None or upper is None or not (0 < lower <= _MAX_LOWER_SATISFACTION and lower <= upper < 100):
        problem = "cpuEvictBESatisfactionLowerPercent from 1 to 60, and ...UpperPercent from that to 99"
        keys = "cpuEvictBESatisfactionLowerPercent", "cpuEvictBESatisfactionUpperPercent"
        yield misconfigured("BECPUEvict", problem, *keys)
        return

    candidates, tier = by_satisfaction(snapshot), snapshot.usage.best_effort
    requested = sum(candidates.frees(pod) or 0 for pod in snapshot.pods)
    by_allocatable = config.cpu_evict_policy == "evictByAllocatable"
    used = _mean_and_last(snapshot, tier.used_milli)
    allowed = _mean_and_last(snapshot, tier.offered_milli if by_allocatable else tier.allowed_milli)
    if not (requested and used and allowed) or (by_allocatable and BATCH_CPU not in snapshot.node.status.allocatable):
        return
    amounts = []
    for used_milli, allowed_milli in zip(used, (max(each, 1) for each in allowed), strict=True):
        busy = allowed_milli < 1000 or used_milli * 100 >= allowed_milli * config.batch_busy_percent
        starved = allowed_milli * 100 <= requested * lower
        amounts.append(requested * upper // 100 - allowed_milli if busy and starved else 0)

    yield Need(
        candidates,
        min(amounts),
        f"batch pods request {requested}m, may use {allowed[1]}m and use {used[1]}m "
        f"(satisfaction is to be above {lower}%, up to {upper}%)",
        {"requested_millicores": requested, "allowed_millicores": allowed[1], "used_millicores": used[1]},
        "millicores",
    )


def _usage(snapshot: Snapshot, config: Thresholds) -> Iterator[Need | Notice]:
    band = usage_band("CPUEvict", CPU, config.cpu_evict_threshold_percent, config.cpu_evict_lower_percent)
    if "CPUEvict" not in snapshot.gates or band is None:
        return
    if not isinstance(band, Band) or config.evict_enabled_priority_threshold is None:
        yield band if isinstance(band, Notice) else modes.without_priority("CPUEvict")
        return
    capacity, rest_milli = pods_capacity_milli(snapshot)
    used = _mean_and_last(snapshot, snapshot.usage.node.cpu_milli)
    if used and rest_milli:  # the system may be running where pods cannot
        system = _mean_and_last(snapshot, snapshot.usage.system.cpu_milli) or used
        used = used[0] - min(system[0], rest_milli), used[1] - min(system[1], rest_milli)
    if not used or not capacity or used[0] * 100 // capacity < band.upper:
        return

    # A long window still remembers the load that the last victim took with it, so the last sample bounds the need.
    percent = min(used) * 100 // capacity
    yield Need(
        by_cpu_use(snapshot, config.evict_enabled_priority_threshold),
        capacity * (percent - band.lower) // 100,
        f"the node uses {used[0]}m of {capacity}m (threshold {band.upper}%, down to {band.lower}%)",
        {"used_millicores": used[0], "capacity_millicores": capacity},
        "millicores",
    )


FEATURE = Feature(
    name="CPUEviction",
    purpose="evicts when CPU is short",
    gates=tuple(Gate(name, on_demand=True) for name in CPU_GATES),
    decide=decide,
    interval_s=lambda every: every.cpu_evict_s,
    samples=needed_samples,
    opens=lambda settings, _, on_demand: {each.gate for each in threshold_requests(settings, CPU_GATES)} & on_demand,
    requests=lambda snapshot: threshold_requests(snapshot.settings, CPU_GATES),
    api_resources={"pods/eviction": Loss.ALL},
    privileges=(Privilege(EVICTION_POLICY, "opt out of eviction"),),
    blocked=partial(modes.all_misconfigured, CPU_GATES),
    explain_node=modes.activity(CPU),
)
