"""The table of features, and the gates."""

from collections.abc import Callable, Iterable, Iterator
from difflib import get_close_matches
from typing import Any

from msgspec import Struct

from koordlet.api.classes import Qos
from koordlet.api.errors import InputError, quoted
from koordlet.api.notices import Notice
from koordlet.model.snapshot import Intervals, Snapshot
from koordlet.model.usage import Sample
from koordlet.model.wishes import Outcome
from koordlet.policies import (
    batch_capacity,
    batch_resource,
    cpu_burst,
    cpu_eviction,
    cpu_guard,
    cpu_suppress,
    memory_eviction,
    memory_guard,
    memory_qos,
    resctrl,
)


class Feature(Struct, frozen=True):
    name: str  # its gate, unless `gates` names them. Journals keep it.
    interval_s: Callable[[Intervals], float]
    decide: Callable[[Snapshot, Any], Outcome]
    # A policy that needs no samples depends on the objects alone, and runs only when those change.
    needs: Callable[[Snapshot], Sample] = lambda _: Sample.NOTHING
    gates: tuple[str, ...] = ()  # it runs if one of them is open
    protective: bool = False  # a pod's pause does not stop it

    @property
    def every_gate(self) -> frozenset[str]:
        return frozenset(self.gates or (self.name,))


FEATURES = (
    Feature("BatchResource", lambda every: every.hooks_s, batch_resource.decide),
    Feature("CPUBurst", lambda every: every.reconcile_s, cpu_burst.decide, cpu_burst.needs),
    Feature("CgroupReconcile", lambda every: every.reconcile_s, memory_qos.decide),
    Feature("RdtResctrl", lambda every: every.reconcile_s, resctrl.decide),
    Feature("BatchCapacity", lambda every: every.capacity_s, batch_capacity.decide, batch_capacity.needs),
    Feature("BECPUSuppress", lambda every: every.suppress_s, cpu_suppress.decide, cpu_suppress.needs, protective=True),
    Feature(
        "CPUEviction", lambda every: every.cpu_evict_s, cpu_eviction.decide, cpu_eviction.needs, cpu_eviction.GATES
    ),
    Feature(
        "MemoryEviction",
        lambda every: every.memory_evict_s,
        memory_eviction.decide,
        memory_eviction.needs,
        memory_eviction.GATES,
        protective=True,
    ),
    Feature("PressureGuard", lambda every: every.collect_s, cpu_guard.decide, cpu_guard.needs, protective=True),
    Feature(
        "MemoryGuard",
        lambda every: every.collect_s,
        memory_guard.decide,
        memory_guard.needs,
        (memory_guard.GATE,),
        protective=True,
    ),
    Feature("PSICollector", lambda every: every.pressure_s, lambda *_: Outcome(), lambda _: Sample.PRESSURE),
)

# Beta gates are open by default, and alpha gates closed.
BETA_GATES = (
    *("BatchCapacity", "BatchResource", "BECPUSuppress", "CPUBurst", "CPUSetAllocator", "GroupIdentity"),
    *("NodeTopologyReport", "PressureGuard", "RdtResctrl"),
)
ALPHA_GATES = (
    *("Accelerators", "AuditEvents", "AuditEventsHTTPHandler", "BECPUEvict", "BECPUManager", "BEMemoryEvict"),
    *("BlkIOReconcile", "CgroupReconcile", "ColdPageCollector", "CoreSched", "CPICollector", "CPUAllocatableEvict"),
    *("CPUEvict", "CPUNormalization", "GPUEnvInject", "HamiCoreVGPUMonitor", "HugePageReport", "Libpfm4"),
    *("MemoryAllocatableEvict", "MemoryEvict", "NodeMetricPromMetrics", "OOMScoreAdj", "PerCPUMetric"),
    *("PodResourcesProxy", "PSICollector", "RDMADeviceInject", "RDMADevices", "Resctrl", "ResctrlCollector"),
    *("SystemConfig", "TCNetworkQoS", "TerwayQoS"),
)
_STAGES = {"AllAlpha": ALPHA_GATES, "AllBeta": BETA_GATES}
_IMPLEMENTED = frozenset(gate for feature in FEATURES for gate in feature.every_gate)
_EVICTION_GATES = (*cpu_eviction.GATES, *memory_eviction.GATES)
_THRESHOLD_GATES = {
    "cpuEvictBESatisfactionLowerPercent": "BECPUEvict",
    "cpuAllocatableEvictThresholdPercent": "CPUAllocatableEvict",
    "cpuEvictThresholdPercent": "CPUEvict",
    "memoryAllocatableEvictThresholdPercent": "MemoryAllocatableEvict",
}


class Gates(Struct, frozen=True):
    open: frozenset[str] = frozenset(BETA_GATES)
    notices: tuple[Notice, ...] = ()


def resolve_gates(switches: Iterable[tuple[str, bool]]) -> Gates:
    """AllAlpha and AllBeta set every gate of their stage that is not named itself."""
    named = dict(switches)
    known = {gate.lower(): gate for gate in (*_STAGES, *BETA_GATES, *ALPHA_GATES)}
    for name in named.keys() - known.values():
        near = "".join(f"; did you mean {known[gate]}?" for gate in get_close_matches(name.lower(), known, 1, 0.75))
        raise InputError(f"unknown feature gate {quoted(name)}{near}")
    asked = {gate: named[stage] for stage, gates in _STAGES.items() if stage in named for gate in gates}
    asked |= {gate: value for gate, value in named.items() if gate not in _STAGES}
    lacking = sorted(gate for gate, value in asked.items() if value and gate not in _IMPLEMENTED)
    return Gates(
        frozenset(gate for gate, value in (dict.fromkeys(BETA_GATES, True) | asked).items() if value),
        tuple(
            Notice("NotImplemented", f"gate {gate} is turned on, but is not implemented", setting=gate)
            for gate in lacking
        ),
    )


def unheeded_settings(snapshot: Snapshot, running: frozenset[str]) -> Iterator[Notice]:
    """Settings that are turned on, and that nothing acts on."""
    spec, colocation = snapshot.settings.spec, snapshot.settings.colocation
    classes = [*map(snapshot.settings.of_class, Qos), spec.qos.cgroup_root]
    system = snapshot.settings.asked.get("systemStrategy", {}).keys() - {"totalNetworkBandwidth"}
    thresholds = snapshot.settings.asked.get("resourceUsedThresholdWithBE", {}) if spec.thresholds.enable else {}
    annotations = [pod.annotations for pod in snapshot.pods]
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
        ("cpuQOS", "GroupIdentity", any(c.cpu.enable for c in classes)),
        ("blkioQOS", "BlkIOReconcile", any(c.blkio.enable for c in classes)),
        ("networkQOS", "TCNetworkQoS", any(c.network.enable for c in classes)),
        ("systemStrategy", "SystemConfig", bool(system)),
    ):
        if asked and gate not in running:
            cause = "is closed, or its interval is not positive" if gate in _IMPLEMENTED else "is not implemented"
            yield Notice(
                "UnsupportedSetting", f"{setting} is set, but has no effect: gate {gate} {cause}", setting=setting
            )
