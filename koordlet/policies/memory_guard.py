"""PressureGuard for memory: when services stall or little is left, squeeze batch pods first, and then evict them."""

import math
from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from cgroups.knobs import MEMORY_HIGH, MEMORY_SOFT_LIMIT
from koordlet.api.names import MEMORY
from koordlet.api.quantity import show_bytes
from koordlet.model.snapshot import Snapshot
from koordlet.model.usage import Sample
from koordlet.model.wishes import Figure, How, Outcome, Wish
from koordlet.policies.lineups import by_memory_use
from koordlet.policies.memory_fallback import lowered_limits
from koordlet.policies.victims import Need, Round, last_eviction_s

GATE = "PressureGuard"
EVICT_AFTER_S = 3  # of squeezing that has not ended the shortage
RELEASE_AFTER_S = 10  # of calm
GIVE_UP_AFTER_S = 30  # of stalls that go on with memory to spare: batch pods are not their cause
REST_S = 300  # after giving up
_KEPT_CACHE_BYTES = 16 * 2**20  # with less, a pod would read its own code from disk again and again
_LEAST_BYTES = 64 * 2**20
_WORTH_A_WRITE = 0.95


class State(Struct, frozen=True):
    began_s: float | None = None
    troubled_s: float = -math.inf
    short_s: float = -math.inf
    gave_up_s: float = -math.inf
    evicted_s: float = -math.inf
    squeezes: Mapping[str, Wish] = {}
    limits: Mapping[str, Wish] = {}


def needs(snapshot: Snapshot) -> Sample:
    if not (snapshot.settings.own.pressure_guard.enable and any(pod.account.batch for pod in snapshot.pods)):
        return Sample.NOTHING
    return Sample.NODE | Sample.POD_MEMORY | Sample.BATCH_MEMORY | Sample.MEMORY_STALLS


def decide(snapshot: Snapshot, earlier: State | None) -> Outcome:
    config, now_s = snapshot.settings.own.pressure_guard, snapshot.now_s
    if not needs(snapshot):
        return Outcome()
    state = earlier or State()
    state = replace(state, evicted_s=last_eviction_s(snapshot, [GATE], state.evicted_s))
    memory, capacity = snapshot.last_node_memory, snapshot.node.status.capacity.get(MEMORY, 0)
    if memory is None:
        return Outcome((*state.squeezes.values(), *state.limits.values()), state=state, waiting=True)

    available, reserve = memory.available_bytes, capacity * config.memory_reserve_percent // 100
    stall_percent = 100 * max(snapshot.usage.memory_stalls.values(), default=0)
    stalling = stall_percent >= config.memory_stall_percent
    short = available < reserve * (2 if stalling else 1)
    cause = (
        f"{show_bytes(available)} of memory is available (reserve {show_bytes(reserve)}), "
        f"and services stall on it {stall_percent:.0f}% of the time"
    )
    began_s = now_s if state.began_s is None else state.began_s
    state = replace(state, short_s=now_s) if short else state
    suspected = stalling and now_s - state.gave_up_s >= REST_S
    if short or (suspected and now_s - max(began_s, state.short_s) < GIVE_UP_AFTER_S):
        state = replace(state, began_s=began_s, troubled_s=now_s, squeezes=_squeeze(snapshot, state.squeezes, cause))
    elif state.began_s is not None and (suspected or now_s - state.troubled_s >= RELEASE_AFTER_S):
        state = State(gave_up_s=now_s if suspected else state.gave_up_s, evicted_s=state.evicted_s)

    evicting = Round(snapshot, resting=now_s - state.evicted_s < snapshot.intervals.memory_evict_rest_s)
    if short and (available < reserve / 2 or now_s - began_s >= EVICT_AFTER_S):
        figures = {"available_bytes": available, "reserve_bytes": reserve, "stall_percent": stall_percent}
        lineup = by_memory_use(snapshot, GATE)
        evicting.cover(Need(lineup, 2 * reserve - available, cause, figures, show_bytes, "bytes"))
        state = replace(state, limits=lowered_limits(snapshot, evicting.unevictable, state.limits))
    return Outcome(
        (*state.squeezes.values(), *state.limits.values()),
        evictions=tuple(evicting.evictions),
        notices=tuple(evicting.notices),
        figures=(
            Figure(
                "guard_memory_stall_ratio", "The share of time that the worst-off service stalls", stall_percent / 100
            ),
            Figure("guard_squeezed_pods", "Batch pods whose memory the guard holds down", len(state.squeezes)),
        ),
        state=state,
    )


def _squeeze(snapshot: Snapshot, earlier: Mapping[str, Wish], cause: str) -> dict[str, Wish]:
    """Each round takes half of a pod's page cache, and stops its growth. On v1 it only makes reclaim prefer the pod."""
    knob = MEMORY_HIGH if MEMORY_HIGH in snapshot.kernel.knobs else MEMORY_SOFT_LIMIT
    squeezes = {}
    for cgroup, charged in snapshot.usage.charged_bytes.items():
        memory, last = snapshot.usage.pod_memory.get(cgroup), earlier.get(cgroup)
        taken = max(memory.cache_bytes - _KEPT_CACHE_BYTES, 0) // 2 if memory else 0
        size = max(charged - taken, _LEAST_BYTES)
        reason = f"{cause}: the pod's {show_bytes(charged)} is held to {show_bytes(size)}"
        keep = last and size > last.value * _WORTH_A_WRITE
        squeezes[cgroup] = last if last and keep else Wish(cgroup, knob, size, reason, How.CAP)
    return squeezes
