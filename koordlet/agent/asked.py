"""Tells what an operator has asked for from the defaults that koord-manager writes into every NodeSLO."""

from koordlet.api.documents import Document
from koordlet.api.settings import Settings

THRESHOLDS, SYSTEM = "resourceUsedThresholdWithBE", "systemStrategy"
MEMORY_THRESHOLD = "memoryEvictThresholdPercent"
# A threshold of these opens one gate. That for memory use has two to choose from.
THRESHOLD_GATES = {
    "cpuEvictBESatisfactionLowerPercent": "BECPUEvict",
    "cpuAllocatableEvictThresholdPercent": "CPUAllocatableEvict",
    "cpuEvictThresholdPercent": "CPUEvict",
    "memoryAllocatableEvictThresholdPercent": "MemoryAllocatableEvict",
}
_MANAGERS_DEFAULTS: Document = {
    THRESHOLDS: {MEMORY_THRESHOLD: 70},
    # Early releases of koord-manager write these.
    SYSTEM: {"minFreeKbytesFactor": 100, "watermarkScaleFactor": 150, "memcgReapBackGround": 0},
}


def asked_keys(settings: Settings, block: str) -> set[str]:
    """The manager writes only the NodeSLO, so anywhere else even a default is somebody's choice."""
    chosen = {key for name, layer in settings.layers.items() if name != "NodeSLO" for key in layer.get(block, {})}
    defaults = _MANAGERS_DEFAULTS[block]
    return {key for key, value in settings.asked.get(block, {}).items() if key in chosen or value != defaults.get(key)}


def asked_thresholds(settings: Settings) -> set[str]:
    keys = asked_keys(settings, THRESHOLDS) if settings.spec.thresholds.enable else set()
    # Whoever says how far to evict has accepted where it starts.
    return keys | {MEMORY_THRESHOLD} if "memoryEvictLowerPercent" in keys else keys


def forgotten_switch(settings: Settings) -> list[str]:
    """The eviction thresholds that are set in a block whose `enable` nobody has written."""
    keys = asked_keys(settings, THRESHOLDS)
    return [] if "enable" in keys else sorted(keys & {MEMORY_THRESHOLD, *THRESHOLD_GATES})
