"""Koordinator's predictor: a percentile of all samples, each of which loses half its weight in a half-life."""

import math
from bisect import bisect_left
from itertools import accumulate
from typing import Annotated

from msgspec import Meta, Struct

from koordlet.prediction.floats import FLOAT_BYTES, check_row, floats, zeros

_GROWTH = 1.05  # from one bucket's width to the next
_MAX_HALF_LIVES = 64  # after which nothing is left of a weight
_MAX_WEIGHT = 1024.0


class Scale(Struct, frozen=True):
    first_width: int
    buckets: int
    percentile: float

    def bucket(self, value: float) -> int:
        return min(int(math.log(value * (_GROWTH - 1) / self.first_width + 1, _GROWTH)), self.buckets - 1)

    def start(self, bucket: int) -> int:
        return int(self.first_width * ((_GROWTH**bucket - 1) / (_GROWTH - 1)))


CPU_SCALE = Scale(25, 158, 0.95)  # to 1024 cores
MEMORY_SCALE = Scale(5 * 2**20, 205, 0.98)  # to 2 TiB


class Histogram(Struct, gc=False):
    weights: bytearray = bytearray()  # up to the highest bucket in use
    # Giving each new sample more weight has the same effect as decaying all the old ones.
    newest_weight: Annotated[float, Meta(ge=1, le=_MAX_WEIGHT)] = 1.0

    def __post_init__(self) -> None:
        check_row(self.weights, 0, MEMORY_SCALE.buckets)

    def add(self, scale: Scale, value: float, half_lives_since_last: float) -> None:
        bucket = scale.bucket(value)
        if (missing := bucket + 1 - len(self.weights) // FLOAT_BYTES) > 0:
            self.weights = self.weights + zeros(missing)
        weights = floats(self.weights)
        self.newest_weight *= 2 ** min(half_lives_since_last, _MAX_HALF_LIVES)
        if self.newest_weight > _MAX_WEIGHT:
            for index, weight in enumerate(weights):
                weights[index] = weight / self.newest_weight
            self.newest_weight = 1.0
        weights[bucket] += self.newest_weight

    def percentile(self, scale: Scale) -> int:
        """Return the upper edge of the percentile's bucket. The last bucket has none, so use its lower edge."""
        running = list(accumulate(floats(self.weights)))
        if not running:
            return 0
        return scale.start(min(bisect_left(running, scale.percentile * running[-1]) + 1, scale.buckets - 1))
