"""Reads the checkpoints of Koordinator's agent, a JSON file for each series, so that a swap of images keeps them."""

import contextlib
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct, field

from koordlet.model.forecast import PredictionConfig
from koordlet.prediction.floats import floats, zeros
from koordlet.prediction.histogram import CPU_SCALE, MEMORY_SCALE, Histogram, Scale
from koordlet.prediction.predictor import Model

_MAX_FILES = 2000
_MAX_BYTES = 16 * 1024

_Natural = Annotated[int, Meta(ge=0, lt=2**32)]


class _Histogram(Struct, rename="camel"):
    reference_timestamp: Annotated[datetime, Meta(tz=True)]  # when a sample weighed 1
    bucket_weights: dict[_Natural, _Natural]  # in proportion only
    total_weight: Annotated[float, Meta(gt=0)]


class _Series(Struct, rename="pascal"):
    last_updated: Annotated[datetime, Meta(tz=True)]
    memory: _Histogram
    cpu: _Histogram = field(name="CPU")


def read_upstream(folder: Path, config: PredictionConfig) -> dict[str, Model]:
    """Return the models by file name. An unreadable file is skipped, as that agent does, but never deleted."""
    models = {}
    for path in islice(folder.glob("*"), _MAX_FILES):
        with contextlib.suppress(OSError, ValueError, ArithmeticError, IndexError, RecursionError):
            if not path.suffix and path.is_file() and path.stat().st_size <= _MAX_BYTES:
                models[path.name] = _model(msgspec.json.decode(path.read_bytes(), type=_Series), config)
    return models


def _model(series: _Series, config: PredictionConfig) -> Model:
    cpu = _histogram(series.cpu, CPU_SCALE, series.last_updated, config.cpu_half_life_s)
    memory = _histogram(series.memory, MEMORY_SCALE, series.last_updated, config.memory_half_life_s)
    # No sample weighs more than 1, so there were at least this many.
    history_s = sum(floats(memory.weights)) * config.training_s
    model = Model(series.last_updated.timestamp(), history_s, cpu=cpu, memory=memory)
    return msgspec.convert(msgspec.to_builtins(model), Model)  # nothing gets in that our own checkpoint would refuse


def _histogram(stored: _Histogram, scale: Scale, updated: datetime, half_life_s: float) -> Histogram:
    total = stored.total_weight / 2 ** ((updated - stored.reference_timestamp).total_seconds() / half_life_s)
    unit = total / sum(stored.bucket_weights.values())
    row = zeros(min(max(stored.bucket_weights) + 1, scale.buckets))
    for bucket, weight in stored.bucket_weights.items():
        floats(row)[bucket] = weight * unit
    return Histogram(row)
