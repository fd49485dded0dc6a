"""The samples taken between two ticks: a few services' waits, and what batch work uses meanwhile."""

from collections.abc import Callable, Sequence

from cgroups import stats
from koordlet.api.names import CPU
from koordlet.host.kernel import Host
from koordlet.host.proc import cpu_times
from koordlet.host.waits import NO_PSI, CpuWaitMeter
from koordlet.model.snapshot import PodView, Snapshot
from koordlet.model.usage import FastPoll, Wait

_STALE_S = 1  # after a longer gap, the counters' rise says nothing of the present
_STOLEN_WEIGHT = 2  # what queued up meanwhile waits too


class FastPollSampler:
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
