"""BEMemoryEvict, MemoryAllocatableEvict and MemoryEvict, tried in that order."""

import math
from collections.abc import Iterator, Mapping
from functools import partial

from msgspec import Struct

from koordlet.api.errors import none_of
from koordlet.api.names import EVICTION_POLICY, MEMORY
from koordlet.api.nodeslo import Thresholds
from koordlet.api.notices import Notice, Reason, annotation_field
from koordlet.api.quantity import show_bytes
from koordlet.api.settings import Settings
from koordlet.features.common import origins, requirements
from koordlet.features.eviction import modes, thresholds
from koordlet.features.eviction.candidates import GUARD, by_memory_use
from koordlet.features.eviction.memory_last_resort import LastResort, last_resort, lowered_limits
from koordlet.features.eviction.modes import Band, allocatable_needs, usage_band
from koordlet.features.eviction.thresholds import EVERY_GATE, MEMORY_GATES, MEMORY_THRESHOLD, threshold_requests
from koordlet.features.eviction.victims import Need, Round, last_eviction_s
from koordlet.model import samples
from koordlet.model.feature import Feature, Gate, Loss, Privilege, Request
from koordlet.model.outcome import Outcome, Target
from koordlet.model.snapshot import PodView, Snapshot


class State(Struct, frozen=True):
    evicted_s: float = -math.inf
    limits: Mapping[str, Target] = {}
    last_resort: LastResort = LastResort()

    @property
    def targets(self) -> tuple[Target, ...]:
        return (*self.limits.values(), *self.last_resort.limits)


def needed_samples(snapshot: Snapshot) -> samples.SampleKeys:
    enabled = snapshot.settings.spec.thresholds.enable
    return {samples.NODE, samples.POD_MEMORY, samples.BATCH_MEMORY} if enabled else samples.NOTHING


def decide(snapshot: Snapshot, earlier: State | None) -> Outcome:
    config, state = snapshot.settings.spec.thresholds, earlier or State()
    evicted_s = last_eviction_s(snapshot, MEMORY_GATES, state.evicted_s)
    if not config.enable:
        return Outcome(state=State(evicted_s))
    memory, capacity = snapshot.last_node_memory, snapshot.memory_capacity_bytes
    if memory is None or not capacity:
        return Outcome(state.targets, state=state, waiting=True)

    upper, lower = config.memory_evict_threshold_percent, config.memory_evict_lower_percent
    band = usage_band("memory eviction", MEMORY, upper, lower)
    bounds = config.memory_allocatable_evict_threshold_percent, config.memory_allocatable_evict_lower_percent
    by_usage = partial(_usage, snapshot, config, band, memory.used_bytes, capacity)
    evicting = Round(snapshot, resting=snapshot.now_s - evicted_s < snapshot.intervals.memory_evict_cooldown_s)
    found = (*by_usage("BEMemoryEvict"), *allocatable_needs(snapshot, MEMORY, *bounds), *by_usage("MemoryEvict"))
    killing, shortages = LastResort(), [need for need in found if isinstance(need, Need) and need.shortage]
    if not (snapshot.guarded and GUARD in snapshot.gates):  # which has the last resort then
        candidates = shortages[0].candidates if shortages else by_memory_use(snapshot, "BEMemoryEvict")
        available = memory.available_bytes if shortages else capacity
        victims = (pod for pod in snapshot.pods if not candidates.immunity(pod))
        killing = last_resort(snapshot, state.last_resort, candidates, victims, available, state.limits)
        evicting.killed = killing.freeing(snapshot)
    evicting.cover_all(found)

    # Limits stay until the node is where eviction would have brought it.
    short = isinstance(band, Band) and memory.used_bytes * 100 // capacity > band.lower
    limits = lowered_limits(snapshot, evicting.unevictable, state.limits) if short else {}
    state = State(evicted_s, limits, killing if short else killing.released())
    evictions = (*evicting.evictions, *state.last_resort.evictions(snapshot))
    return Outcome(state.targets, evictions=evictions, notices=tuple(evicting.notices), state=state)


def _usage(
    snapshot: Snapshot, config: Thresholds, band: Band | Notice | None, used: int, capacity: int, gate: str
) -> Iterator[Need | Notice]:
    if gate not in snapshot.gates or band is None:
        return
    highest = config.evict_enabled_priority_threshold
    if isinstance(band, Notice):
        yield band
    elif gate == "MemoryEvict" and highest is None:
        yield modes.without_priority(gate)
    elif (percent := used * 100 // capacity) >= band.upper:
        yield Need(
            by_memory_use(snapshot, gate, highest if gate == "MemoryEvict" else None),
            capacity * (percent - band.lower) // 100,
            f"the node uses {show_bytes(used)} of {show_bytes(capacity)}, or {percent}% "
            f"(threshold {band.upper}%, down to {band.lower}%)",
            {"used_bytes": used, "capacity_bytes": capacity},
            unkillable=lambda pod: pod.account.service or not snapshot.kernel.v2,
        )


def _opens(settings: Settings, opened: frozenset[str], on_demand: frozenset[str]) -> frozenset[str]:
    keys = thresholds.requested_keys(settings)
    gates = {each.gate for each in threshold_requests(settings, MEMORY_GATES)}
    # One who has named a mode for memory use has chosen, and gets no mode that takes more pods.
    if MEMORY_THRESHOLD in keys and "BEMemoryEvict" in on_demand and "MemoryEvict" not in opened:
        gates |= {"BEMemoryEvict", "MemoryEvict"} if "evictEnabledPriorityThreshold" in keys else {"BEMemoryEvict"}
    return on_demand & gates


def _requests(snapshot: Snapshot) -> Iterator[Request]:
    yield from threshold_requests(snapshot.settings, MEMORY_GATES)
    if MEMORY_THRESHOLD in thresholds.requested_keys(snapshot.settings) and "MemoryEvict" not in snapshot.gates:
        yield Request("BEMemoryEvict", MEMORY_THRESHOLD, (origins.THRESHOLDS, MEMORY_THRESHOLD))
    if snapshot.settings.spec.thresholds.enable:
        yield Request("BEMemoryEvict")


def _lint_pod(_snapshot: Snapshot, pod: PodView) -> Iterator[Notice]:
    for gate in sorted((pod.annotations.eviction.gates or frozenset()).difference(EVERY_GATE)):
        yield Notice(Reason.INVALID_SETTING, none_of(gate, sorted(EVERY_GATE)), field=annotation_field(EVICTION_POLICY))


FEATURE = Feature(
    name="MemoryEviction",
    purpose="evicts when memory is short",
    gates=tuple(Gate(name, on_demand=True, changes_meaning=name == "MemoryEvict") for name in MEMORY_GATES),
    decide=decide,
    interval_s=lambda every: every.memory_evict_s,
    samples=needed_samples,
    opens=_opens,
    protective=True,
    requests=_requests,
    requires=(requirements.memory_controller(),),
    api_resources={"pods/eviction": Loss.ALL},
    privileges=(Privilege(EVICTION_POLICY, "opt out of eviction"),),
    blocked=partial(modes.all_misconfigured, MEMORY_GATES),
    explain_node=modes.activity(MEMORY),
    warnings=thresholds.unused_priority,
    lint=thresholds.lint,
    lint_pod=_lint_pod,
)
