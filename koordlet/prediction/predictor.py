"""One model for each series of samples: a service pod, the services together, or the system."""

from collections.abc import Container, Mapping
from typing import Annotated

from msgspec import Meta, Struct, field

from koordlet.api.names import CPU, MEMORY
from koordlet.model.forecast import PredictionConfig
from koordlet.prediction.daily import CPU_HEADROOM, MEMORY_HEADROOM, Daily
from koordlet.prediction.histogram import CPU_SCALE, MEMORY_SCALE, Histogram

RESOURCES = (CPU, MEMORY)
# A pod's series is named by its UID. These two have Koordinator's names.
SYSTEM = "__node-sys__"
PROD = "__node-koord-prod__"

_Seconds = Annotated[float, Meta(ge=0, le=1e12)]


class Use(Struct, frozen=True, gc=False):
    cpu_milli: float
    memory_bytes: float


class Model(Struct, gc=False):
    """Checkpoints hold this and its parts as they are, so a change to their fields needs a new format version."""

    updated_s: _Seconds  # by the wall clock, which alone outlives a boot
    history_s: _Seconds = 0  # without the gaps
    idle_s: _Seconds = 0  # without the time that no agent ran, so that a long reboot costs no history
    cpu: Histogram = field(default_factory=Histogram)
    memory: Histogram = field(default_factory=Histogram)
    daily_cpu: Daily = field(default_factory=Daily)
    daily_memory: Daily = field(default_factory=Daily)

    def add(self, use: Use, wall_s: float, config: PredictionConfig) -> None:
        elapsed_s = max(wall_s - self.updated_s, 0)  # the clock may have been set back
        self.cpu.add(CPU_SCALE, use.cpu_milli, elapsed_s / config.cpu_half_life_s)
        self.memory.add(MEMORY_SCALE, use.memory_bytes, elapsed_s / config.memory_half_life_s)
        self.daily_cpu.add(use.cpu_milli, wall_s)
        self.daily_memory.add(use.memory_bytes, wall_s)
        self.updated_s, self.history_s, self.idle_s = wall_s, self.history_s + config.training_s, 0

    def percentile(self, resource: str) -> int:
        return self.cpu.percentile(CPU_SCALE) if resource == CPU else self.memory.percentile(MEMORY_SCALE)

    def daily_peak(self, resource: str, wall_s: float) -> int | None:
        if resource == CPU:
            return self.daily_cpu.peak(wall_s, CPU_HEADROOM)
        return self.daily_memory.peak(wall_s, MEMORY_HEADROOM)


def with_margin(percentile: int, config: PredictionConfig) -> int:
    return percentile * (100 + config.margin_percent) // 100


def train(models: dict[str, Model], uses: Mapping[str, Use], wall_s: float, config: PredictionConfig) -> None:
    """Add a round of samples, and drop the models that have had none for too long."""
    for name, use in uses.items():
        if name not in models:
            models[name] = Model(wall_s)
        models[name].add(use, wall_s, config)
    for name in models.keys() - uses.keys():
        models[name].idle_s += config.training_s
        if models[name].idle_s > config.expiry_s:
            del models[name]


def forget_pods(models: dict[str, Model], but: Container[str]) -> None:
    """Drop the models of deleted pods at once. A UID is never reused, so they need not wait to expire."""
    for name in [name for name in models if name not in but and name not in (SYSTEM, PROD)]:
        del models[name]
