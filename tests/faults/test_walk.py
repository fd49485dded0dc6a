from collections import Counter

import pytest

from tests.faults.walk import take_walk


@pytest.mark.parametrize("seed", range(8))
def test_the_promises_hold_at_every_step(seed):
    take_walk(seed, tally := Counter())

    assert tally["rehearsed restores"] > 10
