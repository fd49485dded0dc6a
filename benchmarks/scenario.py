"""The node that is measured: its pods, its NodeSLO, and the same objects on a real API server."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import yaml
from msgspec.structs import replace

from cgroups.knobs import CPU_BURST_US
from koordlet.demo import objects
from koordlet.demo.load import Workload
from koordlet.demo.node import Node, container_cgroup, pod_cgroup
from koordlet.demo.objects import GIB, MIB, Container, Document, Pod, Size
from koordlet.demo.processes import child
from tests.support.apiserver import ApiServer

POLICIES = ("BatchResource", "CPUBurst", "CgroupReconcile", "RdtResctrl")  # those that write files
_CRD = Path(__file__).parent.parent / "config/crd/nodeslo.yaml"
_BATCH_ONE_IN = 4
_APP = Container("app", Size(200, 512 * MIB), Size(1000, GIB), used=Size(60, 300 * MIB))
_SIDECAR = Container("sidecar", Size(50, 64 * MIB), Size(200, 128 * MIB), used=Size(10, 30 * MIB))
# Throttled for good, so that quota burst raises it to its ceiling and holds it there.
_STARVED = Container("sidecar", Size(10, 64 * MIB), Size(10, 128 * MIB), used=Size(30, 30 * MIB), throttled=True)
STARVED_CEILING_US = 3000


def make_pods(count: int) -> list[Pod]:
    """The first is a throttled service, and the second a batch pod."""
    batch = [index % _BATCH_ONE_IN == 1 for index in range(count)]
    return [
        Pod(f"{'job' if batch[i] else 'service'}-{i}", (_APP, _SIDECAR if i else _STARVED), batch[i])
        for i in range(count)
    ]


def node_size(pods: int) -> Size:
    cpus = 4 + pods // 2
    return Size(cpus * 1000, cpus * 4 * GIB)


def nodeslo(node_name: str, burst_percent: int) -> Document:
    memory = {"enable": True, "minLimitPercent": 50, "lowLimitPercent": 100, "throttlingPercent": 80}
    spec = {
        "cpuBurstStrategy": {"policy": "auto", "cpuBurstPercent": burst_percent, "cfsQuotaBurstPercent": 300},
        "resourceQOSStrategy": {
            "lsClass": {"memoryQOS": memory, "resctrlQOS": {"enable": True, "catRangeStartPercent": 10}},
            "beClass": {
                "memoryQOS": {"enable": True, "throttlingPercent": 80},
                "resctrlQOS": {"enable": True, "catRangeEndPercent": 30, "mbaPercent": 50},
            },
        },
    }
    return objects.nodeslo_object(node_name, spec)


def bursts_us(node: Node, pods: list[Pod], percent: int) -> Iterator[tuple[str, int]]:
    """Each file that cpuBurstPercent changes, and what it is to hold."""
    for pod in (pod for pod in pods if not pod.batch):
        own = {container_cgroup(pod, c.name): c.limit.cpu_milli * percent for c in pod.containers}
        for cgroup, burst_us in (*own.items(), (pod_cgroup(pod), sum(own.values()))):
            yield node.tree.file(cgroup, CPU_BURST_US), burst_us


def prepare_cluster(server: ApiServer) -> None:
    server.apply(yaml.safe_load(_CRD.read_text()))
    config_map = objects.colocation_object()
    server.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": config_map["metadata"]["namespace"]}})
    server.apply(config_map)


def register(server: ApiServer, node_name: str, count: int) -> list[Pod]:
    """The pods, with the UIDs that the server gave them."""
    server.apply(objects.node_object(node_name, node_size(count)))
    server.apply(nodeslo(node_name, burst_percent=100))
    pods = []
    for unnamed in make_pods(count):
        pod = replace(unnamed, name=f"{node_name}-{unnamed.name}")
        document = objects.pod_object(pod, node_name)
        del document["metadata"]["uid"]
        pods.append(replace(pod, uid=server.apply(document)["metadata"]["uid"]))
    return pods


def populate(stack: ExitStack, node: Node, pods: list[Pod]) -> None:
    """A process in each real container and sandbox, so that resctrl has threads to keep in their groups."""
    assert node.scratch
    for pod in pods:
        for name, throttled in (("sandbox", False), *((c.name, c.throttled) for c in pod.containers)):
            if throttled:
                Workload(stack, node, container_cgroup(pod, name), "batch")
            else:
                node.scratch.adopt(container_cgroup(pod, name), stack.enter_context(child(["sleep", "86400"])).pid)
