"""The pressure guard's controller: from how services fare, how much CPU batch work may have.

Services are slow for reasons of their own too, and a cut leaves CPUs idle. So a cut begins as a trial, against not
cutting, and stays only while further trials show that it helps.
"""

import math
from collections.abc import Mapping
from statistics import median

from msgspec import Struct
from msgspec.structs import replace

READINGS = 6  # a service is judged by the median of so many
# Whether each step of a trial is cut. In this order, neither a trend nor a cycle of load passes for the cut's effect.
_FIRST_TRIAL, _RECHECK = (True, False, False, True), (False,)
_REST_FACTOR = 50  # times the length of a cut that did not help, so those cost batch work 2% of the time at most
_MAX_REST_S = 100  # of the whole node; only the services that were tried rest for longer
_EXCUSED_S, _EXCUSED_RISE = 300, 1.25  # after it, a service must be so much worse to bring the next one sooner
MIN_HOLD_S, MAX_HOLD_S = 15, 240
_MAX_HOLD_AT_FLOOR_S = 30  # while the goal is missed anyway, a recheck costs the service little
_WORTH_CUTTING = 1.5  # times the floor
_LOWER, _LOWER_FAST, _FAR_OVER = 0.8, 0.5, 1.5
_FIRST_RAISE, _RAISE_GROWTH = 0.05, 1.5  # a share of the cut, and how it grows with each raise in a row
_MAX_RAISE = 0.1  # of the node

Key = tuple[str, str]  # a service's cgroup, and what is measured of it
Levels = Mapping[Key, tuple[float, ...]]


class Signal(Struct, frozen=True, gc=False):
    """How a service fares. A lower level is better."""

    level: float | None  # None unless it is new, and was measured wholly after `changed_s`
    limit: float  # above this, it suffers
    tolerance: float  # a change by less than this share is no effect
    goal: float | None = None  # without one: its level beside the floor, and the tolerance


class Bounds(Struct, frozen=True):
    floor_milli: float
    capacity_milli: float


class Trial(Struct, frozen=True):
    steps: tuple[bool, ...]  # those that are left, the present one first
    cut: Levels  # of the services that it may yet prove to help
    uncut: Levels
    used_milli: float = 0  # by batch work, before it
    read: frozenset[Key] = frozenset()  # in this step
    cut_for_s: float = 0
    recheck: bool = False  # it lifts the standing cut; any other goes from there to the floor


class CpuController(Struct, frozen=True):
    held_milli: float | None = None  # the standing cut
    goals: Mapping[Key, float] = {}  # of the services that it helps
    levels: Levels = {}  # the latest, outside trials
    within: frozenset[Key] = frozenset()  # those that have met their goal since the cut last moved
    raises: int = 0  # in a row
    trial: Trial | None = None
    changed_s: float = -math.inf
    hold_s: float = MIN_HOLD_S
    held_since_s: float = 0  # or since the last recheck
    rest_until_s: float = -math.inf
    excused: Mapping[Key, tuple[float, float]] = {}  # up to which level, and until when

    def allowed_milli(self, bounds: Bounds) -> float | None:
        """Return what batch work may use, or None for all that is idle."""
        if self.trial and self.trial.recheck:
            return None
        if self.trial and self.trial.steps[0]:
            return bounds.floor_milli
        return self.held_milli and max(self.held_milli, bounds.floor_milli)


def adjust(
    last: CpuController, signals: Mapping[Key, Signal], used_milli: float, bounds: Bounds, now_s: float
) -> CpuController:
    """Take one round of samples. `used_milli` is what batch work used meanwhile."""
    goals = {key: goal for key, goal in last.goals.items() if key in signals}
    excused = {key: excuse for key, excuse in last.excused.items() if key in signals and now_s < excuse[1]}
    state = replace(last, goals=goals, excused=excused, held_milli=last.held_milli if goals else None)
    if state.trial:
        state = _go_on(state, state.trial, signals, bounds, now_s)
    else:
        levels = {key: _with(state.levels.get(key, ()), signal.level)[-READINGS:] for key, signal in signals.items()}
        state = replace(state, levels=levels)
        trial = _recheck(state, bounds, now_s) or _first_trial(state, signals, used_milli, bounds, now_s)
        state = replace(state, trial=trial) if trial else _follow_goals(state, signals, bounds)
    if state.allowed_milli(bounds) != last.allowed_milli(bounds):
        return replace(state, changed_s=now_s, within=frozenset())
    return state


def _with(levels: tuple[float, ...], level: float | None) -> tuple[float, ...]:
    return levels if level is None else (*levels, level)


def _first_trial(
    state: CpuController, signals: Mapping[Key, Signal], used_milli: float, bounds: Bounds, now_s: float
) -> Trial | None:
    if now_s < state.rest_until_s or used_milli < bounds.floor_milli * _WORTH_CUTTING:
        return None

    def suffers(key: Key, levels: tuple[float, ...]) -> bool:
        limit = max(signals[key].limit, state.excused.get(key, (0,))[0])
        return len(levels) == READINGS and median(levels) > limit and key not in state.goals

    uncut = {key: levels for key, levels in state.levels.items() if suffers(key, levels)}
    return Trial(_FIRST_TRIAL, dict.fromkeys(uncut, ()), uncut, used_milli) if uncut else None


def _recheck(state: CpuController, bounds: Bounds, now_s: float) -> Trial | None:
    cut = {key: state.levels[key] for key in state.goals if state.levels[key]}
    missed = _at_floor(state, bounds) and any(median(levels) > state.goals[key] for key, levels in cut.items())
    if cut and now_s - state.held_since_s >= min(state.hold_s, _MAX_HOLD_AT_FLOOR_S if missed else math.inf):
        return Trial(_RECHECK, cut, dict.fromkeys(cut, ()), recheck=True)
    return None


def _at_floor(state: CpuController, bounds: Bounds) -> bool:
    return state.held_milli is not None and state.held_milli <= bounds.floor_milli


def _go_on(
    state: CpuController, trial: Trial, signals: Mapping[Key, Signal], bounds: Bounds, now_s: float
) -> CpuController:
    """Add the new levels to the trial, and take its next step once every service has one."""
    keys, is_cut = trial.cut.keys() & signals.keys(), trial.steps[0]
    new = {key: signals[key].level for key in keys - trial.read if signals[key].level is not None}
    cut = {key: _with(trial.cut[key], new.get(key) if is_cut else None) for key in keys}
    uncut = {key: _with(trial.uncut[key], None if is_cut else new.get(key)) for key in keys}
    trial = replace(trial, cut=cut, uncut=uncut, read=trial.read.union(new))
    if not keys <= trial.read:
        return replace(state, trial=trial)
    if trial.recheck:
        return _after_recheck(state, trial, signals, now_s)

    # One low level may be luck, but a second shows that the service does as well without a cut.
    helped = {key for key in keys if sorted(uncut[key])[1] > max(cut[key]) * (1 + signals[key].tolerance)}
    cut_for_s = trial.cut_for_s + (now_s - state.changed_s if is_cut else 0)
    rest_s = cut_for_s * _REST_FACTOR
    excuses = {key: _excuse(median(uncut[key]), rest_s, now_s) for key in keys - helped}
    state = replace(state, excused={**state.excused, **excuses})
    if not helped:
        return replace(state, trial=None, rest_until_s=now_s + min(rest_s, _MAX_REST_S))
    trial = Trial(trial.steps[1:], {key: cut[key] for key in helped}, uncut, trial.used_milli, cut_for_s=cut_for_s)
    return replace(state, trial=trial) if trial.steps else _hold(state, trial, signals, bounds, now_s)


def _excuse(level: float, rest_s: float, now_s: float) -> tuple[float, float]:
    long_trial = rest_s > 2 * _MAX_REST_S
    return (math.inf, now_s + rest_s) if long_trial else (level * _EXCUSED_RISE, now_s + _EXCUSED_S)


def _hold(
    state: CpuController, trial: Trial, signals: Mapping[Key, Signal], bounds: Bounds, now_s: float
) -> CpuController:
    """Begin where the goals would be met, if levels rose in proportion to what batch work uses."""
    goals, share = dict(state.goals), 1.0
    for key, levels in trial.cut.items():
        own, signal = median(levels), signals[key]
        goals[key] = signal.goal or own * (1 + signal.tolerance)
        share = min(share, max(goals[key] - own, 0) / (median(trial.uncut[key]) - own))
    held_milli = bounds.floor_milli + (trial.used_milli - bounds.floor_milli) * share
    return CpuController(held_milli, goals, changed_s=state.changed_s, held_since_s=now_s, excused=state.excused)


def _after_recheck(state: CpuController, trial: Trial, signals: Mapping[Key, Signal], now_s: float) -> CpuController:
    def helps(key: Key, goal: float) -> bool:
        held = trial.cut[key]
        # A cut that meets the goal need only be the cause of that. One that misses it must clearly be worth its cost.
        return trial.uncut[key][0] > (goal if median(held) <= goal else max(held) * (1 + signals[key].tolerance))

    goals = {key: goal for key, goal in state.goals.items() if key not in trial.cut or helps(key, goal)}
    if not goals:
        return CpuController(changed_s=state.changed_s, rest_until_s=state.rest_until_s, excused=state.excused)
    return replace(state, trial=None, goals=goals, held_since_s=now_s, hold_s=min(state.hold_s * 2, MAX_HOLD_S))


def _follow_goals(state: CpuController, signals: Mapping[Key, Signal], bounds: Bounds) -> CpuController:
    """Lower the cut as soon as one service misses its goal, and raise it whenever all have met theirs."""
    if (held_milli := state.held_milli) is None:
        return state
    ratios = {key: level / goal for key, goal in state.goals.items() if (level := signals[key].level) is not None}
    if (worst := max(ratios.values(), default=0)) > 1:
        lowered_milli = max(held_milli * (_LOWER_FAST if worst > _FAR_OVER else _LOWER), bounds.floor_milli)
        return replace(state, held_milli=lowered_milli, raises=0, within=frozenset())
    if not state.goals.keys() <= (within := state.within.union(ratios)):
        return replace(state, within=within)
    held_milli += min(held_milli * _FIRST_RAISE * _RAISE_GROWTH**state.raises, bounds.capacity_milli * _MAX_RAISE)
    if held_milli >= bounds.capacity_milli:
        return replace(state, held_milli=None, goals={})
    return replace(state, held_milli=held_milli, raises=state.raises + 1)
