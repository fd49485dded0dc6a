"""Samples what the open gates need, each kind when it is due. A collector that fails, fails alone."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product

import psutil

from cgroups import pressure, stats
from cgroups.errors import UnreadableError
from koordlet.api.notices import Notice, Reason
from koordlet.host.disks import find_disks
from koordlet.host.fast_poll import FastPollSampler
from koordlet.host.inventory import read_inventory
from koordlet.host.kernel import Host
from koordlet.host.numa import NumaMeter
from koordlet.host.processors import read_processors, read_topology
from koordlet.host.rounds import Rounds
from koordlet.host.waits import NO_PSI
from koordlet.model.snapshot import PodView, Snapshot
from koordlet.model.usage import Cpu, FastPoll, Sample, Usage

log = logging.getLogger(__name__)

_NUMA_S, _HARDWARE_S = 10, 60
_EARLY = 0.9  # ticks jitter, so a sample that is nearly due is due

Collector = Callable[[Snapshot], None]


class Sampler:
    def __init__(self, host: Host, clock: Callable[[], float]) -> None:
        psutil.PROCFS_PATH = str(host.proc)  # process-wide, as psutil has no other way
        self._host, self._clock = host, clock
        self.usage = Usage()
        self._problems: dict[Sample, list[Notice]] = {}
        self._kind = Sample.NOTHING
        self._looked: dict[Sample, tuple[float, int]] = {}  # when, and at which revision
        self._topology: tuple[Cpu, ...] = ()
        self._topology_read_s = 0.0
        self._rounds = Rounds(host, self.usage, clock, self._fail)
        self._numa_meter = NumaMeter(host)
        self._fast_polls = FastPollSampler(host, clock, self._fail)

    @property
    def notices(self) -> Iterator[Notice]:
        return (notice for notices in self._problems.values() for notice in notices)

    def sample(self, snapshot: Snapshot, needs: Sample) -> None:
        usage, every_s = self.usage, snapshot.intervals.collect_s
        if every_s > 0 and (not usage.rounds or snapshot.now_s - usage.sampled_s >= every_s * _EARLY):
            self._round(snapshot, needs)
        if Sample.PROCESSORS in needs and Sample.PROCESSORS not in usage.rounds:
            self.look_at_processors(snapshot)  # a pinned pod's containers do not wait for a round
        self._slow_kinds(snapshot, needs)

    def look_at_processors(self, snapshot: Snapshot) -> None:
        self._run(Sample.PROCESSORS, self._processors, snapshot)

    def sample_fast_poll(self, snapshot: Snapshot, pods: Sequence[PodView]) -> None:
        self._problems.pop(Sample.CPU_WAITS, None)
        if pods:
            self._run(Sample.CPU_WAITS, lambda snapshot: self._fast_poll(snapshot, pods), snapshot)

    def _round(self, snapshot: Snapshot, needs: Sample) -> None:
        self._rounds.begin(needs)
        for kind, collector in (*self._rounds.collectors.items(), (Sample.PROCESSORS, self._processors)):
            if kind in needs:
                self._run(kind, collector, snapshot)
            else:
                self._problems.pop(kind, None)

    def _slow_kinds(self, snapshot: Snapshot, needs: Sample) -> None:
        """These keep their own time. A volume comes with a pod, so disks follow the objects too."""
        kinds: Mapping[Sample, tuple[Collector, float]] = {
            Sample.PRESSURE: (self._pressure, snapshot.intervals.pressure_s),
            Sample.RESCTRL: (self._resctrl, snapshot.intervals.resctrl_s),
            Sample.NUMA: (self._numa, _NUMA_S),
            Sample.INVENTORY: (self._inventory, _HARDWARE_S),
            Sample.DISKS: (self._disks, _HARDWARE_S),
        }
        for kind, (collector, every_s) in kinds.items():
            if kind not in needs:
                if self._looked.pop(kind, None):
                    self._problems.pop(kind, None)
                continue
            at_s, revision = self._looked.get(kind, (-math.inf, -1))
            if snapshot.now_s - at_s >= every_s * _EARLY or (kind is Sample.DISKS and revision != snapshot.revision):
                self._looked[kind] = snapshot.now_s, snapshot.revision
                self._run(kind, collector, snapshot)
                self.usage.looks[kind, kind not in self._problems] += 1

    def _run(self, kind: Sample, collector: Collector, snapshot: Snapshot) -> None:
        self._kind = kind
        self._problems.pop(kind, None)
        try:
            collector(snapshot)
        except Exception as error:
            log.debug("collector failed", exc_info=True)
            self._fail(error)

    def _fail(self, problem: object) -> None:
        name = str(self._kind.name).lower().replace("_", " ")
        notice = Notice(Reason.COLLECTOR_FAILED, f"cannot sample {name}: {problem}", about=name)
        self._problems.setdefault(self._kind, []).append(notice)

    def _processors(self, snapshot: Snapshot) -> None:
        found = None  # a failure leaves no stale figures, and NRI's thread sees no gap between two good ones
        roots, now_s = self._host.roots, self.usage.sampled_s
        try:
            if not self._topology or now_s - self._topology_read_s >= _HARDWARE_S:
                self._topology, self._topology_read_s = read_topology(roots.sys), now_s
            found = read_processors(self._topology, self._host.tree.usable_cpus(snapshot.tiers.root), roots.kubelet)
        finally:
            self.usage.processors = found

    def _numa(self, snapshot: Snapshot) -> None:
        self._numa_meter.measure(snapshot, self.usage, self._clock())

    def _inventory(self, _snapshot: Snapshot) -> None:
        self.usage.inventory = read_inventory(self._host.roots)

    def _disks(self, snapshot: Snapshot) -> None:
        self.usage.disks = find_disks(self._host, snapshot)

    def _resctrl(self, _snapshot: Snapshot) -> None:
        self.usage.resctrl = {}
        self.usage.resctrl = {group: self._host.resctrl.counters(group) for group in ("LSR", "LS", "BE")}
        if not any(self.usage.resctrl.values()):
            self._fail("no class has a group with counters; that needs resctrlQOS, and a CPU that monitors its cache")

    def _fast_poll(self, snapshot: Snapshot, pods: Sequence[PodView]) -> None:
        self.usage.fast_poll = FastPoll(self._clock())
        self.usage.fast_poll = self._fast_polls.sample(snapshot, pods)
        if self._fast_polls.blind:
            self._fail(f"{NO_PSI}; without it the agent needs hostPID, to read the services' schedstat")

    def _pressure(self, snapshot: Snapshot) -> None:
        pods = [pod for pod in snapshot.pods if pod.cgroup and not pod.cgroup_mismatch]
        cgroups = [cgroup for pod in pods for cgroup in (pod.cgroup, *(c.cgroups[0] for c in pod.containers)) if cgroup]
        self.usage.pressure = found = {}  # so that a failure leaves no stale figures
        for cgroup, resource in product(cgroups, pressure.RESOURCES):
            try:
                if stalls := stats.pressure(self._host.tree, cgroup, resource):
                    found[cgroup, resource] = stalls
            except UnreadableError as error:
                self._fail(error)
        if cgroups and not found and Sample.PRESSURE not in self._problems:
            self._fail(NO_PSI)
