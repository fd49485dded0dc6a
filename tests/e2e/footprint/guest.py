"""Runs in the guest, on the image's Python: one agent's run on the real node. A Job comes in, an Outcome goes out."""

import json
import os
import shutil
import ssl
import sys
import time
from contextlib import contextmanager, suppress
from http.client import HTTPSConnection
from pathlib import Path

import msgspec
from msgspec.structs import replace

from benchmarks.footprint import agents, work
from benchmarks.footprint.files import wrong
from benchmarks.footprint.measure import Plan, Run
from benchmarks.footprint.traffic import Relay, serving
from cgroups.hierarchy import Hierarchy
from koordlet.demo.errors import DemoError
from koordlet.demo.objects import Pod, pod_object
from koordlet.demo.processes import tidy_exit
from koordlet.demo.scratch import remove_tree

API = ("10.96.0.1", 443)
CA = "/etc/kubernetes/ca.crt"
CGROUPS = Path("/sys/fs/cgroup")
SCRATCH = Path("/dev/shm/footprint")
POLL_S = 0.05


class Job(msgspec.Struct):
    node_name: str
    pods: list[Pod]
    plan: Plan
    peer: str | None
    environment: dict[str, str]
    agent_token: str
    admin_token: str


def real_pod(pod, node_name):
    document = pod_object(pod, node_name)
    del document["metadata"]["uid"], document["status"]
    for container in document["spec"]["containers"]:
        container["image"] = "localhost/pause:lab"
    document["spec"] |= {"terminationGracePeriodSeconds": 1, "automountServiceAccountToken": False}
    return document


class Api:
    def __init__(self, token):
        self._token = token
        self._connection = HTTPSConnection(*API, timeout=120, context=ssl.create_default_context(cafile=CA))

    def request(self, method, path, body=None):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": kind}
        if not self._connection.sock or time.monotonic() > self._fresh_until_s:
            self._connection.close()
        self._connection.request(method, path, body and json.dumps(body), headers)
        response = self._connection.getresponse()
        text, self._fresh_until_s = response.read(), time.monotonic() + 60  # the server drops an idle connection
        if response.status >= 400:
            raise DemoError(f"{method} {path}: {text}")
        return json.loads(text)

    def path_of(self, document):
        plural = document["kind"].lower().replace("topology", "topologie") + "s"
        return f"/apis/{document['apiVersion']}/{plural}/{document['metadata']['name']}"


class RealNode:
    """A `measure.Site`."""

    patience_s = 300
    kubelet_sizes = ()

    def __init__(self, stack, job):
        self._job, self.node_name, self.pods = job, job.node_name, job.pods
        self.api, self.relay = Api(job.admin_token), stack.enter_context(serving(Relay(API)))
        [self._root] = CGROUPS.glob("kubepods*")
        self._places = {}
        for stored in self.api.request("GET", "/api/v1/namespaces/default/pods")["items"]:
            name, folder = stored["metadata"]["name"], self._folder(stored)
            self._places[name, None] = folder
            for status in stored["status"]["containerStatuses"]:
                [self._places[name, status["name"]]] = folder.glob(f"*{status['containerID'].partition('://')[2]}*")
        self.work = work.Work(Hierarchy(CGROUPS), lambda pod, name: _cgroup(self._places[pod.name, name]))
        stack.callback(_put_back, {Path(path): Path(path).read_text() for path in self.knob_files()})

    def knob_files(self):
        """Of the tiers and the measured pods. A deleted pod's cgroups linger, and may go at any time."""
        return self.work.knob_files(map(_cgroup, (self._root, *self._root.glob("*/"), *self._places.values())))

    def by_usage(self):
        [tier] = self._root.glob("*besteffort*")
        return {str(tier / "cpu.max"): range(1000, os.cpu_count() * 100_000)}

    @contextmanager
    def running(self, peer):
        """With the node's cgroups, /proc, /sys and kubelet. It has no NRI socket, as on the stand-in node."""
        shutil.rmtree(SCRATCH, ignore_errors=True)
        for name in ("account", "empty"):
            (SCRATCH / name).mkdir(parents=True)
        (SCRATCH / "account/token").write_text(self._job.agent_token)
        shutil.copy(CA, SCRATCH / "account/ca.crt")
        folders = {"cgroup-root": CGROUPS, "proc-root": "/proc", "sys-root": "/sys", "state": SCRATCH / "state"}
        folders |= dict.fromkeys(("sys-fs-root", "var-run-root"), SCRATCH / "empty")
        roots = [f"--{flag}-dir={folder}" for flag, folder in folders.items()]
        command = agents.our_command(roots)
        if peer:  # an emulated kubelet is slow to list its pods
            command = [*agents.peer_command(peer, roots, SCRATCH / "peer"), "--kubelet-sync-timeout=60s"]
        environment = self._job.environment | {"NODE_NAME": self.node_name}
        access = agents.Access(SCRATCH / "account", self.relay.port)
        (own := CGROUPS / f"footprint-{os.getpid()}").mkdir()
        command = ["sh", "-ec", 'echo $$ >$0/cgroup.procs; exec "$@"', str(own), *command]
        try:
            with agents.running(command, environment, access, SCRATCH / "log") as process:
                yield replace(process, cgroup=own)
        finally:
            remove_tree(own)

    def arrive(self, number):
        """The pod's containers are of one size, so a cgroup's limits can be judged before its owner is known."""
        pod, pods = replace(self.pods[1], name=f"new-{number}-{os.getpid()}"), "/api/v1/namespaces/default/pods"
        stored = self.api.request("POST", pods, real_pod(pod, self.node_name))
        born_s, delays_s, deadline_s = {}, {}, time.monotonic() + self.patience_s
        try:
            while len(delays_s) <= len(pod.containers):
                if time.monotonic() > deadline_s:
                    raise DemoError(f"{pod.name} has only {len(delays_s)} limited cgroups")
                time.sleep(POLL_S)
                own = next(iter(born_s), None) or self._folder(stored)
                for folder in {own, *own.glob("*/")} - delays_s.keys() if own else ():
                    born_s = {own: time.monotonic(), folder: time.monotonic()} | born_s
                    inside = pod.containers if folder == own else pod.containers[:1]
                    with suppress(OSError):  # its controllers come a moment later
                        if not wrong(self.work.limits(_cgroup(folder), inside)):
                            delays_s[folder] = time.monotonic() - born_s[folder]
        finally:
            self.api.request("DELETE", f"{pods}/{pod.name}")
        return delays_s.pop(own), max(delays_s.values())

    def _folder(self, stored):
        pattern = stored["metadata"]["uid"].replace("-", "[-_]")
        return next(self._root.glob(f"*/*pod{pattern}*"), None)


def _cgroup(folder):
    return os.path.relpath(folder, CGROUPS)


def _put_back(originals):
    """So that the next agent finds the kubelet's values. A CPU set that is in use cannot be emptied again."""
    for path, text in originals.items():
        if text.strip() and path.read_text() != text:
            path.write_text(text)


def main():
    job = msgspec.json.decode(sys.stdin.read(), type=Job)
    try:
        with tidy_exit() as stack:
            outcome = Run(RealNode(stack, job), job.plan, job.peer and Path(job.peer)).measure()
    except DemoError as error:
        sys.exit(str(error))
    for name in ("kubelet_requests_per_minute", "kubelet_kib_per_minute"):  # they pass by the relay
        del outcome.figures[name]
    sys.stdout.buffer.write(msgspec.json.encode(outcome))


if __name__ == "__main__":
    main()
