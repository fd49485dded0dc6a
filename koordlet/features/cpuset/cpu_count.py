"""When suppression gives CPUs back. A new set may be a write for each batch container, so it rises seldom."""

import math

from msgspec import Struct

HOLD_S = 60


class Demand(Struct, frozen=True):
    """What the budget has lately asked for."""

    counts: tuple[tuple[float, int], ...] = ()  # each with its time
    rose_s: float = -math.inf  # when a large rise was last allowed
    swung_s: float = -math.inf  # when one last proved short-lived


def steady_count(demand: Demand, wanted: int, held: int, large: int, now_s: float) -> tuple[int, Demand]:
    """Return how many CPUs the tier may have, when it holds `held` and the budget allows `wanted`.

    A cut is made at once. A rise goes to the least that the budget has allowed for `HOLD_S`. One of `large` CPUs or
    more does not wait, unless the load swings.
    """
    counts = [each for each in demand.counts if now_s - each[0] < HOLD_S]
    rose_s, swung_s = demand.rose_s, demand.swung_s
    taken_back = wanted < held and now_s - rose_s < HOLD_S
    fell_again = now_s - swung_s < HOLD_S and bool(counts) and counts[-1][1] >= held + large > wanted
    if taken_back or fell_again:
        swung_s = now_s
    if wanted >= held + large and now_s - swung_s >= HOLD_S:
        counts, rose_s = [], now_s
    counts.append((now_s, wanted))
    least = min(count for _, count in counts)
    return min(wanted, max(held, least)), Demand(tuple(counts), rose_s, swung_s)
