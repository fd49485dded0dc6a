"""When requests fall due."""

import itertools
import random

from benchmarks.latency.scenarios import SHAPES, Scenario


def mean_rate_per_s(scenario: Scenario, cpus: int) -> float:
    return scenario.load * cpus * 1000 / scenario.request_ms


def arrivals_s(scenario: Scenario, cpus: int, seconds: float, seed: str) -> list[float]:
    """A Poisson process whose rate follows the scenario's shape."""
    phases, chance = SHAPES[scenario.shape], random.Random(seed)
    mean_level = sum(length_s * level for length_s, level in phases) / sum(length_s for length_s, _ in phases)
    due_s, cycle, began_s = [], itertools.cycle(phases), 0.0
    while began_s < seconds:
        length_s, level = next(cycle)
        rate_per_s = mean_rate_per_s(scenario, cpus) * level / mean_level
        at_s, end_s = began_s, min(began_s + length_s, seconds)
        while rate_per_s and (at_s := at_s + chance.expovariate(rate_per_s)) < end_s:
            due_s.append(at_s)
        began_s += length_s
    return due_s
