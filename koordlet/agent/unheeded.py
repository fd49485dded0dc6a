"""Names the settings that are turned on, and that nothing acts on."""

from collections.abc import Iterator

from koordlet.agent.asked import (
    MEMORY_THRESHOLD,
    SYSTEM,
    THRESHOLD_GATES,
    THRESHOLDS,
    asked_keys,
    asked_thresholds,
    forgotten_switch,
)
from koordlet.agent.gates import IMPLEMENTED
from koordlet.api import names
from koordlet.api.classes import Qos
from koordlet.api.notices import Notice, Reason, Subject
from koordlet.api.placement import UNPLACED
from koordlet.api.pod_settings import cpu_burst
from koordlet.features import memory_qos
from koordlet.features.eviction import cpu_eviction, memory_eviction
from koordlet.model.snapshot import PodView, Snapshot

_EVICTION_GATES = (*cpu_eviction.GATES, *memory_eviction.GATES)

_Ask = tuple[str, str, object]  # a setting, its gate, and whether it asks for anything


def ineffective_settings(snapshot: Snapshot, running: frozenset[str]) -> Iterator[Notice]:
    """A pod's annotation is its author's affair, so its warning is the pod's and not the node's."""
    for setting, gate, asked in _of_the_operator(snapshot, running):
        if asked and gate not in running:
            yield _notice(setting, gate, None)
    if thresholds := forgotten_switch(snapshot.settings):
        message = f"{', '.join(thresholds)} has no effect without {THRESHOLDS}.enable"
        yield Notice(Reason.UNSUPPORTED_SETTING, message, setting=f"{THRESHOLDS}.enable")
    for pod in snapshot.pods:
        for setting, gate, asked in _of_a_pod(snapshot, pod, running):
            if asked and gate not in running:
                yield _notice(setting, gate, pod.subject)


def _notice(setting: str, gate: str, pod: Subject | None) -> Notice:
    cause = "is closed, or its interval is not positive" if gate in IMPLEMENTED else "is not implemented"
    message = f"{setting} is set, but has no effect: gate {gate} {cause}"
    return Notice(
        Reason.UNSUPPORTED_SETTING, message, pod, "" if pod else setting, about=gate if gate in IMPLEMENTED else ""
    )


def _priority_gate(snapshot: Snapshot) -> str:
    return "CoreSched" if snapshot.settings.spec.qos.policies.cpu_policy == "coreSched" else "GroupIdentity"


def _of_the_operator(snapshot: Snapshot, running: frozenset[str]) -> Iterator[_Ask]:
    settings, spec = snapshot.settings, snapshot.settings.spec
    classes = [*map(settings.of_class, Qos), spec.qos.cgroup_root]
    thresholds = asked_thresholds(settings)
    yield "cpuBurstStrategy", "CPUBurst", spec.cpu_burst.policy != "none"
    yield "memoryQOS", memory_qos.GATE, any(each.memory.enable for each in classes)
    yield "resctrlQOS", "RdtResctrl", any(each.resctrl.enable for each in classes)
    yield "colocation-config", "BatchCapacity", settings.colocation.enable
    yield "pressureGuard", "PressureGuard", settings.own.pressure_guard.enable
    yield from ((key, gate, key in thresholds) for key, gate in THRESHOLD_GATES.items())
    yield MEMORY_THRESHOLD, "BEMemoryEvict", MEMORY_THRESHOLD in thresholds and "MemoryEvict" not in running
    yield "resourceUsedThresholdWithBE", "BECPUSuppress", spec.thresholds.enable and running.isdisjoint(_EVICTION_GATES)
    yield "cpuQOS", _priority_gate(snapshot), any(each.cpu.enable for each in classes)
    yield "blkioQOS", "BlkIOReconcile", any(each.blkio.enable for each in classes)
    yield "networkQOS", "TCNetworkQoS", any(each.network.enable for each in classes)
    yield SYSTEM, "SystemConfig", asked_keys(settings, SYSTEM) - {"totalNetworkBandwidth"}


def _of_a_pod(snapshot: Snapshot, pod: PodView, running: frozenset[str]) -> Iterator[_Ask]:
    annotations, placement = pod.annotations, pod.annotations.placement
    if annotations.cpu_burst:
        yield names.CPU_BURST, "CPUBurst", cpu_burst(snapshot.settings, annotations).policy != "none"
    if (memory := annotations.memory_qos) and memory.get("policy") != "none":
        heeded = memory_qos.PROTECTIONS if memory_qos.ANNOTATIONS_ONLY in running else ()
        keys = {key for key, value in memory.items() if value}.difference(("policy", "enable"), heeded)
        yield names.MEMORY_QOS, memory_qos.GATE, keys or (memory.get("policy") == "auto" and not heeded)
    if placement is not UNPLACED:
        yield names.CPU_QOS, _priority_gate(snapshot), placement.cpu_qos and placement.cpu_qos.enable
        yield names.BLKIO_QOS, "BlkIOReconcile", placement.blocks
        yield names.RESOURCE_STATUS, "CPUSetAllocator", placement.cpus or placement.numa_nodes
        yield names.POD_RESCTRL, "Resctrl", placement.resctrl
        yield names.OOM_SCORE, "OOMScoreAdj", placement.oom_scores or placement.oom_score is not None
