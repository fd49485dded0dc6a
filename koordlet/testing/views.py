"""The parts of a snapshot. Private: they follow the agent's model."""

from collections.abc import Mapping

from cgroups import knobs
from koordlet.api.accounting import account, every_container, statuses
from koordlet.api.annotation_limits import AnnotationLimits, read_pod
from koordlet.api.classes import KubeQos
from koordlet.api.layers import LayerReader
from koordlet.api.objects import Node, Pod
from koordlet.api.settings import Settings, read_settings
from koordlet.model.snapshot import ContainerView, Kernel, PodView, Tiers
from koordlet.model.usage import History
from koordlet.testing.objects import config_map, node, nodeslo

NOW_S, WALL_S = 1000.0, 1_800_000_000.0
TIERS = Tiers("kubepods", "kubepods/burstable", "kubepods/besteffort")

_V1_KNOBS = frozenset((knobs.CPU_QUOTA_US, knobs.CPU_BURST_US, knobs.CPU_WEIGHT, knobs.CPUS, knobs.MEMORY_MAX))
_V2_KNOBS = _V1_KNOBS | {knobs.MEMORY_MIN, knobs.MEMORY_LOW, knobs.MEMORY_HIGH, knobs.MEMORY_OOM_GROUP}
V1 = Kernel(v2=False, knobs=_V1_KNOBS, release=(6, 12))
V2 = Kernel(v2=True, knobs=_V2_KNOBS, release=(6, 12))


def settings(
    spec: object = None,
    config: Mapping[str, object] | None = None,
    *,
    on: Node | None = None,
    reader: LayerReader | None = None,
    complete: bool = True,
) -> Settings:
    """Return the settings in force on the node `on`. Pass a reader to see the warnings."""
    objects = None if spec is None else nodeslo(spec), None if config is None else config_map(config)
    return read_settings(on or node(), *objects, reader or LayerReader({}), complete=complete)


def cgroup_of(pod: Pod) -> str:
    tiers = {KubeQos.GUARANTEED: TIERS.root, KubeQos.BURSTABLE: TIERS.burstable}
    name = pod.key.removeprefix("default/").replace("/", "_")
    return f"{tiers.get(account(pod).kube_qos, TIERS.best_effort)}/{name}"


def view(
    pod: Pod,
    *,
    crun: bool = False,
    reader: LayerReader | None = None,
    annotation_limits: AnnotationLimits | None = None,
) -> PodView:
    """Build a pod's view. Every container has a cgroup, `<tier>/<pod>/<container>`; so has the sandbox."""
    totals, annotations = read_pod(pod, annotation_limits, reader or LayerReader({}))
    cgroup, observed = cgroup_of(pod), statuses(pod)
    containers = []
    for each in every_container(pod):
        outer, resources = f"{cgroup}/{each.name}", totals.containers[each.name]
        cgroups = (outer, f"{outer}/container") if crun else (outer,)
        actuated = (observed[each.name].resources if each.name in observed else None) or resources
        containers.append(ContainerView(each.name, f"containerd://{outer}", cgroups, resources, actuated))
    return PodView(pod, totals, annotations, cgroup, tuple(containers), (f"{cgroup}/sandbox",))


def history(
    cores: float | None = None, memory_bytes: float | None = None, *, since_s: float = NOW_S - 100, now_s: float = NOW_S
) -> History:
    """Build a history of steady use, sampled at the start and at the end."""
    made = History()
    for at_s in (since_s, now_s):
        if cores is not None:
            made.cpu_milli.add(at_s, cores * 1000, keep_s=3600)
        if memory_bytes is not None:
            made.memory_bytes.add(at_s, memory_bytes, keep_s=3600)
    return made
