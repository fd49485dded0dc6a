"""Reads the counters that the open gates need, once per round."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import product

import psutil

from cgroups import pressure, stats
from cgroups.errors import UnreadableError
from cgroups.knobs import CPU_QUOTA_US, UNLIMITED
from koordlet.api.names import BATCH_CPU, CPU
from koordlet.api.notices import Notice
from koordlet.host.beats import BeatSampler
from koordlet.host.disks import find_disks
from koordlet.host.inventory import read_inventory
from koordlet.host.kernel import Host
from koordlet.host.numa import NumaMeter
from koordlet.host.processors import read_processors, read_topology
from koordlet.host.waits import CpuWaitMeter, MemoryStallMeter
from koordlet.model.applications import cgroup_of
from koordlet.model.snapshot import PodView, Snapshot
from koordlet.model.usage import Beat, Cpu, History, NodeMemory, PodMemory, Sample, Usage

log = logging.getLogger(__name__)

_NODE = ""  # the node's key among the cgroups' counters
_TOPOLOGY_EVERY_S = 60
_NO_PSI = "the pods' cgroups have no pressure files; PSI needs cgroup v2 or a hybrid host, and psi=1"


class Sampler:
    def __init__(self, host: Host, clock: Callable[[], float]) -> None:
        psutil.PROCFS_PATH = str(host.proc)  # process-wide, as psutil has no other way
        self._host, self._tree, self._roots = host, host.tree, host.roots
        self._clock = clock
        self.usage = Usage()
        self._problems: dict[Sample, list[Notice]] = {}
        self._kind = Sample.NOTHING
        # Counters of the last round and this one: when each was read, and its nanoseconds of CPU time.
        self._cpu_before: dict[str, tuple[float, float]] = {}
        self._cpu_now: dict[str, tuple[float, float]] = {}
        self._throttled_periods: dict[str, int] = {}
        self._topology: tuple[Cpu, ...] = ()
        self._topology_read_s = 0.0
        self._bystander_meter = CpuWaitMeter(host)
        self._stall_meter = MemoryStallMeter(host)
        self._numa_meter = NumaMeter(host)
        self._beats = BeatSampler(host, clock)

    @property
    def notices(self) -> Iterator[Notice]:
        return (notice for notices in self._problems.values() for notice in notices)

    def sample(self, snapshot: Snapshot, needs: Sample) -> None:
        """One round. A collector that fails, fails alone."""
        usage = self.usage
        usage.sampled_s = self._clock()
        usage.rounds = {kind: usage.rounds.get(kind, 0) + 1 for kind in needs}
        usage.container_cpu_milli, usage.throttled = {}, set()
        usage.node_memory, usage.pod_memory, usage.charged_bytes = None, {}, {}
        usage.memory_stalls, usage.bystander_waits = {}, {}
        self._cpu_before, self._cpu_now = self._cpu_now, {}
        watched = self._watched(snapshot) if needs & (Sample.POD_CPU | Sample.POD_MEMORY) else []
        if not watched:
            usage.pods, usage.host_applications = {}, {}
        collectors: Mapping[Sample, Callable[[], None]] = {
            Sample.NODE: partial(self._node, snapshot),
            Sample.POD_CPU: partial(self._pod_cpu, snapshot, watched),
            Sample.POD_MEMORY: partial(self._pod_memory, snapshot, watched),
            Sample.CONTAINER_CPU: partial(self._container_cpu, snapshot),
            Sample.THROTTLING: partial(self._throttling, snapshot),
            Sample.PROCESSORS: partial(self._processors, snapshot),
            Sample.BEST_EFFORT: partial(self._best_effort, snapshot),
            Sample.BYSTANDERS: partial(self._bystanders, snapshot),
            Sample.BATCH_MEMORY: partial(self._batch_memory, snapshot),
            Sample.MEMORY_STALLS: partial(self._memory_stalls, snapshot),
        }
        for kind, collector in collectors.items():
            self._problems.pop(kind, None)
            if kind in needs:
                self._run(kind, collector)

    def look(self, kind: Sample, snapshot: Snapshot) -> None:
        """At one of the kinds that keep their own time."""
        collectors: Mapping[Sample, Callable[[Snapshot], None]] = {
            Sample.PRESSURE: self._pressure,
            Sample.PROCESSORS: self._processors,
            Sample.NUMA: self._numa,
            Sample.INVENTORY: self._inventory,
            Sample.DISKS: self._disks,
            Sample.RESCTRL: self._resctrl,
        }
        self.forget(kind)
        self._run(kind, partial(collectors[kind], snapshot))
        self.usage.looks[kind, kind not in self._problems] += 1

    def forget(self, kind: Sample) -> None:
        self._problems.pop(kind, None)

    def sample_beat(self, snapshot: Snapshot, pods: Sequence[PodView]) -> None:
        self._problems.pop(Sample.CPU_WAITS, None)
        if pods:
            self._run(Sample.CPU_WAITS, partial(self._beat, snapshot, pods))

    def _run(self, kind: Sample, collector: Callable[[], None]) -> None:
        self._kind = kind
        try:
            collector()
        except Exception as error:
            log.debug("collector failed", exc_info=True)
            self._fail(error)

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """One bad file spoils only its own figure."""
        try:
            yield
        except UnreadableError as error:
            self._fail(error)

    def _fail(self, problem: object) -> None:
        name = str(self._kind.name).lower().replace("_", " ")
        self._problems.setdefault(self._kind, []).append(Notice("CollectorFailed", f"cannot sample {name}: {problem}"))

    def _watched(self, snapshot: Snapshot) -> list[tuple[str, History]]:
        """Keep a history for each pod and host application, and drop those of the departed."""
        usage, applications = self.usage, snapshot.settings.spec.host_applications
        cgroups = [pod.cgroup for pod in snapshot.pods if pod.cgroup and not pod.astray]
        usage.pods = {cgroup: usage.pods.get(cgroup) or History() for cgroup in cgroups}
        usage.host_applications = {a.name: usage.host_applications.get(a.name) or History() for a in applications}
        by_cgroup = {cgroup_of(a, snapshot.tiers): usage.host_applications[a.name] for a in applications}
        by_cgroup.pop("", None)  # the whole node is no application
        return [*usage.pods.items(), *by_cgroup.items()]

    def _node(self, snapshot: Snapshot) -> None:
        at_s, keep_s = self.usage.sampled_s, snapshot.settings.history_s
        times = psutil.cpu_times()
        busy_s = times.user + times.nice + times.system + times.irq + times.softirq
        if (millicores := self._rate(_NODE, busy_s * 1e9)) is not None:
            self.usage.node.cpu_milli.add(at_s, millicores, keep_s)
        memory = psutil.virtual_memory()
        unused = memory.free if snapshot.settings.colocation.counts_page_cache else memory.available
        self.usage.node.memory_bytes.add(at_s, memory.total - unused, keep_s)
        self.usage.node_memory = NodeMemory(memory.total - memory.available, memory.available)

    def _pod_cpu(self, snapshot: Snapshot, watched: list[tuple[str, History]]) -> None:
        at_s, keep_s = self.usage.sampled_s, snapshot.settings.colocation.window_s
        total = 0.0
        for cgroup, history in watched:
            if (millicores := self._cgroup_millicores(cgroup)) is not None:
                history.cpu_milli.add(at_s, millicores, keep_s)
                total += millicores
        node = self.usage.node.cpu_milli.last(at_s)
        if node is not None and self.usage.tried(Sample.POD_CPU):
            self.usage.system.cpu_milli.add(at_s, max(node - total, 0), snapshot.settings.history_s)

    def _pod_memory(self, snapshot: Snapshot, watched: list[tuple[str, History]]) -> None:
        at_s, colocation = self.usage.sampled_s, snapshot.settings.colocation
        keep_s, with_cache = colocation.window_s, colocation.counts_page_cache
        total = 0
        for cgroup, history in watched:
            try:
                memory = stats.memory(self._tree, cgroup)
            except UnreadableError as error:
                self._fail(error)
                continue
            if memory:
                history.memory_bytes.add(at_s, memory.anonymous_bytes + with_cache * memory.cache_bytes, keep_s)
                self.usage.pod_memory[cgroup] = PodMemory(memory.anonymous_bytes, memory.cache_bytes)
                total += memory.anonymous_bytes
        if node := self.usage.node_memory:
            # Whatever the collect policy, the system's share leaves the page cache out.
            self.usage.system.memory_bytes.add(at_s, max(node.used_bytes - total, 0), snapshot.settings.history_s)

    def _container_cpu(self, snapshot: Snapshot) -> None:
        for cgroups in _limited_containers(snapshot):
            if (millicores := self._cgroup_millicores(cgroups[0])) is not None:
                self.usage.container_cpu_milli[cgroups[0]] = millicores

    def _throttling(self, snapshot: Snapshot) -> None:
        before, self._throttled_periods = self._throttled_periods, {}
        in_a_row = self.usage.tried(Sample.THROTTLING)
        for cgroups in _limited_containers(snapshot):
            for cgroup in cgroups:
                try:
                    periods = stats.throttled_periods(self._tree, cgroup)
                except UnreadableError as error:
                    self._fail(error)
                    continue
                if periods is not None:
                    self._throttled_periods[cgroup] = periods
                    if in_a_row and periods > before.get(cgroup, periods):
                        self.usage.throttled.add(cgroups[0])

    def _processors(self, snapshot: Snapshot) -> None:
        found = None  # a failure leaves no stale figures, and NRI's thread sees no gap between two good ones
        try:
            if not self._topology or self.usage.sampled_s - self._topology_read_s >= _TOPOLOGY_EVERY_S:
                self._topology, self._topology_read_s = read_topology(self._roots.sys), self.usage.sampled_s
            found = read_processors(self._topology, self._tree.usable_cpus(snapshot.tiers.root), self._roots.kubelet)
        finally:
            self.usage.processors = found

    def _numa(self, snapshot: Snapshot) -> None:
        self._numa_meter.measure(snapshot, self.usage, self._clock())

    def _inventory(self, _snapshot: Snapshot) -> None:
        self.usage.inventory = read_inventory(self._roots)

    def _disks(self, snapshot: Snapshot) -> None:
        self.usage.disks = find_disks(self._host, snapshot)

    def _resctrl(self, _snapshot: Snapshot) -> None:
        self.usage.resctrl = {}
        self.usage.resctrl = {group: self._host.resctrl.counters(group) for group in ("LSR", "LS", "BE")}
        if not any(self.usage.resctrl.values()):
            self._fail("no class has a group with counters; that needs resctrlQOS, and a CPU that monitors its cache")

    def _best_effort(self, snapshot: Snapshot) -> None:
        tier, figures = snapshot.tiers.best_effort, self.usage.best_effort
        at_s, keep_s = self.usage.sampled_s, snapshot.settings.history_s
        quota_us = self._tree.read(tier, CPU_QUOTA_US) or UNLIMITED
        figures.quota_milli = None if quota_us == UNLIMITED else quota_us * 1000 // self._tree.period_us(tier)
        # Never a sandbox's, which the kubelet's CPU manager leaves wide.
        held = [c.cgroups[0] for pod in snapshot.pods if pod.account.batch and pod.tier == tier for c in pod.containers]
        counts = [cpus.bit_count() for cgroup in (tier, *held) if (cpus := self._tree.usable_cpus(cgroup))]
        figures.cpu_count = min(counts, default=None)
        bounds = (figures.quota_milli, min(counts, default=0) * 1000, snapshot.node.status.capacity.get(CPU))
        for series, value in (
            (figures.used_milli, self._cgroup_millicores(tier)),
            (figures.allowed_milli, min(filter(None, bounds), default=None)),
            (figures.offered_milli, snapshot.node.status.allocatable.get(BATCH_CPU)),
        ):
            if value is not None:
                series.add(at_s, value, keep_s)

    def _bystanders(self, snapshot: Snapshot) -> None:
        pods = [pod for pod in snapshot.pods if pod.tier == snapshot.tiers.best_effort and not pod.account.batch]
        self.usage.bystander_waits = self._bystander_meter.measure(pods, self._clock())

    def _batch_memory(self, snapshot: Snapshot) -> None:
        for pod in snapshot.pods:
            if pod.account.batch and pod.cgroup:
                with self._alone():
                    if charged := stats.charged_bytes(self._tree, pod.cgroup):
                        self.usage.charged_bytes[pod.cgroup] = charged

    def _memory_stalls(self, snapshot: Snapshot) -> None:
        services = (pod for pod in snapshot.pods if pod.tier != snapshot.tiers.best_effort and not pod.account.batch)
        shares = self._stall_meter.measure(snapshot.tiers.root, services, self._clock())
        if shares is None:
            self._fail(f"{_NO_PSI}; the guard goes by available memory alone")
        self.usage.memory_stalls = shares or {}

    def _beat(self, snapshot: Snapshot, pods: Sequence[PodView]) -> None:
        self.usage.beat = Beat(self._clock())
        self.usage.beat = self._beats.sample(snapshot, pods)
        if self._beats.blind:
            self._fail(f"{_NO_PSI}; without it the agent needs hostPID, to read the services' schedstat")

    def _pressure(self, snapshot: Snapshot) -> None:
        pods = [pod for pod in snapshot.pods if pod.cgroup and not pod.astray]
        cgroups = [cgroup for pod in pods for cgroup in (pod.cgroup, *(c.cgroups[0] for c in pod.containers)) if cgroup]
        self.usage.pressure = found = {}  # so that a failure leaves no stale figures
        for cgroup, resource in product(cgroups, pressure.RESOURCES):
            with self._alone():
                if stalls := stats.pressure(self._tree, cgroup, resource):
                    found[cgroup, resource] = stalls
        if cgroups and not found and Sample.PRESSURE not in self._problems:
            self._fail(_NO_PSI)

    def _cgroup_millicores(self, cgroup: str) -> float | None:
        try:
            used_ns = stats.cpu_used_ns(self._tree, cgroup)
        except UnreadableError as error:
            self._fail(error)
            return None
        return None if used_ns is None else self._rate(cgroup, used_ns)

    def _rate(self, key: str, used_ns: float) -> float | None:
        """Millicores since the last round. A counter that fell belongs to a new cgroup, and gives no rate."""
        now_s = self._clock()
        self._cpu_now[key] = now_s, used_ns
        then_s, before_ns = self._cpu_before.get(key, (now_s, 0))
        return (used_ns - before_ns) / (now_s - then_s) / 1e6 if now_s > then_s and used_ns >= before_ns else None


def _limited_containers(snapshot: Snapshot) -> list[tuple[str, ...]]:
    return [c.cgroups for pod in snapshot.pods for c in pod.containers if "cpu" in c.resources.limits]
