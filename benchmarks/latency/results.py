"""What a run measured, as it is saved, and the arithmetic over its rounds."""

import math
import statistics
from pathlib import Path

import msgspec
from msgspec import Struct

from benchmarks.latency.scenarios import Scenario
from benchmarks.latency.settings import Family, Setting
from koordlet.demo.errors import DemoError


class Trial(Struct, frozen=True):
    setting: str
    round: int
    p99_ms: float
    batch_units_per_s: float
    p50_ms: float = 0
    requests: int = 0
    batch_cores: float = 0
    service_cores: float = 0
    service_stall_percent: float = 0
    agent_millicores: float = 0
    agent_writes: int = 0
    other_cores: float = 0  # the rest of the machine, and what the hypervisor took
    overhead_s: float = 0
    repeats: int = 0  # as the hypervisor took CPU time


class Spread(Struct, frozen=True):
    median: float
    low: float
    high: float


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

    def spread(self, setting: str, figure: str) -> Spread:
        values = self.by_round(setting, figure).values()
        return Spread(statistics.median(values), min(values), max(values))

    def ratio(self, setting: str, base: str, figure: str) -> float | None:
        """The median of each round's ratio: the trials of a round share their arrivals. None without a pair."""
        ours, theirs = self.by_round(setting, figure), self.by_round(base, figure)
        ratios = [_divide(ours[each], theirs[each]) for each in ours.keys() & theirs.keys()]
        return statistics.median(ratios) if ratios else None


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
