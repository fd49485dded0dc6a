"""Which eviction thresholds the operator has set, and the gates that they open."""

from collections.abc import Iterable, Iterator

from koordlet.api.notices import Notice, Reason
from koordlet.api.settings import Settings
from koordlet.features.common.origins import THRESHOLDS, operator_keys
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


def requested_keys(settings: Settings) -> set[str]:
    keys = operator_keys(settings, THRESHOLDS, _MANAGERS_DEFAULTS) if settings.spec.thresholds.enable else set()
    # Whoever says how far to evict has accepted where it starts.
    return keys | {MEMORY_THRESHOLD} if "memoryEvictLowerPercent" in keys else keys


def threshold_requests(settings: Settings, gates: Iterable[str]) -> list[Request]:
    keys = requested_keys(settings)
    return [Request(gate, _KEYS[gate], (THRESHOLDS, _KEYS[gate])) for gate in gates if _KEYS.get(gate) in keys]


def missing_enable(snapshot: Snapshot) -> Iterator[Notice]:
    keys = operator_keys(snapshot.settings, THRESHOLDS, _MANAGERS_DEFAULTS)
    if "enable" not in keys and (idle := sorted(keys & {MEMORY_THRESHOLD, *_KEYS.values()})):
        switch, field = f"{THRESHOLDS}.enable", (THRESHOLDS, idle[0])
        message = f"{', '.join(idle)} has no effect without {switch}"
        yield Notice(Reason.UNSUPPORTED_SETTING, message, setting=switch, field=field, related=("enable",))
