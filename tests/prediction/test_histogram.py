"""The values of Koordinator's predictor."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from koordlet.model.forecast import PredictionConfig
from koordlet.prediction.histogram import CPU_SCALE, MEMORY_SCALE, Histogram
from koordlet.prediction.predictor import SYSTEM, Model, Use, forget_pods, train, with_margin
from tests.support.builders import GI

CONFIG = PredictionConfig()
HOUR_S = 3600


def fed(*samples):
    """Each is (hours, millicores)."""
    model = Model(samples[0][0] * HOUR_S)
    for hours, millicores in samples:
        model.add(Use(millicores, GI), hours * HOUR_S, CONFIG)
    return model


def test_a_steady_core_and_gibibyte():
    model = fed((0, 1000), (1, 1000))
    cpu, memory = model.percentile("cpu"), model.percentile("memory")

    assert (CPU_SCALE.bucket(1000), cpu, with_margin(cpu, CONFIG)) == (22, 1035, 1138)
    assert (MEMORY_SCALE.bucket(GI), memory, with_margin(memory, CONFIG)) == (49, 1097586419, 1207345060)


@pytest.mark.parametrize(("high", "expected"), [(4, 25), (5, 25), (6, 1035)])
def test_the_highest_5_percent_are_left_out(high, expected):
    assert fed(*[(0, 0)] * (100 - high), *[(0, 1000)] * high).percentile("cpu") == expected


@pytest.mark.parametrize(
    ("hours", "expected"),
    [
        pytest.param(4 * 12, 1035, id="after 4 half-lives it is 1 in 17"),
        pytest.param(5 * 12, 25, id="after 5 it is 1 in 33"),
        pytest.param(10**7, 25, id="a clock that leaps ahead"),
    ],
)
def test_an_old_sample_fades(hours, expected):
    assert fed((0, 1000), (hours, 0)).percentile("cpu") == expected


def test_samples_count_after_the_clock_is_set_back():
    assert fed((10**6, 0), (0, 1000)).percentile("cpu") == 1035


def test_the_ends():
    assert Histogram().percentile(CPU_SCALE) == 0
    assert fed((0, 1e12)).percentile("cpu") == pytest.approx(500 * (1.05**157 - 1), abs=1)


@given(st.lists(st.tuples(st.floats(0, 40), st.floats(0, 10**6)), min_size=1, max_size=60))
def test_it_is_the_weighted_percentile_rounded_up_to_a_bucket(steps):
    samples = [(sum(gap for gap, _ in steps[: n + 1]), value) for n, (_, value) in enumerate(steps)]

    def share_below(edge):
        weights = [(2 ** ((hours - samples[-1][0]) / 12), value) for hours, value in samples]
        return sum(weight for weight, value in weights if value < edge) / sum(weight for weight, _ in weights)

    found = fed(*samples).percentile("cpu")

    assert share_below(found + 1) >= 0.9499
    assert share_below((found + 500) / 1.05 - 501) <= 0.9501


def test_a_series_without_samples_goes_after_30_minutes_of_training_however_long_the_agent_was_away():
    models = {"idle": Model(0)}

    for minute in range(30):
        train(models, {"busy": Use(1, 1)}, 10**6 + minute * 60, CONFIG)
    assert models.keys() == {"idle", "busy"}
    train(models, {}, 10**6 + 1800, CONFIG)
    assert models.keys() == {"busy"}


def test_departed_pods_are_forgotten_at_once():
    models = {name: Model(0) for name in ("here", "gone", SYSTEM)}

    forget_pods(models, but={"here"})

    assert models.keys() == {"here", SYSTEM}
