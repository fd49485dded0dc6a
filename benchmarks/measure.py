"""One run of the agent on one node: first a steady period, then edits of the NodeSLO."""

import random
import time
from pathlib import Path

import psutil
from inotify_simple import INotify, flags
from msgspec import Struct

from benchmarks import scenario
from cgroups.knobs import CPU_QUOTA_US
from koordlet.api.names import BATCH_CPU
from koordlet.demo.agent import Agent, total
from koordlet.demo.errors import DemoError
from koordlet.demo.node import Node, container_cgroup
from koordlet.demo.objects import MIB, Pod, node_object
from koordlet.demo.workloads import percentile
from tests.support.apiserver import ApiServer

_SCRAPE_EVERY_S = 15
_WARM_UP_S = 11  # the agent watches a new pod's files closely for 10 s
_EDIT_TIMEOUT_MS = 10_000


class Figures(Struct, frozen=True):
    peak_rss_mib: float
    steady_millicores: float
    steady_writes: int
    steady_api_calls: int
    edit_first_file_p95_ms: float
    edit_last_file_p95_ms: float
    edit_cpu_ms: float
    files_per_edit: int


class Run(Struct):
    server: ApiServer
    agent: Agent
    node: Node
    node_name: str
    pods: list[Pod]

    def measure(self, steady_s: float, edits: int) -> Figures:
        self._warm_up()
        millicores, writes, api_calls = self._steady(steady_s)
        files = [path for path, _ in scenario.bursts_us(self.node, self.pods, 0)]
        began_s, before_s = time.monotonic(), self._cpu_s()
        with INotify() as inotify:
            watches = {inotify.add_watch(path, flags.CLOSE_WRITE) for path in files}
            delays_s = [self._edit(inotify, watches, burst_percent=50 + n % 2 * 25) for n in range(edits)]
        edits_cpu_s = self._cpu_s() - before_s - millicores / 1000 * (time.monotonic() - began_s)
        if warnings := self.agent.warnings():
            raise DemoError(f"the agent warns, so it is not fully at work: {warnings[0]}")
        first_ms, last_ms = (percentile(each, 95) * 1000 for each in zip(*delays_s, strict=True))
        return Figures(
            self._peak_rss_mib(),
            millicores,
            writes,
            api_calls,
            first_ms,
            last_ms,
            edits_cpu_s / edits * 1000,
            len(files),
        )

    def _warm_up(self) -> None:
        """Until each of the five policies has shown that it is at work."""
        agent, starved = self.agent, self.pods[0]
        agent.wait_for("its first tick", lambda: agent.logged("ready"))
        time.sleep(_WARM_UP_S)
        agent.wait_for("all policies", lambda: {w["policy"] for w in agent.logged("wrote")} >= {*scenario.POLICIES})
        quota = Path(self.node.tree.file(container_cgroup(starved, starved.containers[-1].name), CPU_QUOTA_US))
        agent.wait_for("quota burst", lambda: quota.read_text().split()[:1] == [str(scenario.STARVED_CEILING_US)])
        node = node_object(self.node_name, self.node.size)
        agent.wait_for("capacity", lambda: int(self.server.get(node)["status"]["allocatable"].get(BATCH_CPU, "0")[0]))
        agent.finish_tick()

    def _steady(self, steady_s: float) -> tuple[float, int, int]:
        """Millicores, writes and API calls. The period ends with a scrape, which it pays for."""
        first = last = self._counters()
        began_s, before_s = time.monotonic(), self._cpu_s()
        while (left_s := began_s + steady_s - time.monotonic()) > 0:
            time.sleep(min(left_s, _SCRAPE_EVERY_S))
            last = self._counters()
        millicores = (self._cpu_s() - before_s) / (time.monotonic() - began_s) * 1000

        def rise(metric: str) -> int:
            return round(total(last, f"koordlet_{metric}_total") - total(first, f"koordlet_{metric}_total"))

        return millicores, rise("writes") + rise("write_refusals"), rise("api_requests")

    def _counters(self) -> str:
        """A scrape, less the rare question whether the reports' CRDs have come, which is no tick's."""
        return "\n".join(line for line in self.agent.scrape().splitlines() if 'code="404"' not in line)

    def _edit(self, inotify: INotify, watches: set[int], burst_percent: int) -> tuple[float, float]:
        """Seconds from just before the request until the first and the last file has been written."""
        nodeslo = scenario.nodeslo(self.node_name, burst_percent)
        path, waiting, seen_s = self.server.path_of(nodeslo), set(watches), []
        time.sleep(random.uniform(0.5, 1.5))  # so that edits meet the agent's tick at every phase
        began_s = time.monotonic()
        self.server.request("PATCH", path, {"spec": nodeslo["spec"]})
        while waiting:
            events = inotify.read(timeout=_EDIT_TIMEOUT_MS)
            if not events:
                raise DemoError(f"{len(waiting)} files were not written after an edit")
            seen_s.append(time.monotonic() - began_s)
            waiting -= {event.wd for event in events}
            time.sleep(0.001)  # waking for every file would take CPU from the agent
        for file, burst_us in scenario.bursts_us(self.node, self.pods, burst_percent):
            if int(Path(file).read_text()) != burst_us:
                raise DemoError(f"{file} does not hold {burst_us} after an edit")
        return seen_s[0], seen_s[-1]

    def _cpu_s(self) -> float:
        times = psutil.Process(self.agent.process.pid).cpu_times()
        return times.user + times.system

    def _peak_rss_mib(self) -> float:
        status = Path(f"/proc/{self.agent.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / MIB
