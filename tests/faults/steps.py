"""One walk: a modelled node, the real agent on it, and the steps that may come next."""

import random
from functools import partial

from tests.conformance.node import Node
from tests.conformance.play import LAYOUTS
from tests.faults.agent import Agent
from tests.faults.kernel import CPUS, WHOLE_CACHE, Kernel, put
from tests.faults.kubelet import Kubelet
from tests.faults.load import Load
from tests.faults.promises import Promises
from tests.faults.settings import PAUSE, RATIO, RESERVATION, Settings
from tests.faults.syscalls import Syscalls, Trap
from tests.support.read_back import reads_back

_LAYOUTS = ("v2-systemd", "v1-cgroupfs", "v2-cgroupfs", "v1-docker")
_KUBELETS = ("v1.30.14", "v1.34.3-gke.100", "v1.37.3")
_UPGRADE_AT, _UPGRADE_TO = 2 / 3, "v1.36.8+k3s1"  # of a walk's steps
_MAX_PODS = 4
_GATES = (
    *("BatchResource", "CPUBurst", "CgroupReconcile", "BECPUSuppress", "PressureGuard", "CPUSetAllocator"),
    *("UnsetCPUQuota", "CPUNormalization", "RdtResctrl", "SystemConfig", "OOMScoreAdj"),
)
# How often each step is taken.
_WEIGHTS = {
    "edit_nodeslo": 10,
    "edit_config_map": 4,
    "annotate_node": 3,
    "annotate_pod": 4,
    "start_pod": 7,
    "resize_pod": 7,
    "restart_container": 4,
    "rebuild_pod": 1,
    "delete_pod": 3,
    "go_on": 14,
    "rewrite": 3,
    "write_foreign": 5,
    "change_load": 4,
    "wait": 4,
    "settle": 4,
    "refuse": 2,
    "fill_state_folder": 2,
    "block_reclaim": 1,
    "set_trap": 9,
    "kill": 1,
    "terminate": 2,
    "restore": 1,
    "take_over": 1,
}


class Walk:
    def __init__(self, seed, folder, patch, tally):
        self.rng = rng = random.Random(seed)
        self.steps, self.tally = [], tally
        layout = LAYOUTS[_LAYOUTS[seed % len(_LAYOUTS)]]
        node = Node(folder, layout | {"cpus": CPUS, "resctrl": {"schemata": WHOLE_CACHE, "cbm_mask": "3ff"}}, {})
        self.kernel = Kernel(str(folder), v2=node.v2, period_us=rng.choice([100_000, 50_000]))
        self.kubelet = Kubelet(rng, self.kernel, node, self._kubelet_was_refused)
        self.settings = Settings(rng, _KUBELETS[seed % len(_KUBELETS)], lending=seed % 5 < 3)
        self.promises = Promises(self.kernel, self.kubelet, self.settings)
        self.syscalls = Syscalls(self.kernel, patch, tally)
        self.agent = Agent(self.promises, self.syscalls)
        self.meddled = rng.random() < 0.5  # others write values of their own, and so are in the agent's way
        self.load = Load(self.kernel, self.kubelet)
        self._gates = frozenset(_GATES)

    def run(self, steps):
        for _ in range(2):
            self.kubelet.advance(self.kubelet.add(), 9)
        self.steps += [f"at first: {self.edit_nodeslo()}", f"at first: {self.change_load()}"]
        for step in range(steps):
            if step == int(steps * _UPGRADE_AT) and not reads_back(self.settings.kubelet_version):
                self.steps.append("the kubelet is upgraded")
                self.settings.upgrade_kubelet(_UPGRADE_TO)
            [name] = self.rng.choices(list(_WEIGHTS), _WEIGHTS.values())
            self.steps.append(name)
            self.agent.raced = False
            self.steps[-1] += f" {getattr(self, name)() or ''}"
            if not self.agent.pipeline and self.rng.random() < 0.4:
                self._start()
            elif self.agent.pipeline and name not in ("wait", "settle") and self.rng.random() < 0.8:
                self._tick(0.5)
            self.agent.rehearse_restore()
            self.tally["steps"] += 1
        self.steps.append("the last restore")
        self.agent.kill()
        self.syscalls.trap, self.syscalls.refused, self.agent.raced = None, set(), False
        assert self.agent.restore()

    def edit_nodeslo(self):
        return self.settings.edit_nodeslo()

    def edit_config_map(self):
        return self.settings.edit_config_map()

    def annotate_node(self):
        return self.settings.annotate(
            PAUSE if self.settings.paused else self.rng.choice([PAUSE, RATIO, RATIO, RESERVATION])
        )

    def annotate_pod(self):
        return self.kubelet.pods and self.kubelet.annotate(self.rng.choice(self.kubelet.pods))

    def start_pod(self):
        return self._advance(self.kubelet.add()) if len(self.kubelet.pods) < _MAX_PODS else self.go_on()

    def resize_pod(self):
        if pod := self._idle_pod(lambda pod: "cpu" in pod.spec["app"]):
            pod.job, pod.may_wait = self.kubelet.resize(pod), self.agent.may_block
            return self._advance(pod), pod.spec
        return None

    def restart_container(self):
        """Also in mid-resize."""
        pods = [pod for pod in self.kubelet.pods if pod.job and pod.job.__name__ == "resize"]
        if pods and self.rng.random() < 0.3:
            self.kubelet.replace_container(pods[0], same_path=True)
            return pods[0].name
        return self._begin(self.kubelet.restart)

    def rebuild_pod(self):
        return self._begin(self.kubelet.rebuild)

    def delete_pod(self):
        return self._begin(self.kubelet.delete)

    def go_on(self):
        busy = [pod for pod in self.kubelet.pods if pod.job]
        return busy and self._advance(self.rng.choice(busy))

    def rewrite(self):
        pod = self._idle_pod() if self.rng.random() < 0.5 else None
        return (pod.name, self.kubelet.update(pod)) if pod else self.kubelet.reset_tiers()

    def write_foreign(self):
        return self.kubelet.write_foreign(racing=self.agent.raced) if self.meddled else self.go_on()

    def change_load(self):
        return self.load.change(self.rng)

    def wait(self):
        for _ in range(2):
            self._tick(self.rng.choice([1, 1, 1, 12, 70]))

    def settle(self):
        """Five quiet seconds, within which the files must come to what the settings say."""
        agent, syscalls, promises = self.agent, self.syscalls, self.promises
        if not agent.pipeline or self.settings.paused:
            return
        syscalls.trap, syscalls.slow = None, False
        agent.unblock()
        if self.rng.random() < 0.5:  # drift, which no object tells of
            self._tick(1)
            for pod in self.kubelet.pods:
                self.kubelet.update(pod)
        planned, before, troubled = agent.plan(), dict(self.kernel.now), set()
        for _ in range(5):
            self._tick(1)
            troubled |= {each.subject for each in agent.notices if each.reason in ("WriteRefused", "JournalUnwritable")}
        excused = partial(self._is_excused, troubled)
        promises.off_is_undone(excused)
        promises.services_keep_their_room(excused)
        promises.settings_are_in_force(agent.notices, excused)
        if syscalls.room_bytes is None:
            promises.plan_is_fulfilled(planned, before, excused)
        lasting = {notice.reason for notice in agent.notices}
        if not (self.meddled or syscalls.refused):
            assert "WriteRefused" not in lasting, f"promise 5: nothing is in the way, yet {agent.notices}"
        assert syscalls.room_bytes is not None or "JournalUnwritable" not in lasting, "promise 5: there is room again"
        for pod in self.kubelet.pods if not (self.meddled or troubled or syscalls.room_bytes is not None) else ():
            for cgroup in () if pod.job or pod.paused else self.kernel.below(pod.cgroup):
                for knob in ("cpu.max", "memory.max"):  # the pod's status has shown what the kubelet wrote
                    self.kernel.doubts.pop((cgroup, knob), None)
        self.tally["settlings without an excuse"] += not troubled

    def _is_excused(self, troubled, place):
        """One refusal can hold up the rest of its pod's files, and a tier's. One that is no pod's excuses all."""
        pod, names = self.kubelet.pod_at(place), {subject and subject.name for subject in troubled}
        return bool(names) and (None in names or not pod or pod.name in names)

    def refuse(self):
        ours = [file for file, values in self.kernel.ours.items() if values]
        self.syscalls.refused = set(self.rng.sample(ours, len(ours) // 3)) if self.rng.random() < 0.25 else set()
        return sorted(self.syscalls.refused)

    def fill_state_folder(self):
        self.syscalls.room_bytes = self.rng.choice([0, 300, 3000]) if self.rng.random() < 0.25 else None
        return f"room for {self.syscalls.room_bytes} bytes"

    def block_reclaim(self):
        self.syscalls.slow = self.rng.random() < 0.4
        self.agent.unblock()
        return self.syscalls.slow

    def set_trap(self):
        rng = self.rng
        fault = rng.choice(["crash before", "crash after", "crash in", "race after", "race after"])
        kinds = ("record",) if fault == "crash in" else rng.choice([("write",), ("write", "record", "rename")])
        passing = rng.choice([0, 1, 2, 3, rng.randrange(20)])
        self.syscalls.trap = Trap(kinds, passing, fault, self._race if fault == "race after" else rng.random())
        return fault, kinds, passing

    def kill(self):
        self.agent.kill()

    def terminate(self):
        if self.agent.pipeline and self._tick(0.5):
            self.agent.terminate()
            for pod in self.kubelet.pods:
                pod.may_wait &= self.agent.may_block

    def restore(self):
        self.agent.kill()
        self.meddled |= any(self.kernel.doubts.values())  # without the pods' status, it may put back an old size
        return self.agent.restore()

    def take_over(self):
        """Koordinator's agent has run meanwhile, and happens to have written nothing."""
        if not (self.meddled or any(pod.job for pod in self.kubelet.pods) or any(self.kernel.doubts.values())):
            self.agent.kill()
            put(f"{self.agent.state_dir}/koordlet.sock", "")
            self._start()
            (self.agent.state_dir / "koordlet.sock").unlink()

    def _start(self):
        if self.rng.random() < 0.3:
            self._gates = frozenset(gate for gate in _GATES if self.rng.random() < 0.85)
        self.steps.append(f"  the agent starts, without {sorted(set(_GATES) - self._gates)}")
        agent, syscalls = self.agent, self.syscalls
        self._pass(1)
        self.promises.started(self._gates)
        planned = agent.plan() if self.rng.random() < 0.5 else None
        agent.start(self._gates)
        if agent.pipeline and self._tick(0) and planned is not None:
            refused = any(notice.reason == "WriteRefused" for notice in agent.notices)
            if not (agent.raced or refused or syscalls.found_full or syscalls.blocked):
                self.promises.plan_came_true(planned, agent.writes)
                self.tally["first passes as planned"] += 1

    def _tick(self, seconds):
        self._pass(seconds)
        if not self.agent.pipeline:
            return False
        self.tally["ticks"] += 1
        survived = self.agent.tick()
        self.steps += [
            f"    {w.result} {w.owner} {w.file} {w.old!r} -> {w.new!r}" for w in self.agent.writes if survived
        ]
        self.steps += [] if survived else ["    the agent crashes"]
        return survived

    def _pass(self, seconds):
        self.agent.now_s += seconds
        self.load.run_for(seconds)

    def _race(self):
        """The node goes on between two of the agent's writes."""
        self.agent.raced = True
        name = self.rng.choice(["start_pod", "restart_container", "rebuild_pod", "go_on", "rewrite", "write_foreign"])
        self.steps.append(f"  meanwhile: {name} {getattr(self, name)() or ''}")

    def _idle_pod(self, fits=lambda _: True):
        pods = [pod for pod in self.kubelet.pods if not pod.job and fits(pod)]
        return self.rng.choice(pods) if pods else None

    def _begin(self, job):
        if pod := self._idle_pod():
            pod.job = job(pod)
            return self._advance(pod)
        return None

    def _advance(self, pod):
        self.kubelet.advance(pod, stages := self.rng.choice([1, 1, 2, 3, 9]))
        return f"{pod.name} ({pod.cgroup[-12:]}), {stages} stages, then {pod.job.__name__ if pod.job else 'idle'}"

    def _kubelet_was_refused(self, pod, *write, resizing):
        # The agent has tried to step aside, and the walk has refused it.
        refused = (notice.subject for notice in self.agent.notices if notice.reason == "WriteRefused")
        pod.may_wait |= any(subject and subject.name == pod.name for subject in refused)
        self.promises.kubelet_was_refused(pod, *write, resizing=resizing)
        self.tally["resizes that had to wait"] += 1
