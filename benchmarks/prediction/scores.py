"""Capacity offered, against how often and how far the next hour broke it."""

import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean

from msgspec import Struct

from benchmarks.prediction.replay import METHODS, Question
from benchmarks.prediction.trace import WHOLE_JOB
from koordlet.api.colocation import Colocation

_THRESHOLDS = {
    "cpu": Colocation().cpu_reclaim_threshold_percent,
    "memory": Colocation().memory_reclaim_threshold_percent,
}
# What a job brings to its node. The capacity offered is the node's sum of these, less its charges, and at least 0.
ROOMS: dict[str, Callable[[Question], float]] = {
    "default threshold": lambda asked: WHOLE_JOB[asked.resource] * _THRESHOLDS[asked.resource] / 100,
    "whole node": lambda asked: WHOLE_JOB[asked.resource],
    "request 2x": lambda asked: asked.first_day_peak * 2,
    "request 1.5x": lambda asked: asked.first_day_peak * 1.5,
}
_RESAMPLES = 1000


class Moment(Struct, frozen=True, gc=False):
    """One node at one step, in percent of its size."""

    node: int
    rooms: dict[str, float]
    charges: dict[str, float]
    peak: float

    def offered(self, room: str, method: str) -> float:
        return max(self.rooms[room] - self.charges[method], 0)

    def excess(self, method: str) -> float:
        """Counted even where nothing was left to offer, so that it does not depend on the room."""
        return max(self.peak - self.charges[method], 0)


class Score(Struct, frozen=True):
    charged: float
    offered: dict[str, float]  # by room
    broken_percent: float  # of the hours
    mean_excess: float  # over all hours
    worst_excess: float


def moments(questions: Sequence[Question], jobs_per_node: int) -> list[Moment]:
    """For one resource. Jobs share a node in the order of their numbers; it is as large as those that are present."""
    nodes = {job: index // jobs_per_node for index, job in enumerate(sorted({asked.job for asked in questions}))}
    together = defaultdict(list)
    for asked in questions:
        together[nodes[asked.job], asked.step].append(asked)
    found = []
    for (node, _), jobs in together.items():
        one_percent = len(jobs) * WHOLE_JOB[jobs[0].resource] / 100
        rooms = {name: sum(map(room, jobs)) / one_percent for name, room in ROOMS.items()}
        charges = {method: sum(asked.charges[method] for asked in jobs) / one_percent for method in METHODS}
        peak = max(map(sum, zip(*(asked.next_hour for asked in jobs), strict=True))) / one_percent
        found.append(Moment(node, rooms, charges | {"hindsight": peak}, peak))
    return found


def score(found: Sequence[Moment], method: str) -> Score:
    excesses = [moment.excess(method) for moment in found]
    return Score(
        fmean(moment.charges[method] for moment in found),
        {room: fmean(moment.offered(room, method) for moment in found) for room in ROOMS},
        100 * fmean(excess > 0 for excess in excesses),
        fmean(excesses),
        max(excesses),
    )


def ratio_interval(found: Sequence[Moment], figure: Callable[[Moment, str], float]) -> tuple[float, float] | None:
    """Of `daily` to `upstream`, at 95%. Whole nodes are drawn, as one node's hours are not independent."""
    totals: dict[int, list[float]] = defaultdict(lambda: [0.0, 0.0])
    for moment in found:
        totals[moment.node][0] += figure(moment, "daily")
        totals[moment.node][1] += figure(moment, "upstream")
    draw, nodes = random.Random(0).choices, list(totals.values())
    sums = [[sum(column) for column in zip(*draw(nodes, k=len(nodes)), strict=True)] for _ in range(_RESAMPLES)]
    if not all(upstream for _, upstream in sums):
        return None
    ratios = sorted(daily / upstream for daily, upstream in sums)
    return ratios[_RESAMPLES // 40], ratios[-_RESAMPLES // 40 - 1]
