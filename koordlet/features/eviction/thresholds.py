"""Which eviction thresholds the operator has set, and the gates that they open."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from koordlet.api.colocation import MAX_WINDOW_S
from koordlet.api.documents import Document
from koordlet.api.nodeslo import Thresholds
from koordlet.api.notices import Notice
from koordlet.api.settings import Settings
from koordlet.features.common.origins import THRESHOLDS, ineffective, operator_keys, values_of
from koordlet.features.eviction.candidates import GUARD
from koordlet.model.feature import Request
from koordlet.model.snapshot import Snapshot

CPU_GATES = ("BECPUEvict", "CPUAllocatableEvict", "CPUEvict")
MEMORY_GATES = ("BEMemoryEvict", "MemoryAllocatableEvict", "MemoryEvict")
EVERY_GATE = (*MEMORY_GATES, *CPU_GATES, GUARD)
MEMORY_THRESHOLD = "memoryEvictThresholdPercent"  # it has two gates to choose from
_MANAGERS_DEFAULTS = {MEMORY_THRESHOLD: 70}
_KEYS = {
    "BECPUEvict": "cpuEvictBESatisfactionLowerPercent",
    "CPUAllocatableEvict": "cpuAllocatableEvictThresholdPercent",
    "CPUEvict": "cpuEvictThresholdPercent",
    "MemoryAllocatableEvict": "memoryAllocatableEvictThresholdPercent",
}
# One of these without its threshold opens the gate too, so that the mode says what it lacks.
_OTHER_BOUNDS = {
    "BECPUEvict": "cpuEvictBESatisfactionUpperPercent",
    "CPUAllocatableEvict": "cpuAllocatableEvictLowerPercent",
    "CPUEvict": "cpuEvictLowerPercent",
    "MemoryAllocatableEvict": "memoryAllocatableEvictLowerPercent",
}
_PRIORITY = "evictEnabledPriorityThreshold"
_WINDOW = "cpuEvictTimeWindowSeconds"
_SATISFACTION = (_KEYS["BECPUEvict"],)
# The keys that only tune a mode, with the thresholds of which one must be set.
_TUNING = {
    "cpuEvictBEUsageThresholdPercent": _SATISFACTION,
    "cpuEvictPolicy": _SATISFACTION,
    _WINDOW: (*_SATISFACTION, _KEYS["CPUEvict"]),
    "allocatableEvictPriorityThreshold": (_KEYS["CPUAllocatableEvict"], _KEYS["MemoryAllocatableEvict"]),
}


def requested_keys(settings: Settings) -> set[str]:
    keys = operator_keys(settings, THRESHOLDS, _MANAGERS_DEFAULTS) if settings.spec.thresholds.enable else set()
    # Whoever says how far to evict has accepted where it starts.
    return keys | {MEMORY_THRESHOLD} if "memoryEvictLowerPercent" in keys else keys


def threshold_requests(settings: Settings, gates: Iterable[str]) -> list[Request]:
    keys = requested_keys(settings)
    bounds = {gate: key for table in (_OTHER_BOUNDS, _KEYS) for gate, key in table.items() if key in keys}
    return [Request(gate, bounds[gate], (THRESHOLDS, bounds[gate])) for gate in gates if gate in bounds]


def unused_priority(snapshot: Snapshot) -> Iterator[Notice]:
    keys, needed = requested_keys(snapshot.settings), (MEMORY_THRESHOLD, _KEYS["CPUEvict"])
    if _PRIORITY in keys and keys.isdisjoint(needed) and "MemoryEvict" not in snapshot.gates:
        message = f"{_PRIORITY} has no effect without {' or '.join(needed)}"
        yield replace(ineffective(message, (THRESHOLDS, _PRIORITY)), setting=_PRIORITY)


def lint(layer: Document, settings: Settings) -> Iterator[Notice]:
    written, defaults = layer.get(THRESHOLDS, {}) if settings.spec.thresholds.enable else {}, values_of(Thresholds())
    for key, needed in _TUNING.items():
        if written.get(key, defaults[key]) != defaults[key] and settings.asked[THRESHOLDS].keys().isdisjoint(needed):
            yield ineffective(f"has no effect without {' or '.join(needed)}", (THRESHOLDS, key), *needed)
    if written.get(_WINDOW, 0) > MAX_WINDOW_S:
        yield ineffective(f"acts as {MAX_WINDOW_S}, as samples are kept in memory", (THRESHOLDS, _WINDOW))
