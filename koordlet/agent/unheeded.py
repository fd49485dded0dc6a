"""Names the settings that are turned on, and that nothing acts on."""

from collections.abc import Iterator

from koordlet.agent.features import IMPLEMENTED
from koordlet.api import names
from koordlet.api.classes import Qos
from koordlet.api.notices import Notice
from koordlet.api.placement import UNPLACED
from koordlet.model.snapshot import Snapshot
from koordlet.policies import cpu_eviction, memory_eviction

_EVICTION_GATES = (*cpu_eviction.GATES, *memory_eviction.GATES)
_THRESHOLD_GATES = {
    "cpuEvictBESatisfactionLowerPercent": "BECPUEvict",
    "cpuAllocatableEvictThresholdPercent": "CPUAllocatableEvict",
    "cpuEvictThresholdPercent": "CPUEvict",
    "memoryAllocatableEvictThresholdPercent": "MemoryAllocatableEvict",
}


def unheeded_settings(snapshot: Snapshot, running: frozenset[str]) -> Iterator[Notice]:
    spec, colocation = snapshot.settings.spec, snapshot.settings.colocation
    classes = [*map(snapshot.settings.of_class, Qos), spec.qos.cgroup_root]
    system = snapshot.settings.asked.get("systemStrategy", {}).keys() - {"totalNetworkBandwidth"}
    thresholds = snapshot.settings.asked.get("resourceUsedThresholdWithBE", {}) if spec.thresholds.enable else {}
    annotations = [pod.annotations for pod in snapshot.pods]
    placements = [each.placement for each in annotations if each.placement is not UNPLACED]
    cpu_qos = any(c.cpu.enable for c in classes) or any(each.cpu_qos for each in placements)
    for setting, gate, asked in (
        ("cpuBurstStrategy", "CPUBurst", spec.cpu_burst.policy != "none" or any(a.cpu_burst for a in annotations)),
        (
            "memoryQOS",
            "CgroupReconcile",
            any(c.memory.enable for c in classes) or any(a.memory_qos for a in annotations),
        ),
        ("resctrlQOS", "RdtResctrl", any(c.resctrl.enable for c in classes)),
        ("colocation-config", "BatchCapacity", colocation.enable),
        ("pressureGuard", "PressureGuard", snapshot.settings.own.pressure_guard.enable),
        *((key, gate, key in thresholds) for key, gate in _THRESHOLD_GATES.items()),
        (
            "memoryEvictThresholdPercent",
            "BEMemoryEvict",
            "memoryEvictThresholdPercent" in thresholds and "MemoryEvict" not in running,
        ),
        (
            "resourceUsedThresholdWithBE",
            "BECPUSuppress",
            spec.thresholds.enable and running.isdisjoint(_EVICTION_GATES),
        ),
        ("cpuQOS", "CoreSched" if spec.qos.policies.cpu_policy == "coreSched" else "GroupIdentity", cpu_qos),
        ("blkioQOS", "BlkIOReconcile", any(c.blkio.enable for c in classes) or any(p.blocks for p in placements)),
        (names.RESOURCE_STATUS, "CPUSetAllocator", any(each.cpus or each.numa_nodes for each in placements)),
        (names.POD_RESCTRL, "Resctrl", any(each.resctrl for each in placements)),
        (names.OOM_SCORE, "OOMScoreAdj", any(each.oom_scores or each.oom_score is not None for each in placements)),
        ("networkQOS", "TCNetworkQoS", any(c.network.enable for c in classes)),
        ("systemStrategy", "SystemConfig", bool(system)),
    ):
        if asked and gate not in running:
            cause = "is closed, or its interval is not positive" if gate in IMPLEMENTED else "is not implemented"
            message = f"{setting} is set, but has no effect: gate {gate} {cause}"
            yield Notice("UnsupportedSetting", message, setting=setting, about=gate if gate in IMPLEMENTED else "")
