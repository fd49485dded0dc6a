"""Runs the features on a stand-in node that supports everything, so that their notices are about the settings."""

from msgspec.structs import replace

from cgroups.knobs import KNOBS
from cgroups.schemata import BANDWIDTH, Bandwidth, Cache, Hardware
from koordlet.agent.gates import GATES, IMPLEMENTED, ineffective_settings
from koordlet.agent.runner import decide_once
from koordlet.api.accounting import account
from koordlet.api.classes import KubeQos
from koordlet.api.names import CPU, MEMORY
from koordlet.api.notices import Notice, Reason
from koordlet.api.objects import Amounts, Metadata, Node, NodeStatus, Pod
from koordlet.api.pod_settings import PodAnnotations
from koordlet.api.settings import Settings
from koordlet.features import FEATURES
from koordlet.model.samples import EVERY_ROUND
from koordlet.model.snapshot import ContainerView, Kernel, PodView, Snapshot, Tiers
from koordlet.model.usage import History, NodeMemory, Usage

OpenGates = frozenset[str] | None  # None counts every gate that a setting needs as open

_SIZE = Amounts({CPU: 16_000, MEMORY: 64 * 2**30})
NODE = Node(Metadata("stand-in"), NodeStatus(_SIZE, _SIZE))
_TIERS = Tiers("kubepods", "kubepods/burstable", "kubepods/besteffort")
_DOMAINS = dict.fromkeys(range(64), 100)
_RESCTRL = Hardware({"L3": _DOMAINS, BANDWIDTH: _DOMAINS}, {"L3": Cache(16, 1)}, Bandwidth(10, 10, False), amd=False)
_KERNEL = Kernel(v2=True, knobs=frozenset(KNOBS.values()), release=(6, 12), anolis=True, resctrl=_RESCTRL)
_CHOSEN_GATES = frozenset(name for name, gate in GATES.items() if gate.changes_meaning)
_ABOUT_BATCH_PODS = (Reason.BATCH_CPU_TOO_SMALL, Reason.BATCH_POD_OUTSIDE_BEST_EFFORT)
_REPORTED = (Reason.INVALID_SETTING, Reason.UNSUPPORTED_SETTING, *_ABOUT_BATCH_PODS)


def view_of(pod: Pod, annotations: PodAnnotations) -> PodView:
    totals = account(pod)
    tiers = {KubeQos.GUARANTEED: _TIERS.root, KubeQos.BURSTABLE: _TIERS.burstable}
    tier = tiers.get(totals.kube_qos, _TIERS.best_effort)
    containers = tuple(
        ContainerView(name, name, (f"{tier}/pod/{i}",), resources, actuated=resources)
        for i, (name, resources) in enumerate(totals.containers.items())
    )
    return PodView(pod, totals, annotations, f"{tier}/pod", containers)


def snapshot_of(settings: Settings, *pods: PodView, gates: OpenGates = None) -> Snapshot:
    """Build a snapshot in which a setting is checked whether or not its gate is open."""
    idle = History()
    for series in (idle.cpu_milli, idle.memory_bytes):
        series.add(0, 0, keep_s=1)
    memory = NodeMemory(0, _SIZE[MEMORY])
    usage = Usage(node=idle, system=idle, node_memory=memory, rounds=dict.fromkeys(EVERY_ROUND, 2))
    opened = IMPLEMENTED - _CHOSEN_GATES | (gates or frozenset()) & _CHOSEN_GATES
    snapshot = Snapshot(NODE, settings, _KERNEL, _TIERS, pods, usage=usage, gates=opened)
    usage.collected = {key: value for feature in FEATURES for key, value in feature.ideal_samples(snapshot).items()}
    return snapshot


def notices_on(snapshot: Snapshot, gates: OpenGates) -> dict[Notice, None]:
    notices = [notice for outcome in decide_once(snapshot).outcomes.values() for notice in outcome.notices]
    notices += ineffective_settings(replace(snapshot, gates=IMPLEMENTED if gates is None else gates & IMPLEMENTED))
    return dict.fromkeys(notice for notice in notices if notice.reason in _REPORTED)
