"""Runs the agent's policies on a stand-in node that has every ability, so that what they remark on is the setting."""

from collections.abc import Iterator

from cgroups.knobs import KNOBS
from cgroups.schemata import BANDWIDTH, Bandwidth, Cache, Hardware
from koordlet.agent.gates import FEATURES, IMPLEMENTED
from koordlet.agent.unheeded import ineffective_settings
from koordlet.api.accounting import account
from koordlet.api.classes import KubeQos
from koordlet.api.names import CPU, MEMORY
from koordlet.api.notices import Notice, Reason
from koordlet.api.objects import Amounts, Metadata, Node, NodeStatus, Pod
from koordlet.api.pod_settings import PodAnnotations
from koordlet.api.settings import Settings
from koordlet.features.cpuset.cpu_sets import BATCH_POOLS_GATE
from koordlet.model.snapshot import ContainerView, Kernel, PodView, Snapshot, Tiers
from koordlet.model.usage import Disks, History, NodeMemory, Sample, Usage
from koordlet.validation.findings import Severity

_SIZE = Amounts({CPU: 16_000, MEMORY: 64 * 2**30})
NODE = Node(Metadata("stand-in"), NodeStatus(_SIZE, _SIZE))
_TIERS = Tiers("kubepods", "kubepods/burstable", "kubepods/besteffort")
_DOMAINS = dict.fromkeys(range(64), 100)
_RESCTRL = Hardware({"L3": _DOMAINS, BANDWIDTH: _DOMAINS}, {"L3": Cache(16, 1)}, Bandwidth(10, 10, False), amd=False)
_KERNEL = Kernel(v2=True, knobs=frozenset(KNOBS.values()), release=(6, 12), anolis=True, resctrl=_RESCTRL)
_DISK = ("8:0",)
# Open, these two change what other settings mean, so they count as open only if the user says so.
_CHOSEN_GATES = frozenset(("MemoryEvict", BATCH_POOLS_GATE))
_SEVERITIES: dict[str, Severity] = {
    Reason.INVALID_SETTING: "error",
    Reason.UNSUPPORTED_SETTING: "warning",
    Reason.BATCH_CPU_TOO_SMALL: "warning",
    Reason.BATCH_POD_OUTSIDE_BEST_EFFORT: "warning",
}
_BY_NODE_SIZE = "minFreeKbytesFactor"


def view_of(pod: Pod, annotations: PodAnnotations) -> PodView:
    figures = account(pod)
    tier = {KubeQos.GUARANTEED: _TIERS.root, KubeQos.BURSTABLE: _TIERS.burstable}.get(
        figures.kube_qos, _TIERS.best_effort
    )
    containers = tuple(
        ContainerView(name, name, (f"{tier}/pod/{i}",), resources, actuated=resources)
        for i, (name, resources) in enumerate(figures.containers.items())
    )
    return PodView(pod, figures, annotations, f"{tier}/pod", containers)


def snapshot_of(settings: Settings, *pods: PodView, gates: frozenset[str] | None = None) -> Snapshot:
    """A setting is judged whether or not its gate is open."""
    idle = History()
    for series in (idle.cpu_milli, idle.memory_bytes):
        series.add(0, 0, keep_s=1)
    usage = Usage(
        node=idle,
        system=idle,
        disks=_disks(settings, pods),
        node_memory=NodeMemory(0, _SIZE[MEMORY]),
        rounds=dict.fromkeys(Sample, 2),
    )
    opened = IMPLEMENTED - _CHOSEN_GATES | (gates or frozenset()) & _CHOSEN_GATES
    return Snapshot(NODE, settings, _KERNEL, _TIERS, pods, usage=usage, gates=opened)


def remarks_on(settings: Settings, *pods: PodView, gates: frozenset[str] | None) -> dict[str, Severity]:
    """Each message, and how grave it is. Without `gates`, every gate that a setting needs is taken to be open."""
    snapshot = snapshot_of(settings, *pods, gates=gates)
    running = IMPLEMENTED if gates is None else gates & IMPLEMENTED
    return {
        notice.message: "warning" if _BY_NODE_SIZE in notice.message else _SEVERITIES[notice.reason]
        for notice in (*_of_policies(snapshot), *ineffective_settings(snapshot, running))
        if notice.reason in _SEVERITIES
    }


def _of_policies(snapshot: Snapshot) -> Iterator[Notice]:
    for feature in FEATURES:
        if feature.every_gate & snapshot.gates:
            yield from feature.decide(snapshot, None).notices


def _disks(settings: Settings, pods: tuple[PodView, ...]) -> Disks:
    """Every disk that is asked for is there."""
    classes = settings.spec.qos
    blocks = [*classes.cgroup_root.blkio.blocks, *classes.be_class.blkio.blocks]
    blocks += (block for pod in pods for block in pod.annotations.placement.blocks)
    named = {block.name: _DISK for block in blocks if block.name}
    return Disks(named, named, {(pod.cgroup or "", name): _DISK for pod in pods for name in named})
