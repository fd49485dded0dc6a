"""A stand-in for the kubelet, which runs the jobs that the scheduler binds, and keeps a backlog waiting."""

import subprocess
from contextlib import ExitStack

from msgspec.structs import replace

from benchmarks.latency import programs
from benchmarks.latency.daemon import NODE
from benchmarks.latency.pods import Pod
from benchmarks.latency.tree import Tree
from tests.support.apiserver import ApiServer

PODS = "/api/v1/namespaces/default/pods"
_WAITING = 4
# xz has no end of input, so the kernel ends it once it has had so many seconds of CPU.
_JOB = 'ulimit -t "$1"; exec "$0" --threads=1 -1 --stdout </dev/urandom'
_CPU_S = (1, 2, 3)  # in turn


def submit(server: ApiServer, pod: Pod, node_name: str = "") -> Pod:
    """Return the pod with the UID that the server gave it."""
    document = pod.document(node_name)
    del document["metadata"]["uid"], document["status"]
    return replace(pod, uid=server.request("POST", PODS, document)["metadata"]["uid"])


def report_running(server: ApiServer, pod: Pod) -> None:
    server.request("PATCH", f"{PODS}/{pod.name}/status", {"status": pod.document(NODE)["status"]})


class Kubelet:
    def __init__(self, server: ApiServer, tree: Tree, job_milli: int) -> None:
        self._server, self._tree, self._job_milli = server, tree, job_milli
        self._waiting: dict[str, Pod] = {}
        self._running: dict[Pod, tuple[subprocess.Popen[str], ExitStack]] = {}
        self._submitted = self.finished = 0

    def sync(self) -> None:
        for pod in [pod for pod, (process, _) in self._running.items() if process.poll() is not None]:
            self._end(pod)
            self.finished += 1
        for bound in self._server.request("GET", f"{PODS}?fieldSelector=spec.nodeName={NODE},status.phase=Pending")[
            "items"
        ]:
            self._start(self._waiting.pop(bound["metadata"]["name"]))
        while len(self._waiting) < _WAITING:
            self._submitted += 1
            pod = submit(self._server, Pod(f"job-{self._submitted}", True, 0, self._job_milli, "32Mi"))
            self._waiting[pod.name] = pod

    def close(self) -> None:
        for pod in list(self._running):
            self._end(pod)

    def _start(self, pod: Pod) -> None:
        self._tree.add(pod)
        command = ["sh", "-c", _JOB, programs.find("xz", "xz-utils"), _CPU_S[len(self._running) % len(_CPU_S)]]
        stack = ExitStack()
        process = stack.enter_context(programs.in_pod(self._tree, pod, command, stdout=subprocess.DEVNULL))
        self._running[pod] = process, stack
        report_running(self._server, pod)

    def _end(self, pod: Pod) -> None:
        self._running.pop(pod)[1].close()
        self._tree.remove(pod)
        self._server.request("DELETE", f"{PODS}/{pod.name}?gracePeriodSeconds=0")
