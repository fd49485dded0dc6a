"""BEMemoryEvict, MemoryAllocatableEvict and MemoryEvict, tried in that order."""

import math
from collections.abc import Iterator, Mapping
from functools import partial

from msgspec import Struct

from koordlet.api.names import MEMORY
from koordlet.api.nodeslo import Thresholds
from koordlet.api.notices import Notice
from koordlet.api.quantity import show_bytes
from koordlet.features.eviction.candidates import GUARD, by_memory_use
from koordlet.features.eviction.memory_fallback import lowered_limits
from koordlet.features.eviction.memory_last_resort import LastResort, last_resort
from koordlet.features.eviction.modes import Allocatable, Band, misconfigured, usage_band
from koordlet.features.eviction.victims import Need, Round, last_eviction_s
from koordlet.model.outcome import Outcome, Target
from koordlet.model.snapshot import Snapshot
from koordlet.model.usage import Sample

GATES = ("BEMemoryEvict", "MemoryAllocatableEvict", "MemoryEvict")


class State(Struct, frozen=True):
    evicted_s: float = -math.inf
    limits: Mapping[str, Target] = {}
    last_resort: LastResort = LastResort()

    @property
    def targets(self) -> tuple[Target, ...]:
        return (*self.limits.values(), *self.last_resort.limits)


def needs(snapshot: Snapshot) -> Sample:
    enabled = snapshot.settings.spec.thresholds.enable
    return Sample.NODE | Sample.POD_MEMORY | Sample.BATCH_MEMORY if enabled else Sample.NOTHING


def decide(snapshot: Snapshot, earlier: State | None) -> Outcome:
    config, state = snapshot.settings.spec.thresholds, earlier or State()
    evicted_s = last_eviction_s(snapshot, GATES, state.evicted_s)
    if not config.enable:
        return Outcome(state=State(evicted_s))
    memory, capacity = snapshot.last_node_memory, snapshot.node.status.capacity.get(MEMORY)
    if memory is None or not capacity:
        return Outcome(state.targets, state=state, waiting=True)

    band = usage_band(
        "memory eviction", MEMORY, config.memory_evict_threshold_percent, config.memory_evict_lower_percent
    )
    allocatable = Allocatable(
        "MemoryAllocatableEvict",
        MEMORY,
        config.memory_allocatable_evict_threshold_percent,
        config.memory_allocatable_evict_lower_percent,
        show_bytes,
        "bytes",
    )
    by_usage = partial(_usage, snapshot, config, band, memory.used_bytes, capacity)
    evicting = Round(snapshot, resting=snapshot.now_s - evicted_s < snapshot.intervals.memory_evict_rest_s)
    found = (*by_usage("BEMemoryEvict"), *allocatable.needs(snapshot), *by_usage("MemoryEvict"))
    killing, shortages = LastResort(), [need for need in found if isinstance(need, Need) and need.shortage]
    if not (snapshot.guarded and GUARD in snapshot.gates):  # which has the last resort then
        candidates = shortages[0].candidates if shortages else by_memory_use(snapshot, "BEMemoryEvict")
        available = memory.available_bytes if shortages else capacity
        killing = last_resort(snapshot, state.last_resort, candidates, available, state.limits)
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
        yield misconfigured(gate, "evictEnabledPriorityThreshold")
    elif (percent := used * 100 // capacity) >= band.upper:
        yield Need(
            by_memory_use(snapshot, gate, highest if gate == "MemoryEvict" else None),
            capacity * (percent - band.lower) // 100,
            f"the node uses {show_bytes(used)} of {show_bytes(capacity)}, or {percent}% "
            f"(threshold {band.upper}%, down to {band.lower}%)",
            {"used_bytes": used, "capacity_bytes": capacity},
            show_bytes,
            "bytes",
            unkillable=lambda pod: pod.account.service or not snapshot.kernel.v2,
        )
