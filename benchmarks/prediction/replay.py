"""Feeds each job to the agent's own model, and notes what each method would have charged it."""

from collections.abc import Iterator

from msgspec import Struct

from benchmarks.prediction.trace import STEP_S, STEPS_A_DAY, Stretch
from koordlet.model.forecast import PredictionConfig
from koordlet.prediction.predictor import RESOURCES, Model, with_margin

HOUR_STEPS = 12
_EVERY_STEPS = 5  # 25 minutes, so that questions fall on every part of the hour
_CONFIG = PredictionConfig(training_s=STEP_S)

METHODS = ("usage", "upstream", "histogram", "daily", "hindsight")


class Question(Struct, frozen=True, gc=False):
    """How much will one job use of one resource at most, in the hour after this step?"""

    job: int
    step: int
    resource: str
    charges: dict[str, float]  # by method
    first_day_peak: float
    next_hour: list[float]


def replay(stretch: Stretch) -> Iterator[Question]:
    """The first day is for training only. A model has seen no step after the one at which it is asked."""
    model = Model(stretch.first_step * STEP_S)
    values = {"cpu": [use.cpu_milli for use in stretch.uses], "memory": [use.memory_bytes for use in stretch.uses]}
    first_day_peaks = {resource: max(values[resource][:STEPS_A_DAY]) for resource in RESOURCES}
    for index, use in enumerate(stretch.uses[:-HOUR_STEPS]):
        step = stretch.first_step + index
        model.add(use, step * STEP_S, _CONFIG)
        for resource in RESOURCES if index >= STEPS_A_DAY and step % _EVERY_STEPS == 0 else ():
            used, next_hour = values[resource][index], values[resource][index + 1 : index + 1 + HOUR_STEPS]
            upstream = with_margin(model.percentile(resource), _CONFIG)
            charges = {
                "usage": used,  # a step is the mean of five minutes, as the batch formula's window is
                "upstream": upstream,
                "histogram": max(upstream, used),  # the batch formula never charges less than the usage
                "daily": max(model.daily_peak(resource, step * STEP_S) or 0, used),
                "hindsight": max(next_hour),
            }
            yield Question(stretch.job, step, resource, charges, first_day_peaks[resource], next_hour)
