"""What a run measured, as it is saved, and the arithmetic over its rounds."""

import math
import statistics
from collections.abc import Iterable
from pathlib import Path

import msgspec
from msgspec import Struct

from benchmarks.latency.scenarios import Scenario
from benchmarks.latency.settings import Family, Setting
from koordlet.demo.errors import DemoError

P99, BATCH = "p99_ms", "batch_units_per_s"
_MISS_CHANCE = 0.1


class Trial(Struct, frozen=True):
    setting: str
    round: int
    p99_ms: float
    batch_units_per_s: float
    p50_ms: float = 0
    p90_ms: float = 0
    own_p50_ms: float = 0  # by the server's histogram, if it has one
    own_p90_ms: float = 0
    requests: int = 0
    batch_cores: float = 0
    service_cores: float = 0
    client_cores: float = 0
    idle_cores: float = 0
    stolen_cores: float = 0  # by the hypervisor
    service_stall_percent: float = 0
    agent_millicores: float = 0
    agent_writes: int = 0
    cut_percent: float = 0  # of the time, by the guard


class Interval(Struct, frozen=True):
    """A median, and where the true one lies with a confidence of 90% or more. Under five rounds it is their range."""

    median: float
    low: float
    high: float

    @classmethod
    def of(cls, values: Iterable[float]) -> "Interval":
        """By the sign test, which assumes nothing of the distribution: a noisy round must not be dropped."""
        ordered, left_out = sorted(values), 0
        count = len(ordered)
        while 2 * sum(math.comb(count, below) for below in range(left_out + 2)) <= _MISS_CHANCE * 2**count:
            left_out += 1
        return cls(statistics.median(ordered), ordered[left_out], ordered[-1 - left_out])

    def __format__(self, style: str) -> str:
        return f"{self.median:{style}} ({self.low:{style}}-{self.high:{style}})"


class Result(Struct):
    """One scenario. Its trials are in the order in which they ran."""

    scenario: Scenario
    settings: list[Setting]
    trials: list[Trial]
    machine: str = ""
    seconds: float = 0
    seed: int = 0
    warnings: list[str] = []

    def names(self, *families: Family) -> list[str]:
        """The settings that have a trial: those of these families, or all."""
        ran = {trial.setting for trial in self.trials}
        return [each.name for each in self.settings if each.name in ran and (not families or each.family in families)]

    def by_round(self, setting: str, figure: str) -> dict[int, float]:
        return {trial.round: getattr(trial, figure) for trial in self.trials if trial.setting == setting}

    def interval(self, setting: str, figure: str) -> Interval:
        return Interval.of(self.by_round(setting, figure).values())

    def ratio(self, setting: str, base: str, figure: str) -> Interval | None:
        """Of each round's ratio, as the trials of a round share their arrivals. None without a pair."""
        ours, theirs = self.by_round(setting, figure), self.by_round(base, figure)
        ratios = [_divide(ours[each], theirs[each]) for each in ours.keys() & theirs.keys()]
        return Interval.of(ratios) if ratios else None


class Results(Struct):
    results: list[Result]

    def save(self, path: Path) -> None:
        path.write_bytes(msgspec.json.format(msgspec.json.encode(self), indent=1) + b"\n")


def load(path: Path) -> list[Result]:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Results).results
    except msgspec.DecodeError as error:
        raise DemoError(f"{path} is not a results file: {error}") from error


def _divide(value: float, base: float) -> float:
    return value / base if base else math.inf if value else 1
