"""One scenario's processes, and one trial on them: put a setting in force, measure, take it back."""

import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

import psutil
from msgspec import Struct
from msgspec.structs import astuple

from benchmarks.latency.arrivals import arrivals_s
from benchmarks.latency.batch import Batch
from benchmarks.latency.client import Client, schedule
from benchmarks.latency.daemon import Daemon, write_manifests
from benchmarks.latency.histogram import own_histogram, own_percentile_ms
from benchmarks.latency.peer import Peer
from benchmarks.latency.pods import BEST_EFFORT
from benchmarks.latency.results import Trial
from benchmarks.latency.scenarios import Scenario
from benchmarks.latency.servers import SERVERS
from benchmarks.latency.settings import SCHEDULING, Setting
from benchmarks.latency.tree import Tree
from koordlet.demo.errors import DemoError
from koordlet.demo.workloads import percentile

_CPUCLOCK_SCHED = 2


class _Counters(Struct, frozen=True):
    wall_s: float
    batch_units: float
    batch_s: float
    service_s: float
    stalled_s: float
    agent_s: float
    client_s: float
    idle_s: float
    stolen_s: float

    def rates_since(self, before: "_Counters") -> "_Counters":
        pairs = zip(astuple(self), astuple(before), strict=True)
        return _Counters(*((now - then) / (self.wall_s - before.wall_s) for now, then in pairs))


class Rig(Struct):
    scenario: Scenario
    cpus: int
    tree: Tree
    client: Client
    batch: Batch
    peers: Mapping[str, Peer]
    logs: Path
    check_warnings: Callable[[list[str]], None]

    def trial(self, setting: Setting, number: int, due_s: Sequence[float], seconds: float, warm_up_s: float) -> Trial:
        """Every trial counts, however much the hypervisor took from it."""
        requests, untouched = schedule(due_s, seconds), self.tree.controls()
        warm_up = schedule(arrivals_s(self.scenario.phases, warm_up_s, f"warm-up {number}"), warm_up_s)
        with ExitStack() as stack:
            stack.callback(self.tree.put_back, untouched)
            agent = self._put_in_force(stack, setting, number)
            self.batch.set_running(setting.family != "alone")
            self.client.play(warm_up)
            if not self._is_in_force(setting, untouched):
                raise DemoError(f"{setting.name} is not in force after {warm_up_s:g} s of warm-up")
            daemon = agent if isinstance(agent, Daemon) else None
            writes, before = daemon.writes() if daemon else 0, self._counters(agent)
            served = own_histogram(SERVERS[self.scenario.server], self.client.port)
            began_s, latencies_ns, cut_s = time.time(), self.client.play(requests), 0.0
            rates = self._counters(agent).rates_since(before)
            served = own_histogram(SERVERS[self.scenario.server], self.client.port, since=served)
            if daemon:
                writes, cut_s = daemon.writes() - writes, daemon.cut_s(began_s, began_s + seconds)
                self.check_warnings(daemon.warnings())
        return Trial(
            setting.name,
            number,
            p99_ms=percentile(latencies_ns, 99) / 1e6,
            p50_ms=percentile(latencies_ns, 50) / 1e6,
            p90_ms=percentile(latencies_ns, 90) / 1e6,
            own_p50_ms=own_percentile_ms(served, 50),
            own_p90_ms=own_percentile_ms(served, 90),
            requests=len(latencies_ns),
            batch_units_per_s=rates.batch_units,
            batch_cores=rates.batch_s,
            service_cores=rates.service_s,
            client_cores=rates.client_s,
            idle_cores=rates.idle_s,
            stolen_cores=rates.stolen_s,
            service_stall_percent=rates.stalled_s * 100,
            agent_millicores=rates.agent_s * 1000,
            agent_writes=writes,
            cut_percent=cut_s / seconds * 100,
        )

    def _put_in_force(self, stack: ExitStack, setting: Setting, number: int) -> Daemon | Peer | None:
        if setting.ours:
            self.batch.set_running(True)  # its first samples must not be those of a resting node
            log = self.logs / f"{self.scenario.name}-{setting.name}-{number}.log"
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=self.tree.root.parent)))
            write_manifests(folder, self.tree, self.cpus, setting, self.client.port)
            return Daemon(stack, self.tree, log, {"manifests": folder})
        if peer := self.peers.get(setting.name):
            stack.callback(peer.set_running, False)
            stack.callback(peer.check)
            peer.set_running(True)
            return peer
        if setting.family in ("idle", "slice", "policy"):
            self.tree.set_idle(pod.cgroup for pod in self.tree.pods if pod.batch)
        elif setting.family == "tier":
            self.tree.set_idle([BEST_EFFORT])
        if setting.family in SCHEDULING:
            stack.callback(self.batch.set_scheduling)
            self.batch.set_scheduling(*SCHEDULING[setting.family])
        return None

    def _is_in_force(self, setting: Setting, untouched: dict[Path, str]) -> bool:
        """Batch limits are always written, so only the setting's own file shows that it acts."""
        match setting.family:
            case "quota" | "peer":
                return self.tree.is_set(BEST_EFFORT, untouched, "cpu.max", "cpu.cfs_quota_us")
            case "colocation" if setting.name == setting.family:  # a variant may do without idle pods
                return self.tree.is_set(self.tree.pods[-1].cgroup, untouched, "cpu.idle")
            case "burst":
                return self.tree.is_set(self.tree.pods[0].container, untouched, "cpu.max.burst", "cpu.cfs_burst_us")
        return True  # suppression by cpuset may have nothing to take

    def _counters(self, agent: Daemon | Peer | None) -> _Counters:
        service, node = self.tree.pods[0], psutil.cpu_times()
        return _Counters(
            time.monotonic(),
            self.batch.units(),
            self.tree.used_s(BEST_EFFORT),
            self.tree.used_s(service.cgroup),
            self.tree.stalled_s(service),
            _cpu_s(agent.process.pid) if agent else 0,
            _cpu_s(self.client.process.pid),
            node.idle + node.iowait,
            node.steal,
        )


def _cpu_s(pid: int) -> float:
    """The process's CPU clock, as clock_getcpuclockid(3) names it. /proc counts in steps of 10 ms."""
    return time.clock_gettime(~pid << 3 | _CPUCLOCK_SCHED)
