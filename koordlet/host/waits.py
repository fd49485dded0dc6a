"""Measures how long pods wait for a CPU or for memory, through no limit of their own."""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, islice

from msgspec import Struct

from cgroups import stats
from cgroups.errors import UnreadableError
from cgroups.hierarchy import Hierarchy
from cgroups.knobs import CPU_QUOTA_US, UNLIMITED
from cgroups.stats import Column
from koordlet.api.names import CPU
from koordlet.host.kernel import Host
from koordlet.host.proc import cpu_times
from koordlet.model.snapshot import PodView, Snapshot
from koordlet.model.usage import FastPoll, Wait

NO_PSI = "the pods' cgroups have no pressure files; PSI needs cgroup v2 or a hybrid host, and psi=1"
MAX_THREADS = 512  # read in one poll, where there is no PSI
_MAX_NESTED = 32  # looked at in one container
_RELIST_THREADS_S, _RELIST_NESTED_S = 1, 30
_THROTTLED_LATELY_S = 60
_STALE_S = 1  # after a longer gap, the counters' rise says nothing of the present
_STOLEN_WEIGHT = 2  # what queued up meanwhile waits too


class _Reading(Struct):
    at_s: float
    throttled_us: int
    throttled_s: float | None  # when that last rose
    counters: dict[int, tuple[int, int]]  # µs waited and run: by thread, or with PSI for the whole pod under 0
    threads: Sequence[int] = ()
    listed_s: float = 0
    deferred: Wait | None = None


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
            rose = throttled_us > (last.throttled_us if last else 0)
            now = _Reading(now_s, throttled_us, now_s if rose else last.throttled_s if last else None, {})
            if name not in stalled:
                self._read_schedstat(pod, now, last, max(MAX_THREADS // len(pods), 1))
            elif name in used_ns:
                now.counters[0] = stalled[name], used_ns[name] // 1000
            self._readings[name] = now
            if last and (wait := _wait_between(last, now)):
                waits[name] = wait
        self.no_signal = any(p.host_containers for p in pods) and not any(r.counters for r in self._readings.values())
        return waits

    def _read_schedstat(self, pod: PodView, now: _Reading, last: _Reading | None, max_threads: int) -> None:
        now_s = now.at_s
        if last and now_s - last.listed_s < _RELIST_THREADS_S:
            now.threads, now.listed_s = last.threads, last.listed_s
        else:
            cgroups = (container.cgroups[-1] for container in pod.host_containers)
            listed = [thread for cgroup in cgroups for thread in self._tree.threads(cgroup) if thread]
            now.threads, now.listed_s = listed[:: -(-len(listed) // max_threads) or 1], now_s
        for thread in now.threads:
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
    if 0 in both:
        ran_us = min(ran_us, int((now.at_s - last.at_s) * 1e6))  # stall time is that of one CPU, not of all
    if now.throttled_s is None or now.at_s - now.throttled_s > _THROTTLED_LATELY_S:
        return Wait(waited_us, ran_us)
    # Waiting counts at once, and throttling only when it ends. So a pod that meets its quota is reported a poll late.
    throttled_us = max(now.throttled_us - last.throttled_us, 0)
    now.deferred = Wait(waited_us - throttled_us, ran_us)
    return last.deferred and Wait(max(last.deferred.waited_us - throttled_us, 0), last.deferred.ran_us)


class FastPollSampler:
    """Samples between two ticks: a few services' waits, and what batch work uses meanwhile."""

    def __init__(self, host: Host, clock: Callable[[], float], fail: Callable[[object], None]) -> None:
        self._host, self._clock, self._fail = host, clock, fail
        self._meter = CpuWaitMeter(host, fail)
        self._at_s = self._stolen_s = 0.0
        self._used_ns: dict[str, int] = {}

    def sample(self, snapshot: Snapshot, pods: Sequence[PodView]) -> FastPoll:
        """Sample `pods`, which are the services to watch and the batch pods outside the besteffort tier."""
        now_s, tier = self._clock(), snapshot.tiers.best_effort
        elapsed_s, self._at_s = now_s - self._at_s, now_s
        waits = self._meter.measure([pod for pod in pods if not pod.account.batch], now_s)
        # Time that a hypervisor takes is no fault of batch work's.
        stolen_before_s, self._stolen_s = self._stolen_s, cpu_times().steal
        cpus = max(snapshot.node.status.capacity.get(CPU, 0) / 1000, 1)
        steal_us = max(self._stolen_s - stolen_before_s, 0) * 1e6 / cpus * _STOLEN_WEIGHT
        before, self._used_ns, millicores = self._used_ns, {}, {}
        for cgroup in (tier, *(pod.cgroup for pod in pods if pod.cgroup and pod.account.batch)):
            if (used_ns := stats.cpu_used_ns(self._host.tree, cgroup)) is not None:
                self._used_ns[cgroup] = used_ns
                if used_ns >= before.get(cgroup, used_ns + 1) and elapsed_s > 0:
                    millicores[cgroup] = (used_ns - before[cgroup]) / elapsed_s / 1e6
        if self._meter.no_signal:
            self._fail(f"{NO_PSI}; without it the agent needs hostPID, to read the services' schedstat")
        if elapsed_s > _STALE_S:
            return FastPoll(now_s)
        waits = {name: Wait(max(wait.waited_us - steal_us, 0), wait.ran_us) for name, wait in waits.items()}
        return FastPoll(now_s, waits, millicores.pop(tier, None), millicores)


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
