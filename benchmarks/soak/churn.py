"""The node's pods. Each lives on while the ones before it go, and has names that no other had."""

import itertools
import json
import os
import shutil
from collections import deque
from pathlib import Path

from benchmarks.soak.server import Server
from cgroups.knobs import MEMORY_HIGH
from koordlet.api import names
from koordlet.demo.node import Node, cgroups_of, container_cgroup, pod_cgroup
from koordlet.demo.objects import GIB, MIB, Container, Document, Pod, Size, pod_object

NODE_NAME = "soak"
_APP = Container("app", Size(200, 512 * MIB), Size(1000, GIB), used=Size(60, 300 * MIB))
_SIDECAR = Container("sidecar", Size(50, 64 * MIB), Size(200, 128 * MIB), used=Size(10, 30 * MIB))
_BATCH_ONE_IN, _ANNOTATED_ONE_IN, _BROKEN_ONE_IN = 4, 5, 7

Files = dict[str, dict[str, bytes]]  # by container, with "" for the pod


class Churn:
    def __init__(self, node: Node, server: Server) -> None:
        self._node, self._server = node, server
        self._numbers = itertools.count()
        self._living: deque[tuple[Pod, Document]] = deque()
        self._files = {batch: self._model(Pod("model", (_APP, _SIDECAR), batch)) for batch in (False, True)}

    def step(self, coming: int, most: int, now_s: float) -> list[Path]:
        """Returns a file of each newcomer that the agent is to write."""
        born = [self._make(next(self._numbers)) for _ in range(coming)]
        self._living += born
        gone = [self._living.popleft() for _ in range(len(self._living) - most)]
        for pod, _ in gone:
            shutil.rmtree(self._node.tree.folder(pod_cgroup(pod)))
        with self._server.changed:
            self._server.now_s = now_s
            for kind, pods in (("DELETED", gone), ("ADDED", born)):
                for _, document in pods:
                    self._server.change(kind, document)
            self._server.changed.notify_all()
        return [Path(self._node.tree.file(container_cgroup(pod, _APP.name), MEMORY_HIGH)) for pod, _ in born]

    def _make(self, number: int) -> tuple[Pod, Document]:
        pod = Pod(f"pod-{number}", (_APP, _SIDECAR), batch=number % _BATCH_ONE_IN == 0)
        document = pod_object(pod, NODE_NAME)
        annotations = document["metadata"]["annotations"] = {}
        document["metadata"]["namespace"] = f"team-{number // 10}"
        if number % _ANNOTATED_ONE_IN == 0:  # these are stored as layers
            annotations[names.CPU_BURST] = json.dumps({"cpuBurstPercent": number % 100})
        if number % _BROKEN_ONE_IN == 0:  # and these become warnings and Events
            annotations[names.MEMORY_QOS] = json.dumps({"minLimitPercent": f"typo-{number}"})
        # Moved into place whole, as the kernel makes a cgroup with all its files.
        draft = self._node.folder / "draft"
        for container, files in self._files[pod.batch].items():
            folder = draft / pod.container_id(container) if container else draft
            folder.mkdir()
            for name, content in files.items():
                descriptor = os.open(f"{folder}/{name}", os.O_WRONLY | os.O_CREAT)
                os.write(descriptor, content)
                os.close(descriptor)
        draft.rename(self._node.tree.folder(pod_cgroup(pod)))
        return pod, document

    def _model(self, pod: Pod) -> Files:
        """Copying one pod's files is much quicker than working them out for each."""
        for cgroup in cgroups_of(pod):
            self._node.build(cgroup)
        cgroups = {name: container_cgroup(pod, name) for name in ("sandbox", _APP.name, _SIDECAR.name)}
        found = {}
        for name, cgroup in ({"": pod_cgroup(pod)} | cgroups).items():
            folder = Path(self._node.tree.folder(cgroup))
            found[name] = {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}
            found[name]["cpu.stat"] = b"usage_usec 0\nnr_throttled 0\nthrottled_usec 0\n"
        shutil.rmtree(self._node.tree.folder(pod_cgroup(pod)))
        return found
