"""The targets, and whether a result meets them."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from benchmarks.latency.results import Result
from benchmarks.latency.settings import STATIC

HARD_P99_RATIO = 1.25
GUARDED_P99_RATIO = 1.10
_BATCH_GAIN = 1.5
_EASY_BATCH_COST = 0.05
_BURST_CUT = 0.70
_P99, _BATCH = "p99_ms", "batch_units_per_s"

Outcome = Literal["met", "MISSED", "no rival"]


class Verdict(Struct, frozen=True):
    scenario: str
    setting: str
    target: str
    found: str
    outcome: Outcome


Finding = tuple[str, str, Outcome]


def verdicts(result: Result) -> list[Verdict]:
    """A target whose settings did not run has no verdict."""
    judges = {
        "easy": [("guard", _easy)],
        "hard": [("no-agent", _hardness), ("guard", _hard)],
        "burst": [("burst", _burst)],
    }
    return [
        Verdict(result.scenario.name, name, *finding)
        for family, judge in judges[result.scenario.kind]
        for name in result.names(family)
        for finding in judge(result, name)
    ]


def _hardness(result: Result, name: str) -> Iterator[Finding]:
    if ratio := result.ratio(name, "alone", _P99):
        target = f"the load is hard: p99 at least {HARD_P99_RATIO - 1:.0%} over alone"
        yield target, f"{ratio - 1:+.1%}", _outcome(ratio >= HARD_P99_RATIO)


def _hard(result: Result, name: str) -> Iterator[Finding]:
    if not (ratio := result.ratio(name, "alone", _P99)):
        return
    yield f"p99 within {GUARDED_P99_RATIO - 1:.0%} of alone", f"{ratio - 1:+.1%}", _outcome(ratio <= GUARDED_P99_RATIO)

    # A guard that misses the first target earns no stricter bar for its rivals than the p99 that it has itself.
    bar = max(ratio, GUARDED_P99_RATIO)
    target = f"batch work {_BATCH_GAIN} times the best static setting's at that p99"
    static = {each: p99 for each in result.names(*STATIC) if (p99 := result.ratio(each, "alone", _P99))}
    gains = {each: result.ratio(name, each, _BATCH) for each, p99 in static.items() if p99 <= bar}
    if gains := {each: gain for each, gain in gains.items() if gain is not None}:
        best = min(gains, key=gains.get)
        yield target, f"{gains[best]:.2f} times {best}", _outcome(gains[best] >= _BATCH_GAIN)
    elif static:
        nearest = min(static, key=static.get)
        yield target, f"none has that p99; {nearest} is at {static[nearest] - 1:+.1%}", "no rival"


def _easy(result: Result, name: str) -> Iterator[Finding]:
    if (kept := result.ratio(name, "no-agent", _BATCH)) is None:
        return
    yield f"costs batch under {_EASY_BATCH_COST:.0%}", f"{1 - kept:.1%}", _outcome(kept > 1 - _EASY_BATCH_COST)
    ours_ms, theirs = result.spread(name, _P99).median, result.spread("no-agent", _P99)
    found = f"{ours_ms:.2f} ms against {theirs.low:.2f} to {theirs.high:.2f}"
    yield "p99 no worse than no agent, beyond the spread", found, _outcome(ours_ms <= theirs.high)


def _burst(result: Result, name: str) -> Iterator[Finding]:
    if left := result.ratio(name, "no-agent", _P99):
        yield f"cuts p99 by {_BURST_CUT:.0%}", f"{1 - left:.1%}", _outcome(1 - left >= _BURST_CUT)


def _outcome(met: bool) -> Outcome:
    return "met" if met else "MISSED"
