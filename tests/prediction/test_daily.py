"""With no headroom, unless a test says so. Times are in hours, and samples come every five minutes."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from koordlet.prediction.daily import CPU_HEADROOM, MEMORY_HEADROOM, Daily, Headroom

BARE, MISSES = Headroom(1, 0), Headroom(0, 1)


def fed(use, until, since=0, daily=None):
    daily = daily or Daily()
    for step in range(round(since * 12), round(until * 12) + 1):
        daily.add(use(step / 12), step * 300)
    return daily


def peak(use, at, headroom=BARE):
    return fed(use, at).peak(at * 3600, headroom)


def steady(_hours):
    return 1000


def office(hours):
    return 3000 if 9 <= hours % 24 < 17 else 1000


def test_a_steady_pod_gets_a_fixed_headroom():
    assert (peak(steady, 24, CPU_HEADROOM), peak(steady, 24, MEMORY_HEADROOM)) == (1070, 1030)


def test_it_says_nothing_on_the_first_day():
    assert peak(steady, 23.9) is None


@pytest.mark.parametrize(
    ("hour", "expected"),
    [
        pytest.param(3, 1000, id="the night is cheap"),
        pytest.param(7.9, 1000, id="until an hour before"),
        pytest.param(8, 3000, id="the morning is foreseen"),
        pytest.param(16.9, 3000, id="the evening is not taken on trust"),
        pytest.param(17.5, 2400, id="but believed once it has come"),
        pytest.param(18.5, 1000, id="and wholly after an hour"),
    ],
)
def test_office_hours(hour, expected):
    assert peak(office, 48 + hour) == pytest.approx(expected, abs=1)


def test_the_usual_rise_comes_on_top_of_a_new_level():
    assert peak(lambda hours: office(hours) + 5000 * (hours > 50), 56) == 6000 + 0.7 * 2000


def test_a_habit_that_has_stopped_fades_by_30_percent_a_day():
    assert peak(lambda hours: office(hours) if hours < 24 else 1000, 80) == pytest.approx(1000 + 2000 * 0.7**2, abs=1)


def test_a_surprise_widens_the_headroom():
    """Six of the day's 144 forecasts were 1200 too low, and the root of their mean square is 245."""
    assert peak(lambda hours: 2200 if hours == 12 else 1000, 24, MISSES) == pytest.approx(245, abs=1)


@pytest.mark.parametrize("back_at", [33, 24 * 400, 5], ids=["a reboot", "a leap ahead", "a clock set back"])
def test_after_a_gap_it_waits_for_half_an_hour_of_samples(back_at):
    daily = fed(steady, 30)
    assert daily.peak(back_at * 3600, BARE) is None

    assert fed(steady, back_at + 0.4, back_at, daily).peak((back_at + 0.4) * 3600, BARE) is None
    assert fed(steady, back_at + 0.5, back_at + 0.5, daily).peak((back_at + 0.5) * 3600, BARE) == 1000


def test_a_restart_of_a_quarter_of_an_hour_is_no_gap():
    daily = fed(steady, 30)

    assert daily.peak(30.25 * 3600, BARE) == fed(steady, 30.4, 30.4, daily).peak(30.4 * 3600, BARE) == 1000


@given(st.lists(st.tuples(st.integers(-5000, 10**5), st.floats(0, 2**45)), max_size=40))
def test_whatever_the_clock_does_a_checkpoint_can_hold_it(steps):
    daily, wall_s = Daily(), 1.8e9
    for gap_s, value in steps:
        wall_s += gap_s
        daily.add(value, wall_s)

    assert msgspec.json.decode(msgspec.json.encode(daily), type=Daily) == daily
