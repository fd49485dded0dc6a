"""Takes the samples that the running features ask for, each when it is due. A collector that fails, fails alone."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import psutil

from cgroups.errors import CgroupError
from koordlet.api.notices import Notice, Reason
from koordlet.host.collector import HARDWARE_S, Collector
from koordlet.host.collectors import COLLECTORS
from koordlet.host.fast_poll import FastPollSampler
from koordlet.host.kernel import Host
from koordlet.host.processors import read_processors, read_topology
from koordlet.host.rounds import Rounds
from koordlet.host.waits import NO_PSI
from koordlet.isolation import Isolation
from koordlet.model.samples import CPU_WAITS, PROCESSORS, SampleKey, SampleKeys
from koordlet.model.snapshot import PodView, Snapshot
from koordlet.model.usage import Cpu, FastPoll, Usage

_EARLY = 0.9  # ticks jitter, so a sample that is nearly due is due

Key = SampleKey[Any]
Submit = Callable[[Callable[[], None]], None]


class Sampler:
    def __init__(self, host: Host, clock: Callable[[], float], submit: Submit | None = None) -> None:
        """`submit` runs a job on another thread. Without it, blocking collectors run in place."""
        psutil.PROCFS_PATH = str(host.proc)  # process-wide, as psutil has no other way
        self._host, self._clock, self._submit = host, clock, submit
        self.usage = Usage()
        self._isolation = Isolation()
        self._problems: dict[Key, list[Notice]] = {}  # of each key's latest sample
        self._pending: dict[Key, list[Notice]] = {}  # of the samples being taken
        self._round_key: Key = PROCESSORS
        self._rounds = Rounds(host, self.usage, clock, lambda problem: self._fail(self._round_key, problem))
        self._fast_polls = FastPollSampler(host, clock, partial(self._fail, CPU_WAITS))
        self._collectors = [kind(host, clock, partial(self._fail, kind.key)) for kind in COLLECTORS]
        self._collected: dict[Key, tuple[float, int]] = {}  # when, and at which revision
        self._topology: tuple[Cpu, ...] = ()
        self._topology_read_s = 0.0

    @property
    def notices(self) -> Iterator[Notice]:
        return (notice for notices in self._problems.copy().values() for notice in notices)

    def sample(self, snapshot: Snapshot, needs: SampleKeys) -> None:
        usage, every_s = self.usage, snapshot.intervals.collect_s
        if every_s > 0 and (not usage.rounds or snapshot.now_s - usage.sampled_s >= every_s * _EARLY):
            self._round(snapshot, needs)
        if PROCESSORS in needs and PROCESSORS not in usage.rounds:
            self.sample_processors(snapshot)  # a pinned pod's containers do not wait for a round
        for collector in self._collectors:
            if collector.key in needs:
                self._collect_if_due(collector, snapshot)
            elif self._collected.pop(collector.key, None):
                self._problems.pop(collector.key, None)

    def sample_processors(self, snapshot: Snapshot) -> None:
        self._run(PROCESSORS, self._processors, snapshot)

    def sample_fast_poll(self, snapshot: Snapshot, pods: Sequence[PodView]) -> None:
        if pods:
            self._run(CPU_WAITS, partial(self._fast_poll, pods), snapshot)
        else:
            self._problems.pop(CPU_WAITS, None)

    def _round(self, snapshot: Snapshot, needs: SampleKeys) -> None:
        self._rounds.begin(needs)
        for key, collect in (*self._rounds.collectors.items(), (PROCESSORS, self._processors)):
            if key in needs:
                self._round_key = key
                self._run(key, collect, snapshot)
            else:
                self._problems.pop(key, None)

    def _collect_if_due(self, collector: Collector[Any], snapshot: Snapshot) -> None:
        key, usage = collector.key, self.usage

        def store(snapshot: Snapshot) -> None:
            usage.collected[key] = collector.collect(snapshot)

        def job() -> None:
            if not self._run(key, store, snapshot) and collector.expires:
                usage.collected.pop(key, None)
            usage.collections[key, not self._problems[key]] += 1

        at_s, revision = self._collected.get(key, (-math.inf, -1))
        due = snapshot.now_s - at_s >= collector.interval_s(snapshot.intervals) * _EARLY
        # One that still runs on its thread is not started again.
        if (due or (collector.follows_objects and revision != snapshot.revision)) and key not in self._pending:
            self._collected[key] = snapshot.now_s, snapshot.revision
            if collector.blocking and self._submit:
                self._pending[key] = []
                self._submit(job)
            else:
                job()

    def _run(self, key: Key, collect: Callable[[Snapshot], None], snapshot: Snapshot) -> bool:
        """Take one sample, and return whether its collector ran to the end."""
        part, finished = f"sampling {key.name}", False
        self._pending[key] = problems = []
        try:
            with self._isolation.isolate(part, "what rests on it waits"):
                try:
                    collect(snapshot)
                    finished = True
                except (OSError, CgroupError, ValueError) as error:
                    self._fail(key, error)
            bug = self._isolation.failures.get(part)
            self._problems[key] = [*problems, bug] if bug else problems
        finally:
            self._pending.pop(key, None)
        return finished

    def _fail(self, key: Key, problem: object) -> None:
        notice = Notice(Reason.COLLECTOR_FAILED, f"cannot sample {key.name}: {problem}", sample=key.name)
        self._pending.get(key, []).append(notice)

    def _processors(self, snapshot: Snapshot) -> None:
        found = None  # a failure leaves no stale figures, and NRI's thread sees no gap between two good ones
        roots, now_s = self._host.roots, self.usage.sampled_s
        try:
            if not self._topology or now_s - self._topology_read_s >= HARDWARE_S:
                self._topology, self._topology_read_s = read_topology(roots.sys), now_s
            found = read_processors(self._topology, self._host.tree.usable_cpus(snapshot.tiers.root), roots.kubelet)
        finally:
            self.usage.processors = found

    def _fast_poll(self, pods: Sequence[PodView], snapshot: Snapshot) -> None:
        self.usage.fast_poll = FastPoll(self._clock())  # a failure leaves no stale waits
        self.usage.fast_poll = self._fast_polls.sample(snapshot, pods)
        if self._fast_polls.blind:
            self._fail(CPU_WAITS, f"{NO_PSI}; without it the agent needs hostPID, to read the services' schedstat")
