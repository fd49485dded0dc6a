"""The pressure guard's controller: from how long services wait, how much CPU batch work may have.

Services wait for each other too, and only a cut can tell how much. So each has its own level of waiting, which is
learnt while batch work is at its floor, and only what exceeds that is held against batch work.
"""

import math
from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from koordlet.model.usage import Wait

_DEBT_US = 5000  # waiting beyond the tolerance adds up, and this much of it brings a cut
_FREE_SHARE = 0.01  # of the time: a service that does next to nothing waits long for the little that it runs
_SMOOTHING_S = 1
_FORGETTING_S = 20  # how slowly a service's own level follows its waiting down
_NOISE = 1.2
_MAX_OWN_DEBT_US, _FORGETTING_DEBT_S = 500_000, 1800
_LEARNING_S = 0.5
_STEP_S = 0.5
_STEP_SHARE, _MIN_STEP_SHARE = 0.25, 0.025  # of the allowance, and of the node
MIN_HOLD_S, MAX_HOLD_S = 1.0, 16.0
_PROBE_HOLDS = 4
_SERIES_S = 2  # cuts that follow each other more closely are one series
_SETTLED_S = 120  # a cut after a step up doubles the hold, unless the last cut is older than this


class Bounds(Struct, frozen=True):
    tolerance: float  # the share by which batch work may slow a service down
    floor_milli: float
    capacity_milli: float


class Service(Struct, frozen=True, gc=False):
    debt_us: float = 0
    waited_us: float = 0  # these two are smoothed, per second
    ran_us: float = 0
    own: float = 0  # waiting per time run, without batch work
    before_cut: float = 0  # likewise, when the latest cut began
    floor_waited_us: float = 0
    floor_ran_us: float = 0
    own_debt_us: float = 0  # the most that it ran up without batch work

    @property
    def level(self) -> float:
        return self.waited_us / self.ran_us if self.ran_us else 0

    def bearable(self, tolerance: float) -> float:
        """Return the level at which its work, waiting included, takes longer by the tolerance."""
        return self.own + tolerance * (1 + self.own)

    def calm(self, tolerance: float) -> bool:
        """Return whether it waits within half the tolerance. Above that the limit holds, so as not to oscillate."""
        return self.waited_us <= self.bearable(tolerance / 2) * self.ran_us + _FREE_SHARE * 1e6


class CpuPressureController(Struct, frozen=True):
    allowed_milli: float | None = None  # None: all that is idle
    cause: str = ""  # with `{}` for the service's name
    worst: str = ""
    services: Mapping[str, Service] = {}
    at_s: float = -math.inf
    cut_s: float = -math.inf
    raised_s: float = -math.inf
    hold_s: float = MIN_HOLD_S
    before_cut_milli: float | None = None
    learning_since_s: float | None = None
    learnt: bool = False  # since the last cut


def adjust_limit(
    last: CpuPressureController, waits: Mapping[str, Wait], batch_milli: float, bounds: Bounds, now_s: float
) -> CpuPressureController:
    """Run one fast poll. `waits` are by service, and `batch_milli` is what batch work used meanwhile."""
    elapsed_s = min(now_s - last.at_s, _SMOOTHING_S)
    services = {**last.services}
    for name, wait in waits.items():
        services[name] = _observe(services.get(name, Service()), wait, bounds.tolerance, elapsed_s)
    state = replace(last, services=services, at_s=now_s)
    if state.learning_since_s is not None:
        return _learn(state, bounds.tolerance) if now_s - state.learning_since_s >= _LEARNING_S else state
    if state.learnt and state.allowed_milli == bounds.floor_milli:
        services = {name: _absorb_floor_waits(each) for name, each in services.items()}
        state = replace(state, services=services)
    worst = max(waits, key=lambda name: _debt_ratio(services[name]), default="")
    if worst and _debt_ratio(services[worst]) > 1:
        return _cut(state, worst, waits[worst], batch_milli, bounds)
    calm = bool(waits) and all(services[name].calm(bounds.tolerance) for name in waits)
    if not calm and state.allowed_milli == bounds.floor_milli and not state.learnt:
        return _begin_learning(state)
    return _raise_limit(state, bounds, calm=calm)


def _raise_limit(state: CpuPressureController, bounds: Bounds, *, calm: bool) -> CpuPressureController:
    """Raise the batch CPU limit by one step; less often while services wait near the tolerance."""
    hold_s, step_s = (state.hold_s, _STEP_S) if calm else (state.hold_s * _PROBE_HOLDS,) * 2
    if state.allowed_milli is None or state.at_s - state.cut_s < hold_s or state.at_s - state.raised_s < step_s:
        return state
    raised = state.allowed_milli + max(state.allowed_milli * _STEP_SHARE, bounds.capacity_milli * _MIN_STEP_SHARE)
    allowed = raised if raised < bounds.capacity_milli else None
    return replace(state, allowed_milli=allowed, raised_s=state.at_s, cause="services wait within the tolerance")


def _observe(last: Service, wait: Wait, tolerance: float, elapsed_s: float) -> Service:
    kept = 1 - elapsed_s / _SMOOTHING_S
    waited_us = last.waited_us * kept + wait.waited_us / _SMOOTHING_S
    ran_us = last.ran_us * kept + wait.ran_us / _SMOOTHING_S
    borne_us = last.bearable(tolerance) * wait.ran_us + _FREE_SHARE * elapsed_s * 1e6
    # What it waits beside batch work is an upper bound of what it would wait alone; noise must not wear that down.
    above = max(last.own - waited_us / ran_us * _NOISE, 0) if ran_us else 0
    return Service(
        max(last.debt_us + wait.waited_us - borne_us, 0),
        waited_us,
        ran_us,
        last.own - above * elapsed_s / _FORGETTING_S,
        last.before_cut,
        last.floor_waited_us + wait.waited_us,
        last.floor_ran_us + wait.ran_us,
        last.own_debt_us * (1 - elapsed_s / _FORGETTING_DEBT_S),
    )


def _absorb_floor_waits(service: Service) -> Service:
    """Raise a service's own level while batch work is at its floor. Learning is short, and misses bursty waiting."""
    level = service.floor_waited_us / service.floor_ran_us if service.floor_ran_us else 0
    debt_us = min(max(service.own_debt_us, service.debt_us), _MAX_OWN_DEBT_US)
    return replace(service, own=max(service.own, level), own_debt_us=debt_us)


def _debt_ratio(service: Service) -> float:
    """Return the debt over what brings a cut. A service that waits much on its own also varies much."""
    return service.debt_us / (_DEBT_US + service.own * service.ran_us * _LEARNING_S + service.own_debt_us * _NOISE)


def _cut(
    state: CpuPressureController, worst: str, wait: Wait, batch_milli: float, bounds: Bounds
) -> CpuPressureController:
    now_s, service = state.at_s, state.services[worst]
    services = {name: replace(each, debt_us=0) for name, each in state.services.items()}
    if state.raised_s >= state.cut_s or now_s - state.cut_s > _SERIES_S:  # the first of a series
        services[worst] = replace(services[worst], before_cut=service.level)
        after_a_raise = state.raised_s > state.cut_s > now_s - _SETTLED_S
        hold_s = min(state.hold_s * 2, MAX_HOLD_S) if after_a_raise else state.hold_s
        hold_s = MIN_HOLD_S if now_s - state.cut_s > _SETTLED_S else hold_s
        state = replace(state, hold_s=hold_s, before_cut_milli=state.allowed_milli, worst=worst)

    present_milli = min(batch_milli, state.allowed_milli or math.inf)
    if present_milli <= bounds.floor_milli:
        return _begin_learning(replace(state, services=services, cut_s=now_s))
    allowed = max(present_milli / (4 if _debt_ratio(service) > 4 else 2), bounds.floor_milli)
    cause = f"{{}} waited {wait.waited_us / 1000:.0f} ms for a CPU while it ran {wait.ran_us / 1000:.0f} ms"
    return replace(state, services=services, cut_s=now_s, allowed_milli=allowed, cause=cause, worst=worst, learnt=False)


def _begin_learning(state: CpuPressureController) -> CpuPressureController:
    services = {name: replace(each, floor_waited_us=0, floor_ran_us=0) for name, each in state.services.items()}
    return replace(state, services=services, learning_since_s=state.at_s, learnt=True)


def _learn(state: CpuPressureController, tolerance: float) -> CpuPressureController:
    """Take the waiting that is left, after a while with batch work at its floor, for the services' own."""
    services = {
        name: replace(each, own=each.floor_waited_us / each.floor_ran_us, debt_us=0) if each.floor_ran_us else each
        for name, each in state.services.items()
    }
    state, worst = replace(state, services=services, learning_since_s=None), services.get(state.worst, Service())
    if worst.before_cut > worst.bearable(tolerance):
        return state
    return replace(state, allowed_milli=state.before_cut_milli, raised_s=state.at_s, cause="cutting did not help {}")
