"""The peak predictor's configuration and results."""

from collections.abc import Mapping

from msgspec import Struct


class PredictionConfig(Struct, frozen=True):
    cold_start_s: float = 24 * 3600
    margin_percent: int = 10
    cpu_half_life_s: float = 12 * 3600
    memory_half_life_s: float = 24 * 3600
    training_s: float = 60
    expiry_s: float = 1800
    checkpoint_s: float = 600


class Forecast(Struct, frozen=True):
    """Predictions by `cpu` in millicores and `memory` in bytes. They are empty until the first is made."""

    prod_reclaimable: Mapping[str, int] = {}
    prod_peak: Mapping[str, int] = {}
    # By resource and then UID: the services that the node's capacityPredictor has seen for long enough.
    pod_peaks: Mapping[str, Mapping[str, int]] = {}
