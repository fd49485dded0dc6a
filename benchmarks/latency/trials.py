"""One scenario's processes, and one trial on them: put a setting in force, measure, take it back."""

import itertools
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import psutil
from msgspec import Struct, field
from msgspec.structs import astuple, replace

from benchmarks.latency.arrivals import arrivals_s
from benchmarks.latency.daemon import Daemon
from benchmarks.latency.peer import Peer
from benchmarks.latency.programs import Batch, Service
from benchmarks.latency.results import Trial
from benchmarks.latency.scenarios import Scenario
from benchmarks.latency.settings import Setting
from benchmarks.latency.tree import Tree
from koordlet.demo.errors import DemoError
from koordlet.demo.workloads import percentile

# What a hypervisor takes lands in p99, whatever the setting. Such a trial is repeated, and the calmest try counts.
MAX_STOLEN_CORES, MAX_TRIES = 0.02, 3
_SLICE_S = 0.1  # while a setting is switched, the service gets its load in slices of this length
_TIMEOUT_S = 20
_FIRST_SAMPLE_S = 2.2  # two ticks
_FEWEST_BATCH_CPUS = 2  # suppression by cpuset goes no lower, so on two CPUs it has nothing to take
_CPUCLOCK_SCHED = 2


class _Counters(Struct, frozen=True):
    wall_s: float
    batch_units: float
    batch_s: float
    service_s: float
    stalled_s: float
    agent_s: float
    idle_s: float
    stolen_s: float

    def rates_since(self, before: "_Counters") -> "_Counters":
        pairs = zip(astuple(self), astuple(before), strict=True)
        return _Counters(*((now - then) / (self.wall_s - before.wall_s) for now, then in pairs))


class Rig(Struct):
    scenario: Scenario
    cpus: int
    tree: Tree
    service: Service
    batch: Batch
    daemon: Daemon | None
    peers: Mapping[str, Peer]
    check_warnings: Callable[[list[str]], None]
    slices: Iterator[int] = field(default_factory=itertools.count)

    def trial(self, setting: Setting, round_number: int, due_s: list[float], seconds: float, warm_up_s: float) -> Trial:
        began_s = time.monotonic()
        self.batch.set_running(setting.family != "alone")
        with self._in_force(setting) as agent:
            self._load(self.scenario, warm_up_s, f"warm-up {round_number}")
            tries = [self._measure(agent, due_s, seconds)]
            while tries[-1][0].stolen_s > MAX_STOLEN_CORES and len(tries) < MAX_TRIES:
                tries.append(self._measure(agent, due_s, seconds))
            rates, latencies_ms, writes = min(tries, key=lambda each: each[0].stolen_s)
        return Trial(
            setting.name,
            round_number,
            p99_ms=percentile(latencies_ms, 99),
            p50_ms=percentile(latencies_ms, 50),
            requests=len(latencies_ms),
            batch_units_per_s=rates.batch_units,
            batch_cores=rates.batch_s,
            service_cores=rates.service_s,
            service_stall_percent=rates.stalled_s * 100,
            agent_millicores=rates.agent_s * 1000,
            agent_writes=writes,
            other_cores=max(self.cpus - rates.idle_s - rates.batch_s - rates.service_s - rates.agent_s, 0),
            overhead_s=time.monotonic() - began_s - seconds,
            repeats=len(tries) - 1,
        )

    def _measure(
        self, agent: "subprocess.Popen[str] | None", due_s: list[float], seconds: float
    ) -> tuple[_Counters, list[float], int]:
        writes, before = self._writes(), self._counters(agent)
        self.service.begin(due_s, seconds)
        latencies_ms = self.service.finish()
        return self._counters(agent).rates_since(before), latencies_ms, self._writes() - writes

    @contextmanager
    def _in_force(self, setting: Setting) -> Iterator["subprocess.Popen[str] | None"]:
        """Yields the agent's process, if the setting has one. Every trial starts from the kubelet's values."""
        untouched = self.tree.controls()

        def changed() -> bool:
            return self.tree.controls() != untouched

        if setting.gate:
            daemon = self.daemon
            daemon.set_running(True)
            daemon.configure(setting.spec)
            self._load_until("the agent to tick", daemon.has_ticked)
            if setting.family in ("quota", "burst"):
                self._load_until(f"{setting.name} to change a cgroup", changed)
            elif setting.family == "cpuset" and self.cpus > _FEWEST_BATCH_CPUS:
                self._load(self.scenario, _FIRST_SAMPLE_S, "first sample")
            yield daemon.process
            daemon.configure({})
            self._load_until(f"{setting.name} to be undone", lambda: daemon.has_ticked() and not changed())
            daemon.set_running(False)
        elif peer := self.peers.get(setting.name):
            peer.set_running(True)
            self._load_until("the peer to change a cgroup", lambda: peer.check() and changed())
            yield peer.process
            peer.check()
            peer.set_running(False)
            self.tree.put_back(untouched)
        elif setting.family == "idle":
            self.tree.set_batch_idle()
            yield None
            self.tree.clear_batch_idle()
        else:
            yield None
        if changed():
            raise DemoError(f"the cgroups are not as they were before {setting.name}")

    def _load_until(self, what: str, condition: Callable[[], bool]) -> None:
        """The load never pauses, so that an agent's samples are those of a busy service."""
        deadline_s = time.monotonic() + _TIMEOUT_S
        self._load_slice()
        while not condition():
            if time.monotonic() > deadline_s:
                raise DemoError(f"waited {_TIMEOUT_S} s for {what}")
            self._load_slice()

    def _load_slice(self) -> None:
        self._load(replace(self.scenario, shape="steady"), _SLICE_S, f"slice {next(self.slices)}")

    def _load(self, scenario: Scenario, seconds: float, seed: str) -> None:
        self.service.begin(arrivals_s(scenario, self.cpus, seconds, seed), seconds)
        self.service.finish()
        if self.daemon:
            self.check_warnings(self.daemon.warnings())

    def _writes(self) -> int:
        return self.daemon.writes() if self.daemon else 0

    def _counters(self, agent: "subprocess.Popen[str] | None") -> _Counters:
        service, *batch = self.tree.pods
        node = psutil.cpu_times()
        return _Counters(
            time.monotonic(),
            self.batch.units(),
            sum(map(self.tree.used_s, batch)),
            self.tree.used_s(service),
            self.tree.stalled_s(service),
            _cpu_s(agent.pid) if agent else 0,
            node.idle + node.iowait,
            node.steal,
        )


def _cpu_s(pid: int) -> float:
    """The process's CPU clock, as clock_getcpuclockid(3) names it. /proc counts in steps of 10 ms."""
    return time.clock_gettime(~pid << 3 | _CPUCLOCK_SCHED)
