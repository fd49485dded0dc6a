"""Measures how long pods wait for a CPU or for memory, through no limit of their own."""

import contextlib
import heapq
import math
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, islice

from msgspec import Struct
from msgspec.structs import replace

from cgroups import stats
from cgroups.errors import UnreadableError
from cgroups.hierarchy import Hierarchy
from cgroups.knobs import CPU_QUOTA_US, UNLIMITED
from cgroups.stats import Column
from koordlet.api.names import CPU
from koordlet.host.kernel import Host
from koordlet.host.proc import cpu_times
from koordlet.model.snapshot import PodView, Snapshot
from koordlet.model.usage import Wait

NO_PSI = "the pods' cgroups have no pressure files; PSI needs cgroup v2 or a hybrid host, and psi=1"
MAX_THREADS = 512  # read in one round, where there is no PSI
MAX_SERVICES = 32
_MAX_NESTED = 32  # looked at in one container
_RELIST_NESTED_S = 30
_CHOOSE_EVERY_S, _BUSIEST_OVER_S, _INCUMBENT_WEIGHT = 5, 60, 1.5
_STOLEN_WEIGHT = 2  # what queued up meanwhile waits too


class _Reading(Struct):
    at_s: float
    throttled_us: int
    counters: dict[int, tuple[int, int]]  # µs waited and run: by thread, or with PSI for the whole pod under 0


class _Watched:
    def __init__(self, tree: Hierarchy, pods: Sequence[PodView], listed_s: float) -> None:
        self.pods, self.listed_s = pods, listed_s
        self.limited = {p.cgroup: _with_quota(p, p.cgroup) + _nested_with_quota(tree, p) for p in pods if p.cgroup}
        self.throttled_us = Column(tree, stats.throttled_us, chain.from_iterable(self.limited.values()))
        self.stalled_us = Column(tree, stats.cpu_stalled_us, self.limited)
        self.used_ns = Column(tree, stats.cpu_used_ns, self.limited)


def _with_quota(pod: PodView, pod_cgroup: str) -> list[str]:
    limited = [cgroup for each in pod.host_containers if pod.limit(each.actuated, CPU) for cgroup in each.cgroups]
    return [*dict.fromkeys((*limited, pod_cgroup))] if limited or CPU in pod.pod.spec.resources.limits else []


def _nested_with_quota(tree: Hierarchy, pod: PodView) -> list[str]:
    """Return those that the pod has made and limited itself, as Docker in it does. No counter above shows theirs."""
    try:
        inside = (islice(tree.subtree(each.cgroups[-1]), 1, 1 + _MAX_NESTED) for each in pod.host_containers)
        return [each for each in chain(*inside) if tree.read(each, CPU_QUOTA_US) not in (None, UNLIMITED)]
    except UnreadableError:
        return []


class CpuWaitMeter:
    """Measures CPU waits by pressure stall time or, where cgroups have none, by the threads' run-queue delay."""

    def __init__(self, host: Host, fail: Callable[[object], None]) -> None:
        self._tree, self._proc, self._fail = host.tree, host.proc, fail
        self._watched = _Watched(self._tree, [], 0)
        self._readings: dict[str, _Reading] = {}
        self.no_signal = False  # there were pods to measure, and none had either signal

    def measure(self, pods: Sequence[PodView], now_s: float) -> dict[str, Wait]:
        if pods != self._watched.pods or now_s - self._watched.listed_s >= _RELIST_NESTED_S:
            self._watched = _Watched(self._tree, pods, now_s)
        watched, before, self._readings, waits = self._watched, self._readings, {}, {}
        throttled, stalled = watched.throttled_us.read(self._fail), watched.stalled_us.read(self._fail)
        used_ns = watched.used_ns.read(self._fail) if stalled else {}
        for pod in pods:
            if not (name := pod.cgroup):
                continue
            last, throttled_us = before.get(name), sum([throttled.get(cgroup, 0) for cgroup in watched.limited[name]])
            now = _Reading(now_s, throttled_us, {})
            if name not in stalled:
                self._read_schedstat(pod, now, max(MAX_THREADS // len(pods), 1))
            elif name in used_ns:
                now.counters[0] = stalled[name], used_ns[name] // 1000
            self._readings[name] = now
            if last and (wait := _wait_between(last, now)):
                waits[name] = wait
        self.no_signal = any(p.host_containers for p in pods) and not any(r.counters for r in self._readings.values())
        return waits

    def _read_schedstat(self, pod: PodView, now: _Reading, max_threads: int) -> None:
        cgroups = (container.cgroups[-1] for container in pod.host_containers)
        listed = [thread for cgroup in cgroups for thread in self._tree.threads(cgroup) if thread]
        for thread in listed[:: -(-len(listed) // max_threads) or 1]:
            with contextlib.suppress(OSError, ValueError):  # it has ended
                ran_ns, waited_ns, _ = (self._proc / f"{thread}/schedstat").read_bytes().split()
                now.counters[thread] = int(waited_ns) // 1000, int(ran_ns) // 1000


def _wait_between(last: _Reading, now: _Reading) -> Wait | None:
    both = now.counters.keys() & last.counters.keys()
    if not both:
        return None
    waited_us = ran_us = 0
    for key in both:
        (waited, ran), (waited_before, ran_before) = now.counters[key], last.counters[key]
        waited_us, ran_us = waited_us + max(waited - waited_before, 0), ran_us + max(ran - ran_before, 0)
    elapsed_us = (now.at_s - last.at_s) * 1e6
    if 0 in both:
        ran_us = min(ran_us, int(elapsed_us))  # stall time is that of one CPU, not of all
    return Wait(max(waited_us - max(now.throttled_us - last.throttled_us, 0), 0), ran_us, elapsed_us)


class ServiceWaitMeter:
    """Measures the CPU waits of the busiest services outside the besteffort tier."""

    def __init__(self, host: Host, fail: Callable[[object], None]) -> None:
        self._meter = CpuWaitMeter(host, fail)
        self._busiest: set[str | None] = set()
        self._chosen_s, self._stolen_s = -math.inf, math.inf

    @property
    def no_signal(self) -> bool:
        return self._meter.no_signal

    def measure(self, snapshot: Snapshot, services: Sequence[PodView], now_s: float) -> dict[str, Wait]:
        if now_s - self._chosen_s >= _CHOOSE_EVERY_S or not self._busiest:
            self._busiest, self._chosen_s = _busiest(snapshot, services, self._busiest), now_s
        waits = self._meter.measure([pod for pod in services if pod.cgroup in self._busiest], now_s)
        # Time that a hypervisor takes is no fault of batch work's.
        before_s, self._stolen_s = self._stolen_s, cpu_times().steal
        cpus = max(snapshot.node.status.capacity.get(CPU, 0) / 1000, 1)
        stolen_us = max(self._stolen_s - before_s, 0) * 1e6 / cpus * _STOLEN_WEIGHT
        return {name: replace(wait, waited_us=max(wait.waited_us - stolen_us, 0)) for name, wait in waits.items()}


def _busiest(snapshot: Snapshot, services: Iterable[PodView], earlier: set[str | None]) -> set[str | None]:
    def busyness(pod: PodView) -> float:
        history = snapshot.usage.pods.get(pod.cgroup or "")
        mean = history and history.cpu_milli.mean(snapshot.usage.sampled_s - _BUSIEST_OVER_S)
        # One that loses its place loses its readings, so equals must not take turns.
        return max(snapshot.last_cpu_milli(pod) or 0, mean or 0) * (_INCUMBENT_WEIGHT if pod.cgroup in earlier else 1)

    outside = (pod for pod in services if pod.tier != snapshot.tiers.best_effort and not pod.cgroup_mismatch)
    return {pod.cgroup for pod in heapq.nlargest(MAX_SERVICES, (pod for pod in outside if pod.cgroup), key=busyness)}


class MemoryStallMeter:
    def __init__(self, host: Host) -> None:
        self._tree = host.tree
        self._root_stalled_us: int | None = None
        self._read_s = 0.0
        self._counters: dict[str, tuple[int, int]] = {}  # µs stalled, and how often a limit of its own was met

    def measure(self, root: str, pods: Iterable[PodView], now_s: float) -> dict[str, float] | None:
        """Return the share of time that each pod stalled, or None without PSI."""
        root_before_us, self._root_stalled_us = self._root_stalled_us, stats.memory_stalled_us(self._tree, root)
        elapsed_us, self._read_s = (now_s - self._read_s) * 1e6, now_s
        if self._root_stalled_us is None:
            return None
        if self._root_stalled_us == root_before_us:
            return {}  # no pod stalled, so none need be read
        before, self._counters, shares = self._counters, {}, {}
        for pod in pods:
            if pod.cgroup and (stalled_us := stats.memory_stalled_us(self._tree, pod.cgroup)) is not None:
                limited = [pod.cgroup] if self._tree.v2 else self._tree.subtree(pod.cgroup, "memory")
                hits = sum(stats.memory_limit_hits(self._tree, cgroup) or 0 for cgroup in limited)
                self._counters[pod.cgroup] = stalled_us, hits
                stalled_before_us, hits_before = before.get(pod.cgroup, (stalled_us, hits))
                if stalled_us > stalled_before_us and hits == hits_before and elapsed_us > 0:
                    shares[pod.cgroup] = min((stalled_us - stalled_before_us) / elapsed_us, 1)
        return shares
