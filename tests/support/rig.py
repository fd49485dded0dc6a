"""The real pipeline on a made-up node, in this process and on a clock that the test moves."""

import copy

from koordlet.agent import oneshot
from koordlet.agent.gates import Gates
from koordlet.agent.pipeline import Clock, Pipeline
from koordlet.agent.wiring import Config
from koordlet.api.installation import STANDARD
from koordlet.cluster.evictions import Evictions
from koordlet.cluster.manifests import ManifestSource
from koordlet.enforce.writer import Writer
from koordlet.features import FEATURES
from koordlet.host.kernel import Host, Roots
from koordlet.model.snapshot import Intervals
from tests.conformance.node import KNOBS, NODE_NAME, Node
from tests.conformance.play import LAYOUTS, overlay
from tests.support.needs import need_cgroup_v1

GIB = 2**30
JOB = {"qos": "BE", "containers": {"main": {"limits": {"batch-cpu": 500, "batch-memory": "2Gi"}}}}
WEB = {"qos": "LS", "containers": {"app": {"requests": {"memory": "1Gi"}, "limits": {"cpu": 2, "memory": "2Gi"}}}}
HOT = overlay(WEB, {"containers": {"app": {"uses": {"cpu": 2, "throttled": 1}}}})
BURST = {"cpuBurstStrategy": {"policy": "cpuBurstOnly"}}
AUTO = {"cpuBurstStrategy": {"policy": "auto"}}
PROTECT = {"resourceQOSStrategy": {"lsClass": {"memoryQOS": {"enable": True, "minLimitPercent": 50}}}}
PAUSED = {"annotations": {"koordlet.koordinator.sh/pause": "true"}}
GATES = ("BatchResource", "CPUBurst", "CgroupReconcile", "RdtResctrl", "BatchCapacity")


def resized(limit, actuated):
    return {"web": {"containers": {"app": {"limits": {"cpu": limit}, "enacted": {"limits": {"cpu": actuated}}}}}}


class Crash(BaseException):
    """Ends the agent where it stands, as no `except Exception` catches it."""


def intercept_writes(monkeypatch, hook):
    """Call `hook(write, proceed)` in place of every backend's writes. `proceed()` makes the write."""
    monkeypatch.setattr(Writer, "call_kernel", lambda _, write, proceed: hook(write, proceed))


class Rig:
    """Pods and hosts are described as in the conformance cases. Pods are trusted, unless `trusted=False`."""

    patient = True  # a tick waits for the threads that lower memory limits, which a busy machine runs late
    installation = STANDARD

    def __init__(self, folder, pods, *, layout="v2-systemd", host=None, gates=GATES, features=FEATURES, **objects):
        if LAYOUTS[layout].get("real"):
            need_cgroup_v1()
        folder.mkdir()
        self.node = Node(folder, LAYOUTS[layout] | {"cpus": 16} | (host or {}), pods)
        self.case = {"pods": copy.deepcopy(pods), "trusted": True, **objects}
        self.roots = Roots(*(folder / name for name in ("cgroup", "proc", "sys/fs", "sys", "kubelet")))
        self.state_dir = folder / "state"
        self.gates, self.features = gates, features
        self.now_s = 1000.0
        self.evictions = Evictions(clock=lambda: self.now_s)
        self.pipeline = self.state = self.status = None
        self.before = self.node.read()
        self.edit()

    def edit(self, **changes):
        """Maps merge, but for the NodeSLO, which is replaced. A pod that is set to None is deleted."""
        self.case = overlay(self.case, changes) | {key: changes[key] for key in changes.keys() & {"nodeslo"}}
        self.case["pods"] = {name: pod for name, pod in self.case["pods"].items() if pod is not None}
        self.load(self.node.write_manifests(self.case))
        return self

    def load(self, manifests):
        source = ManifestSource(manifests, NODE_NAME, self.installation)
        source.load()
        self.state = source.inputs().state

    def start(self, *, dry_run=False, intervals=Intervals()):  # noqa: B008
        """Any earlier agent dies as if by `kill -9`."""
        self.kill()
        clock = Clock(lambda: self.now_s, lambda: 1.8e9 + self.now_s)
        gates = Gates(frozenset(self.gates))
        self.pipeline = Pipeline(
            Host(self.roots), self.state_dir, gates, intervals, dry_run=dry_run, clock=clock, features=self.features
        )
        self.pipeline._enforcer._cgroups._reclaimer._patient = self.patient
        return self

    def tick(self, seconds=1):
        """One tick a second. Returns all their writes."""
        if self.pipeline is None:
            self.start()
        writes = []
        for _ in range(seconds):
            self.now_s += 1
            self.node._tick(self.now_s)
            self.status = self.pipeline.tick(self.state, self.evictions.attempts())
            self.evictions.submit(self.status.evictions)
            self.evictions.flush()
            writes += self.status.writes
        return writes

    def kill(self):
        if self.pipeline:
            self.pipeline.close()
        self.pipeline = None

    def restore(self):
        self.kill()
        return oneshot.restore(Config(self.roots, self.state_dir))

    def __getitem__(self, target_and_knob):
        text = self.node.value(*target_and_knob) if target_and_knob[1] in KNOBS else self.node.read()[target_and_knob]
        return int(text) if text.isdigit() else text

    def __setitem__(self, target_and_knob, value):
        self.node.write(*target_and_knob, value)

    def changed(self):
        return {key: value for key, value in self.node.read().items() if self.before.get(key) != value}

    @property
    def warnings(self):
        return "\n".join(map(str, self.status.notices))

    def close(self):
        self.kill()
        self.node.close()
