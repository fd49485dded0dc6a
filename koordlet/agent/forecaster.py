"""Feeds the peak predictor, and keeps its checkpoints."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path

from koordlet.agent.checkpoints import Checkpoints
from koordlet.api.classes import Priority
from koordlet.api.errors import InputError
from koordlet.api.names import CPU, RAW_ALLOCATABLE
from koordlet.api.notices import Notice, Reason, Subject
from koordlet.api.objects import Amounts, Node, decode_json
from koordlet.isolation import Isolation
from koordlet.model.forecast import Forecast, PredictionConfig
from koordlet.model.outcome import GaugeSample
from koordlet.model.samples import NOTHING, USAGE, SampleKeys
from koordlet.model.snapshot import Snapshot
from koordlet.prediction.estimates import Estimate, Peaks
from koordlet.prediction.predictor import RESOURCES, Model, forget_pods, train
from koordlet.prediction.samples import uses_since

_PART = "prediction"
_PREDICTORS = ("podReclaimablePredictor", "priorityReclaimablePredictor", "minPredictor")  # Koordinator's names
_BAD_FLAGS = Notice(
    Reason.INVALID_SETTING,
    "nothing is predicted: the --prediction-* half-lives must be positive, and the margin at least 0",
)


class Forecaster:
    def __init__(self, config: PredictionConfig, folder: Path, *, writable: bool) -> None:
        self.notices: tuple[Notice, ...] = ()
        self.gauges: tuple[GaugeSample, ...] = ()
        self._config, self._isolation = config, Isolation()
        self._checkpoints = Checkpoints(folder, writable=writable)
        self._models: dict[str, Model] | None = None  # None while it is off
        self._peaks: dict[str, Peaks] = {}
        self._forecast = Forecast()
        self._node_notices: tuple[Notice, ...] = ()
        self._revision = -1
        self._trained_s = self._saved_s = 0.0
        self._wall_lead_s = math.inf  # how far the wall clock is ahead of the monotonic one
        self._unsaved = self._failed = False

    def samples(self, snapshot: Snapshot) -> SampleKeys:
        return USAGE if (snapshot.offers_capacity or snapshot.reporting) and self._config.training_s > 0 else NOTHING

    def update(self, snapshot: Snapshot) -> Forecast:
        config = self._config
        if not self.samples(snapshot):
            self._models, self._peaks, self._forecast, self.gauges, self.notices = None, {}, Forecast(), (), ()
        elif min(config.cpu_half_life_s, config.memory_half_life_s) <= 0 or config.margin_percent < 0:
            self.notices = (_BAD_FLAGS,)
        else:
            with self._isolation.isolate(_PART, "nothing is predicted"):
                self._advance(snapshot)
            if failure := self._isolation.failures.get(_PART):
                self._node_notices, self._failed = (failure,), True
                self._peaks, self._forecast, self.gauges = {}, Forecast(), tuple(_gauges({}))
            elif self._failed:  # the ticks between two rounds try nothing, so the failure lasts and is not logged anew
                self._isolation.failures[_PART] = self._node_notices[0]
            self.notices = (*self._checkpoints.notices, *self._node_notices)
        return self._forecast

    def close(self) -> None:
        self._checkpoints.wait()
        if self._models is not None and self._unsaved and self._config.checkpoint_s > 0:
            self._unsaved = not self._checkpoints.save(self._models)
            self._checkpoints.wait()

    def _advance(self, snapshot: Snapshot) -> None:
        config, now_s = self._config, snapshot.now_s
        if self._models is None:
            self._trained_s = self._saved_s = now_s
            self._models, self._revision, self._unsaved = {}, -1, False  # so that a failure is not met at every tick
            self._models = self._checkpoints.load(config)
        step_s, self._wall_lead_s = snapshot.wall_s - now_s - self._wall_lead_s, snapshot.wall_s - now_s
        if step_s > config.training_s:  # the clock was set forward, which does not age the samples
            for model in self._models.values():
                model.updated_s += step_s
        if round_due := now_s - self._trained_s >= config.training_s - snapshot.intervals.collect_s / 2:
            self._trained_s, self._peaks, self._unsaved = now_s, {}, True
            train(self._models, uses_since(snapshot, now_s - config.training_s), snapshot.wall_s, config)
        if round_due or (self._revision != snapshot.revision and not self._failed):
            self._revision = snapshot.revision
            if snapshot.complete:
                forget_pods(self._models, but={pod.pod.metadata.uid for pod in snapshot.pods})
            self._estimate(self._models, snapshot)
        if self._unsaved and 0 < config.checkpoint_s <= now_s - self._saved_s:
            self._saved_s = now_s
            self._unsaved = not self._checkpoints.save(self._models)

    def _estimate(self, models: Mapping[str, Model], snapshot: Snapshot) -> None:
        if not self._peaks or self._peaks[CPU].method != snapshot.settings.own.capacity_predictor:
            self._peaks = {resource: Peaks(models, resource, self._config, snapshot) for resource in RESOURCES}
        allocatable, self._node_notices = _allocatable(snapshot.node)
        estimates = {
            resource: found
            for resource, peaks in self._peaks.items()
            if (found := peaks.estimates(snapshot, allocatable.get(resource, 0)))
        }
        self._forecast = Forecast(
            {resource: both.reclaimable for resource, (*_, both) in estimates.items()},
            {resource: both.peak for resource, (*_, both) in estimates.items()},
            {resource: peaks.proven for resource, peaks in self._peaks.items()},
        )
        self.gauges, self._failed = tuple(_gauges(estimates)), False


def _allocatable(node: Node) -> tuple[Mapping[str, int], tuple[Notice, ...]]:
    raw = node.metadata.annotations.get(RAW_ALLOCATABLE, "{}")
    try:
        return node.status.allocatable | decode_json(raw.encode(errors="replace"), Amounts), ()
    except InputError as error:
        message = f"annotation {RAW_ALLOCATABLE} is ignored: {error}"
        return node.status.allocatable, (Notice(Reason.INVALID_SETTING, message, Subject.of("Node", node.metadata)),)


def _gauges(estimates: Mapping[str, tuple[Estimate, ...]]) -> Iterator[GaugeSample]:
    prod = {"priority": Priority.PROD.value}
    meaning = "1 while there is no prediction, else 0"
    yield GaugeSample("node_resource_priority_reclaimable_status", meaning, int(not estimates), prod, external=True)
    for resource in RESOURCES:
        unit, per_unit = ("core", 1000) if resource == CPU else ("byte", 1)
        labels, found = {"resource": resource, "unit": unit}, estimates.get(resource, ())
        meaning = "What prod pods reserve beyond their predicted peak"
        value = found[-1].reclaimable / per_unit if found else 0
        yield GaugeSample("node_priority_resource_reclaimable", meaning, value, prod | labels, external=True)
        for predictor, estimate in zip(_PREDICTORS, found, strict=False):
            named = {"predictor": predictor} | labels
            yield GaugeSample("node_predicted_resource_reclaimable", meaning, estimate.reclaimable / per_unit, named)
            peak = estimate.peak / per_unit
            yield GaugeSample("node_predicted_resource_peak", "Prod pods' predicted peak", peak, named)
