"""How suppression's number of CPUs follows a budget that moves."""

from itertools import groupby

import pytest

from koordlet.features.cpuset.cpu_count import Demand, steady_count


def follow(budgets):
    """Return each count with the seconds that it lasts, for one budget a second. A large rise is 10 CPUs."""
    demand, held, counts = Demand(), budgets[0], []
    for now_s, wanted in enumerate(budgets):
        held, demand = steady_count(demand, wanted, held, 10, now_s)
        counts.append(held)
    return [(count, len(list(seconds))) for count, seconds in groupby(counts)]


@pytest.mark.parametrize(
    ("budgets", "counts"),
    [
        pytest.param([50, 49, 30], [(50, 1), (49, 1), (30, 1)], id="cuts are immediate"),
        pytest.param([50, 47] * 100, [(50, 1), (47, 199)], id="a wobble is followed down once"),
        pytest.param([47] + [50, 52] * 40, [(47, 60), (50, 21)], id="a small rise waits a minute, and is the least"),
        pytest.param([50, 10, 50, 50], [(50, 1), (10, 1), (50, 2)], id="after one spike the CPUs come back at once"),
        pytest.param([10, 50] * 100, [(10, 1), (50, 1), (10, 198)], id="a load that swings is followed once"),
        pytest.param([10, 50, 10] + [50] * 70, [(10, 1), (50, 1), (10, 60), (50, 11)], id="...until it has settled"),
    ],
)
def test_the_count(budgets, counts):
    assert follow(budgets) == counts
