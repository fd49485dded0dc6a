"""Small builders for API objects and snapshots. A test states what matters, and these supply the rest."""

import json
from datetime import UTC, datetime

from cgroups import knobs
from koordlet.api import names
from koordlet.api.accounting import account, every_container, is_sidecar, statuses
from koordlet.api.classes import KubeQos
from koordlet.api.layers import LayerReader
from koordlet.api.objects import ConfigMap, Node, NodeSLO, Pod, convert
from koordlet.api.pod_settings import read_annotations
from koordlet.api.settings import read_settings
from koordlet.model.snapshot import ContainerView, Kernel, PodView, Snapshot, Tiers
from koordlet.model.usage import History, Sample, Usage

KI, MI, GI, G = 2**10, 2**20, 2**30, 10**9
NODE_NAME = "node-1"
NOW_S, WALL_S = 1000.0, 1_800_000_000.0
TIERS = Tiers("kubepods", "kubepods/burstable", "kubepods/besteffort")

_V1_KNOBS = frozenset((knobs.CPU_QUOTA_US, knobs.CPU_BURST_US, knobs.CPU_WEIGHT, knobs.CPUS, knobs.MEMORY_MAX))
_V2_KNOBS = _V1_KNOBS | {knobs.MEMORY_MIN, knobs.MEMORY_LOW, knobs.MEMORY_HIGH, knobs.MEMORY_OOM_GROUP}
V1 = Kernel(v2=False, knobs=_V1_KNOBS, release=(6, 12))
V2 = Kernel(v2=True, knobs=_V2_KNOBS, release=(6, 12))
ANOLIS = Kernel(v2=True, knobs=frozenset(knobs.KNOBS.values()), release=(5, 10), anolis=True)


def amounts(**values):
    """`batch_cpu=500` stands for kubernetes.io/batch-cpu."""
    return {(f"kubernetes.io/{k.replace('_', '-')}" if "_" in k else k): str(v) for k, v in values.items()}


def container(name="main", *, requests=None, sidecar=False, **limits):
    resources = {"requests": amounts(**requests or {}), "limits": amounts(**limits)}
    return {"name": name, "image": "example", "resources": resources} | ({"restartPolicy": "Always"} if sidecar else {})


def pod_document(name="web", *containers, init=(), qos=None, labels=None, annotations=None, status=None, **spec):
    labels = (labels or {}) | ({names.QOS_CLASS: qos} if qos else {})
    metadata = {"name": name, "namespace": "default", "labels": labels, "annotations": _texts(annotations)}
    spec = {"containers": list(containers or [container()]), "initContainers": list(init), **spec}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec, "status": status or {}}


def pod(*args, **kwargs):
    return convert(pod_document(*args, **kwargs), Pod)


def started(seconds_ago):
    """A pod's status."""
    return {"startTime": datetime.fromtimestamp(WALL_S - seconds_ago, UTC).isoformat()}


def node(*, cpu=16, memory="64Gi", allocatable=None, labels=None, annotations=None):
    capacity = amounts(cpu=cpu, memory=memory)
    metadata = {"name": NODE_NAME, "labels": labels or {}, "annotations": _texts(annotations)}
    status = {"capacity": capacity, "allocatable": capacity | amounts(**allocatable or {})}
    return convert({"metadata": metadata, "status": status}, Node)


def nodeslo(spec):
    return convert({"metadata": {"name": NODE_NAME}, "spec": spec}, NodeSLO)


def config_map(data):
    return convert({"metadata": {"name": names.CONFIG_MAP}, "data": _texts(data)}, ConfigMap)


def settings(spec=None, config=None, *, on=None, reader=None, complete=True):
    """The settings in force on the node `on`. Pass a reader to see the warnings."""
    objects = None if spec is None else nodeslo(spec), None if config is None else config_map(config)
    return read_settings(on or node(), *objects, reader or LayerReader({}), complete=complete)


def cgroup_of(of_pod):
    tiers = {KubeQos.GUARANTEED: TIERS.root, KubeQos.BURSTABLE: TIERS.burstable}
    return f"{tiers.get(account(of_pod).kube_qos, TIERS.best_effort)}/{of_pod.metadata.name}"


def view(of_pod, *, crun=False):
    """Every container has a cgroup, `<tier>/<pod>/<container>`; so has the sandbox."""
    figures, cgroup, observed = account(of_pod), cgroup_of(of_pod), statuses(of_pod)
    containers = []
    for each in every_container(of_pod):
        outer, resources = f"{cgroup}/{each.name}", figures.containers[each.name]
        cgroups = (outer, f"{outer}/container") if crun else (outer,)
        enacted = observed[each.name].resources if each.name in observed else resources
        lasting = is_sidecar(each) or each in of_pod.spec.containers
        containers.append(ContainerView(each.name, f"containerd://{outer}", cgroups, resources, enacted, lasting))
    annotations = read_annotations(of_pod, LayerReader({}))
    return PodView(of_pod, figures, annotations, cgroup, tuple(containers), (f"{cgroup}/sandbox",))


def history(cores=None, memory_bytes=None, *, since_s=NOW_S - 100, now_s=NOW_S):
    """Steady use, sampled at the start and at the end."""
    made = History()
    for at_s in (since_s, now_s):
        if cores is not None:
            made.cpu_milli.add(at_s, cores * 1000, keep_s=3600)
        if memory_bytes is not None:
            made.memory_bytes.add(at_s, memory_bytes, keep_s=3600)
    return made


def usage(*, now_s=NOW_S, **fields):
    """As after two rounds of every kind of sample."""
    return Usage(sampled_s=now_s, rounds=dict.fromkeys(Sample, 2), **fields)


def snapshot(*pods, spec=None, config=None, on=None, kernel=V2, tiers=TIERS, **fields):
    """`pods` are pods or views of pods; `fields` are Snapshot's own."""
    on = on or node()
    views = tuple(each if isinstance(each, PodView) else view(each) for each in pods)
    fields = {"now_s": NOW_S, "wall_s": WALL_S} | fields
    return Snapshot(on, settings(spec, config, on=on), kernel, tiers, views, **fields)


def wished(outcome, knob):
    """One knob's values, by `pod`, `pod/container` or `@tier`."""
    found = [(_short(wish.cgroup), wish.value) for wish in outcome.wishes if wish.knob is knob]
    assert len(dict(found)) == len(found), f"two wishes for one file: {found}"
    return dict(found)


def _short(cgroup):
    for tier in (TIERS.burstable, TIERS.best_effort, TIERS.root):
        if cgroup == tier:
            return f"@{tier.rpartition('/')[2]}"
        if cgroup.startswith(f"{tier}/"):
            return cgroup.removeprefix(f"{tier}/")
    return cgroup


def _texts(values):
    return {key: value if isinstance(value, str) else json.dumps(value) for key, value in (values or {}).items()}
