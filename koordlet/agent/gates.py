"""The table of features, and the gates."""

from collections.abc import Callable, Iterable
from difflib import get_close_matches
from typing import Any

from msgspec import Struct

from koordlet.agent.asked import MEMORY_THRESHOLD, THRESHOLD_GATES, asked_thresholds
from koordlet.api.errors import InputError, quoted
from koordlet.api.notices import Notice, Reason
from koordlet.api.settings import Settings
from koordlet.features import (
    batch_resource,
    block_io,
    class_use,
    group_identity,
    memory_qos,
    node_metric,
    normalization,
    oom_score,
    system_config,
    topology,
)
from koordlet.features.capacity import batch_capacity
from koordlet.features.cpu_burst import cpu_burst
from koordlet.features.cpu_suppress import cpu_suppress
from koordlet.features.cpuset import cpu_sets
from koordlet.features.eviction import cpu_eviction, memory_eviction
from koordlet.features.pressure_guard import cpu_guard, memory_guard
from koordlet.features.resctrl import pod_resctrl, resctrl, resctrl_use
from koordlet.model.outcome import Outcome, Target
from koordlet.model.snapshot import Intervals, PodView, Snapshot
from koordlet.model.usage import Sample


class Feature(Struct, frozen=True):
    name: str  # its gate, unless `gates` names them. Journals keep it.
    interval_s: Callable[[Intervals], float]
    decide: Callable[[Snapshot, Any], Outcome]
    # A policy that needs no samples depends on the objects alone, and runs only when those change.
    needs: Callable[[Snapshot], Sample] = lambda _: Sample.NOTHING
    gates: tuple[str, ...] = ()  # it runs if one of them is open
    protective: bool = False  # a pod's pause does not stop it
    on_create: Callable[[Snapshot, PodView], Iterable[Target]] | None = None  # for one pod, through NRI
    by_annotation: Callable[[Snapshot], bool] = lambda _: False  # whether a pod makes it run, though no gate is open

    @property
    def every_gate(self) -> frozenset[str]:
        return frozenset(self.gates or (self.name,))

    def runs(self, snapshot: Snapshot) -> bool:
        return not snapshot.gates.isdisjoint(self.gates or (self.name,)) or self.by_annotation(snapshot)


FEATURES = (
    Feature("BatchResource", lambda every: every.hooks_s, batch_resource.decide, on_create=batch_resource.on_create),
    Feature(
        "CPUSetAllocator",
        lambda every: every.hooks_s,
        cpu_sets.decide,
        cpu_sets.needs,
        on_create=cpu_sets.on_create,
    ),
    Feature(normalization.GATE, lambda every: every.hooks_s, normalization.decide),
    Feature("GroupIdentity", lambda every: every.hooks_s, group_identity.decide),
    Feature("OOMScoreAdj", lambda every: every.hooks_s, oom_score.decide),
    Feature("SystemConfig", lambda every: every.reconcile_s, system_config.decide),
    Feature("BlkIOReconcile", lambda every: every.reconcile_s, block_io.decide, block_io.needs),
    Feature("CPUBurst", lambda every: every.reconcile_s, cpu_burst.decide, cpu_burst.needs),
    Feature(
        memory_qos.GATE,
        lambda every: every.reconcile_s,
        memory_qos.decide,
        memory_qos.needs,
        by_annotation=memory_qos.by_annotation,
    ),
    Feature("RdtResctrl", lambda every: every.reconcile_s, resctrl.decide),
    Feature(resctrl.POD_GATE, lambda every: every.hooks_s, pod_resctrl.decide),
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
    Feature("ClassUse", lambda every: every.capacity_s, class_use.decide, batch_capacity.needs, ("BatchCapacity",)),
    Feature(
        "PSICollector",
        lambda every: every.pressure_s,
        class_use.count_throttled,
        lambda _: Sample.PRESSURE | Sample.THROTTLING,
    ),
    Feature("ResctrlCollector", lambda every: every.resctrl_s, resctrl_use.show_counters, lambda _: Sample.RESCTRL),
    Feature(node_metric.GATE, lambda every: every.collect_s, node_metric.decide, node_metric.needs),
    Feature("NodeTopologyReport", lambda every: every.topology_s, topology.decide, topology.needs),
)
# These have no policy of their own.
MODIFIERS = (
    *("AuditEvents", "AuditEventsHTTPHandler", cpu_sets.BATCH_POOLS_GATE),
    *("HugePageReport", "NodeMetricPromMetrics", "PerCPUMetric"),
)
# Policies see these among the gates, but flags set them.
SWITCHES = frozenset((node_metric.GATE, cpu_sets.LIFTS_QUOTA))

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
IMPLEMENTED = frozenset(gate for feature in FEATURES for gate in feature.every_gate).union(MODIFIERS) - SWITCHES
# These need not be named: a threshold opens its own, and a pod may protect its request.
_ON_DEMAND = frozenset((*cpu_eviction.GATES, *memory_eviction.GATES, memory_qos.GATE))


class Gates(Struct, frozen=True):
    open: frozenset[str] = frozenset(BETA_GATES)
    notices: tuple[Notice, ...] = ()
    on_demand: frozenset[str] = _ON_DEMAND  # less those that the flag has set, either way

    def under(self, settings: Settings) -> frozenset[str]:
        """Those that are open under these settings."""
        keys = asked_thresholds(settings)
        wanted = {gate for key, gate in THRESHOLD_GATES.items() if key in keys}
        # One who has named a mode for memory use has chosen, and gets no mode that takes more pods.
        if MEMORY_THRESHOLD in keys and "BEMemoryEvict" in self.on_demand and "MemoryEvict" not in self.open:
            wanted |= {"BEMemoryEvict", "MemoryEvict"} if "evictEnabledPriorityThreshold" in keys else {"BEMemoryEvict"}
        gates = self.open | (wanted & self.on_demand)
        return gates | {memory_qos.ANNOTATIONS_ONLY} if memory_qos.GATE in self.on_demand - gates else gates


def resolve_gates(switches: Iterable[tuple[str, bool]]) -> Gates:
    """AllAlpha and AllBeta set every gate of their stage that is not named itself."""
    named = dict(switches)
    known = {gate.lower(): gate for gate in (*_STAGES, *BETA_GATES, *ALPHA_GATES)}
    for name in named.keys() - known.values():
        near = "".join(f"; did you mean {known[gate]}?" for gate in get_close_matches(name.lower(), known, 1, 0.75))
        raise InputError(f"unknown feature gate {quoted(name)}{near}")
    asked = {gate: named[stage] for stage, gates in _STAGES.items() if stage in named for gate in gates}
    asked |= {gate: value for gate, value in named.items() if gate not in _STAGES}
    lacking = sorted(gate for gate, value in asked.items() if value and gate not in IMPLEMENTED)
    return Gates(
        frozenset(gate for gate, value in (dict.fromkeys(BETA_GATES, True) | asked).items() if value),
        tuple(
            Notice(Reason.NOT_IMPLEMENTED, f"gate {gate} is turned on, but is not implemented", setting=gate)
            for gate in lacking
        ),
        _ON_DEMAND.difference(asked),
    )
