"""Estimates the services' peak usage, and how much of their requests can be reclaimed."""

from collections.abc import Mapping

from msgspec import Struct

from koordlet.model.forecast import PredictionConfig
from koordlet.model.snapshot import PodView, Snapshot
from koordlet.prediction.predictor import PROD, SYSTEM, Model, with_margin


class Estimate(Struct, frozen=True):
    peak: int
    reclaimable: int


class Peaks:
    """The peaks of one resource, by the node's capacityPredictor. Models are slow to read, so this caches a round."""

    def __init__(self, models: Mapping[str, Model], resource: str, config: PredictionConfig, at: Snapshot) -> None:
        self._resource, self._config = resource, config
        self.method = at.settings.own.capacity_predictor
        percentiles = {name: model.percentile(resource) for name, model in models.items()}
        self._peaks = {name: with_margin(percentile, config) for name, percentile in percentiles.items()}
        # These series have enough history for their peak to replace the batch formula's mean.
        self.proven: dict[str, int] = {}
        for name, model in models.items():
            if self.method == "histogram" and model.history_s >= config.cold_start_s:
                self.proven[name] = self._peaks[name]
            elif self.method == "daily" and (peak := model.daily_peak(resource, at.wall_s)) is not None:
                self.proven[name] = self._peaks[name] = peak
        self._class_peak: int | None = None
        if self.method == "daily" and self.proven.keys() >= {SYSTEM, PROD}:
            self._class_peak = self.proven[SYSTEM] + self.proven[PROD]
        elif percentiles.keys() >= {SYSTEM, PROD}:
            self._class_peak = with_margin(percentiles[SYSTEM] + percentiles[PROD], config)

    def estimates(self, snapshot: Snapshot, allocatable: int) -> tuple[Estimate, Estimate, Estimate] | None:
        """Return the estimates by pod, by class, and the safer of both, or None until the node has a sample."""
        if self._class_peak is None:
            return None
        peaks = spare = unpredicted = requested = 0
        for pod in snapshot.pods:
            if not pod.account.service or not pod.cgroup:
                continue
            request = pod.account.total.requests.get(self._resource, 0)
            peak, terminating = self._peaks.get(pod.pod.metadata.uid), pod.pod.metadata.deletion_timestamp is not None
            if peak is not None and not terminating:
                requested += request
            if peak is None or self._is_cold(pod, snapshot.wall_s):
                unpredicted += request
            elif not terminating:
                peaks, spare = peaks + peak, spare + max(request - peak, 0)
        by_pod = Estimate(peaks + unpredicted, max(min(allocatable - peaks, spare), 0))
        by_class = Estimate(self._class_peak, max(min(allocatable, requested) - self._class_peak, 0))
        both = Estimate(max(by_pod.peak, by_class.peak), min(by_pod.reclaimable, by_class.reclaimable))
        return by_pod, by_class, both

    def _is_cold(self, pod: PodView, wall_s: float) -> bool:
        created = pod.pod.metadata.creation_timestamp
        return created is not None and wall_s - created.timestamp() <= self._config.cold_start_s
