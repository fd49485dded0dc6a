"""When requests fall due."""

import itertools
import random
from collections.abc import Sequence


def arrivals_s(phases: Sequence[tuple[float, float]], seconds: float, seed: str) -> list[float]:
    """A Poisson process whose rate follows a cycle of phases, each of which is a length and a rate."""
    chance, due_s, began_s = random.Random(seed), [], 0.0
    for length_s, rate_per_s in itertools.cycle(phases):
        if began_s >= seconds:
            break
        at_s, end_s = began_s, min(began_s + length_s, seconds)
        while rate_per_s and (at_s := at_s + chance.expovariate(rate_per_s)) < end_s:
            due_s.append(at_s)
        began_s += length_s
    return due_s
