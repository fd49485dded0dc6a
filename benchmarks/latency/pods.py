"""A scenario's pods: their cgroups, and the API objects that describe them."""

import hashlib
import uuid
from collections.abc import Mapping

import psutil
from msgspec import Struct, field

from benchmarks.footprint.traffic import LOOPBACK
from koordlet.api.names import BATCH_CPU, BATCH_MEMORY, CPU
from koordlet.demo import objects
from koordlet.demo.objects import Document, Size

ROOT, BURSTABLE, BEST_EFFORT = "kubepods", "kubepods/burstable", "kubepods/besteffort"
_BATCH_PODS = 2
_SMALL_MILLI = 10  # on v1 it outweighs the besteffort tier 5 to 1, as 125m does on v2


class Pod(Struct, frozen=True):
    """It has one container."""

    name: str
    batch: bool
    request_milli: int  # native; 0 puts the pod in the besteffort tier
    limit_milli: int | None = None  # a batch pod's is of batch-cpu, which only an agent enforces
    batch_memory: str = "4Gi"
    uid: str = field(default_factory=lambda: str(uuid.uuid4()))

    @property
    def cgroup(self) -> str:
        return f"{BURSTABLE if self.request_milli else BEST_EFFORT}/pod{self.uid}"

    @property
    def container_id(self) -> str:
        return hashlib.sha256(self.uid.encode()).hexdigest()

    @property
    def container(self) -> str:
        return f"{self.cgroup}/{self.container_id}"

    def document(self, node_name: str, annotations: Mapping[str, str] | None = None) -> Document:
        resources = {"requests": {CPU: f"{self.request_milli}m"}}
        if self.batch:
            amounts = {BATCH_CPU: str(self.limit_milli), BATCH_MEMORY: self.batch_memory}
            resources = {"requests": amounts, "limits": amounts}
        elif self.limit_milli:
            resources["limits"] = {CPU: f"{self.limit_milli}m"}
        container = {"name": "main", "image": "registry.example/load:1", "resources": resources}
        started = "2020-01-01T00:00:00Z"
        running = {"containerID": f"containerd://{self.container_id}", "state": {"running": {"startedAt": started}}}
        labels = {"koordinator.sh/qosClass": "BE" if self.batch else "LS"}
        metadata = {"name": self.name, "namespace": "default", "uid": self.uid, "labels": labels}
        return {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": metadata | {"annotations": annotations or {}},
            "spec": {"nodeName": node_name, "containers": [container]},
            "status": {
                "phase": "Running",
                "qosClass": "Burstable" if self.request_milli else "BestEffort",
                "podIP": LOOPBACK,
                "startTime": started,
                "containerStatuses": [container | running],
            },
        }


def make_pods(cpus: int, *, request: float | None, limit: float | None, batch: bool) -> list[Pod]:
    """The service comes first. Its request and limit are shares of the node."""
    node_milli = cpus * 1000
    limit_milli = round(limit * node_milli) if limit else None
    jobs = [Pod(f"batch-{index}", True, 0, node_milli) for index in range(_BATCH_PODS) if batch]
    return [Pod("service", False, round(request * node_milli) if request else _SMALL_MILLI, limit_milli), *jobs]


def node_document(name: str, cpus: int) -> Document:
    return objects.node_object(name, Size(cpus * 1000, psutil.virtual_memory().total))
