"""Feeds the peak predictor, and keeps its checkpoints."""

from pathlib import Path

from koordlet.api.notices import Notice
from koordlet.model.forecast import Forecast, PredictionConfig
from koordlet.model.snapshot import Snapshot
from koordlet.model.usage import Sample
from koordlet.model.wishes import Figure


class Forecaster:
    def __init__(self, config: PredictionConfig, folder: Path, *, writable: bool) -> None:
        self.notices: tuple[Notice, ...] = ()
        self.figures: tuple[Figure, ...] = ()

    def needs(self, snapshot: Snapshot) -> Sample:
        return Sample.NOTHING

    def update(self, snapshot: Snapshot) -> Forecast:
        return Forecast()

    def close(self) -> None:
        pass
