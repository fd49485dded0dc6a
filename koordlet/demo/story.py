"""The demo, step by step. Every figure comes from the agent's log, its metrics or the node's files."""

import json
import tempfile
from contextlib import ExitStack
from pathlib import Path

from koordlet.demo import objects, workloads
from koordlet.demo.agent import Agent, restore, running_agent
from koordlet.demo.counters import counting
from koordlet.demo.errors import DemoError, NoScratchError
from koordlet.demo.load import Workload
from koordlet.demo.node import Node, container_cgroup
from koordlet.demo.objects import GIB, MIB, Container, Document, Pod, Size
from koordlet.demo.processes import tidy_exit
from koordlet.demo.scratch import Scratch, scratch_cgroups
from koordlet.demo.screen import Screen, size
from koordlet.enforce.journal import replace_file

_NODE_NAME, _NODE_SIZE = "demo", Size(8000, 16 * GIB)
_WEB = Pod("web", (Container("app", Size(100, 256 * MIB), Size(200, 512 * MIB), used=Size(100, 200 * MIB)),))
_DB = Pod("db", (Container("sql", Size(4000, 8 * GIB), Size(6000, 8 * GIB), used=Size(600, 2 * GIB)),))
_TRAIN = Pod("train", (Container("job", Size(250, GIB), Size(250, 2 * GIB), used=Size(250, GIB)),), batch=True)
_JOB_SAMPLE_S = 1

_BURST: Document = {"cpuBurstStrategy": {"policy": "cpuBurstOnly", "cpuBurstPercent": 100}}
_CLASSES: Document = {
    "resourceQOSStrategy": {
        "lsClass": {"memoryQOS": {"enable": True, "minLimitPercent": 50}},
        "beClass": {"resctrlQOS": {"enable": True, "catRangeEndPercent": 30, "mbaPercent": 50}},
    }
}
_SHOWN_METRICS = ("koordlet_reclaimed_capacity", "koordlet_pods{", "koordlet_writes_total", "koordlet_tick_duration")


def run_demo(*, folders: bool) -> None:
    screen = Screen()
    screen.say("koordlet lends the CPU and memory that services leave idle to batch pods, and keeps the services fast.")
    try:
        with tidy_exit() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="koordlet-demo-")))
            screen.step("A small node")
            scratch = _choose_cgroups(stack, screen, folders=folders)
            _Demo(stack, screen, Node(folder, _NODE_SIZE, (_WEB, _DB, _TRAIN), scratch)).run()
    except BrokenPipeError:
        raise  # the reader has gone, as under `| head`
    except OSError as error:
        raise DemoError(f"the demo cannot go on: {error}") from error
    screen.say(f"The demo's processes{', cgroups' if scratch else ''} and folders are removed.")


def _choose_cgroups(stack: ExitStack, screen: Screen, *, folders: bool) -> Scratch | None:
    try:
        if folders:
            raise NoScratchError("--folders is given")
        scratch = stack.enter_context(scratch_cgroups())
    except NoScratchError as cause:
        screen.say(
            f"Plain folders stand in for the kernel, as {cause}. The agent and its writes are real, "
            "but the pods run nothing: their usage is simulated, and no latency is measured."
        )
        return None
    screen.say(
        f"CPU is real: the pods are scratch cgroups ({'v2' if scratch.v2 else 'v1'}) of this kernel, under "
        f"{scratch.cpu}, and web and train run real processes. Memory files, resctrl and /proc are plain folders."
    )
    return scratch


class _Demo:
    def __init__(self, stack: ExitStack, screen: Screen, node: Node) -> None:
        self._stack, self._screen, self._node = stack, screen, node
        self._manifests = node.folder / "manifests"
        self._writes_shown = 0

    def run(self) -> None:
        node, pods = self._node, (_WEB, _DB, _TRAIN)
        self._screen.say(f"The node has {size(node.size)} (1000m is one CPU), and these pods:")
        self._screen.pods(pods)
        self._manifests.mkdir()
        items = [objects.node_object(_NODE_NAME, node.size), objects.colocation_object()]
        items += (objects.pod_object(pod, _NODE_NAME) for pod in pods)
        (self._manifests / "node.json").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
        self._stack.enter_context(counting(node, every_s=0.02))
        service, job = self._workload(_WEB, "service"), self._workload(_TRAIN, "batch")
        originals = node.contents()

        agent = self._start_agent(job)
        self._show_capacity(agent)
        self._turn_on_burst(agent, service)
        self._set_classes(agent)
        self._show_metrics(agent)
        self._undo(agent, originals)

    def _workload(self, pod: Pod, kind: str) -> Workload | None:
        cgroup = container_cgroup(pod, pod.containers[0].name)
        return Workload(self._stack, self._node, cgroup, kind) if self._node.scratch else None

    def _start_agent(self, job: Workload | None) -> Agent:
        self._screen.step("The agent starts, and limits the batch pod")
        self._screen.say(
            "train asks for batch-cpu and batch-memory, which the kubelet does not enforce. "
            "`koordlet run` does; here it reads its objects from a folder, in place of an API server. "
            "These are its writes, from its log. Quotas are microseconds of CPU in each 100 ms."
        )
        unlimited_milli = job.used_milli(_JOB_SAMPLE_S) if job else 0
        agent = self._stack.enter_context(running_agent(self._node, _NODE_NAME, f"--manifests={self._manifests}"))
        self._show_writes(agent, "BatchResource")
        if job:
            self._screen.say(f"train used {unlimited_milli:.0f}m before, and {job.used_milli(_JOB_SAMPLE_S):.0f}m now.")
        return agent

    def _show_capacity(self, agent: Agent) -> None:
        self._screen.step("What the services leave idle is offered to batch pods")
        reserved_milli = sum(container.request.cpu_milli for pod in (_WEB, _DB) for container in pod.containers)
        self._screen.say(
            f"The services reserve {reserved_milli}m, but are charged only what they use, so the figures follow "
            "their load. In a cluster, these amounts appear on the Node, and the scheduler fills them."
        )
        self._screen.capacity(agent.wait_for("capacity", lambda: agent.logged("capacity")))

    def _turn_on_burst(self, agent: Agent, service: Workload | None) -> None:
        self._screen.step("A NodeSLO turns on CPU burst")
        if service:
            self._screen.say(
                f"web gets spikes of {workloads.REQUESTS_PER_SPIKE} requests, each of "
                f"{workloads.REQUEST_CPU_S * 1000:.0f} ms of CPU. On average that is under its limit, but a spike "
                "overruns the quota of one period, and the kernel throttles it. Measuring..."
            )
        before = service.trial() if service else None
        self._screen.say("The NodeSLO holds a node's settings. This one lets services save up unused quota for spikes:")
        self._screen.spec(_BURST)
        self._write_nodeslo(_BURST)
        self._show_writes(agent, "CPUBurst")
        if service and before:
            self._screen.say("The same load again. Latency counts from the moment that a request was due.")
            self._screen.trials({"before burst": before, "after burst": service.trial()})

    def _set_classes(self, agent: Agent) -> None:
        self._screen.step("An edit protects the services' memory and cache")
        self._screen.spec(_CLASSES)
        self._write_nodeslo(_BURST | _CLASSES)
        self._show_writes(agent, "CgroupReconcile")

    def _show_metrics(self, agent: Agent) -> None:
        self._screen.step("A metrics scrape")
        series = [line for line in agent.scrape().splitlines() if not line.startswith("#")]
        shown = [line for line in series if line.startswith(_SHOWN_METRICS) and "_bucket{" not in line]
        self._screen.say(f"{len(shown)} of the {len(series)} series at http://{agent.address}/metrics, less `node`:")
        node_label = f'node="{_NODE_NAME}"'
        self._screen.quote(line.replace(f"{node_label},", "").replace(f"{{{node_label}}}", "") for line in shown)
        for warning in agent.warnings():
            self._screen.say(f"The agent warns: {warning}")

    def _undo(self, agent: Agent, originals: dict[str, str]) -> None:
        self._screen.step("Everything can be undone, even after a crash")
        agent.process.kill()
        agent.process.wait()
        changed = self._differences(originals)
        writes = restore(self._node)
        left = self._differences(originals)
        self._screen.say(f"Comparing all {len(originals)} files and folders, less usage counters, with the start:")
        killed = f"after kill -9 of the agent: {len(changed)} differ"
        restored = f"after `koordlet restore`:   {len(left)} differ ({writes} writes from its journal)"
        self._screen.quote([killed, restored])
        if left:
            raise DemoError(f"restore left changes in {', '.join(left)}")
        self._screen.say("Nothing is left.")

    def _differences(self, originals: dict[str, str]) -> list[str]:
        return sorted({path for path, _ in originals.items() ^ self._node.contents().items()})

    def _write_nodeslo(self, spec: Document) -> None:
        replace_file(self._manifests / "nodeslo.json", json.dumps(objects.nodeslo_object(_NODE_NAME, spec)).encode())

    def _show_writes(self, agent: Agent, policy: str) -> None:
        agent.wait_for(f"{policy}'s writes", lambda: any(each["policy"] == policy for each in agent.logged("wrote")))
        agent.finish_tick()
        writes = agent.logged("wrote")[self._writes_shown :]
        self._writes_shown += len(writes)
        self._screen.writes(writes)
