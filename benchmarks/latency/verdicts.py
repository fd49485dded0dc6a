"""The targets, and whether a result meets them."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from benchmarks.latency.results import BATCH, P99, Result
from benchmarks.latency.settings import STATIC

HARMFUL_P99_RATIO = 1.25
GUARDED_P99_RATIO = 1.10
_BATCH_KEPT, _BATCH_GAIN = 0.95, 1.5
_BURST_CUT = 0.70

Outcome = Literal["met", "MISSED", "unclear", "no rival", "no harm"]
Finding = tuple[str, str, Outcome]


class Verdict(Struct, frozen=True):
    scenario: str
    setting: str
    target: str
    found: str
    outcome: Outcome


def verdicts(result: Result) -> list[Verdict]:
    """A target whose settings did not run has no verdict."""
    judges = [(name, judge) for name in result.names("colocation") for judge in (_harmless, _wins)]
    judges += [(name, _burst) for name in result.names("burst")]
    return [Verdict(result.scenario.name, name, *finding) for name, judge in judges for finding in judge(result, name)]


def _harmless(result: Result, name: str) -> Iterator[Finding]:
    if p99 := result.ratio(name, "no-agent", P99):
        # Noise widens the interval, and must not make a pass.
        outcome = "MISSED" if p99.low > 1 else "met" if p99.high <= GUARDED_P99_RATIO else "unclear"
        yield "p99 no worse than no agent's", f"{p99:.2f}", outcome
    if kept := result.ratio(name, "no-agent", BATCH):
        yield f"{_BATCH_KEPT:.0%} of no agent's batch work", f"{kept:.2f}", _outcome(kept.median >= _BATCH_KEPT)


def _wins(result: Result, name: str) -> Iterator[Finding]:
    best = min(result.names("alone", "idle"), key=lambda each: result.interval(each, P99).median, default="")
    if not (harm := result.ratio("no-agent", best, P99)):
        return
    if harm.median < HARMFUL_P99_RATIO:
        yield f"without an agent, p99 is {HARMFUL_P99_RATIO - 1:.0%} over {best}", f"{harm:.2f}", "no harm"
        return
    p99 = result.ratio(name, best, P99)
    yield f"p99 within {GUARDED_P99_RATIO - 1:.0%} of {best}", f"{p99:.2f}", _outcome(p99.median <= GUARDED_P99_RATIO)

    # A setting that misses the first target earns no stricter bar for its rivals than the p99 that it has itself.
    bar = max(p99.median, GUARDED_P99_RATIO)
    target = f"batch work {_BATCH_GAIN} times the best suppression's at that p99"
    static = {each: result.ratio(each, best, P99).median for each in result.names(*STATIC)}
    if gains := {each: result.ratio(name, each, BATCH).median for each in static if static[each] <= bar}:
        rival = min(gains, key=gains.get)
        yield target, f"{gains[rival]:.2f} times {rival}", _outcome(gains[rival] >= _BATCH_GAIN)
    elif static:
        nearest = min(static, key=static.get)
        yield target, f"none has that p99; {nearest} has {static[nearest]:.2f}", "no rival"


def _burst(result: Result, name: str) -> Iterator[Finding]:
    if left := result.ratio(name, "no-agent", P99):
        yield f"cuts p99 by {_BURST_CUT:.0%}", f"{1 - left.median:.1%}", _outcome(1 - left.median >= _BURST_CUT)


def _outcome(met: bool) -> Outcome:
    return "met" if met else "MISSED"
