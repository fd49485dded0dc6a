"""Scrapes all the targets at once, so that a slow service delays no other by more than the timeout."""

import math
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor

from koordlet.api.errors import InputError
from koordlet.api.latency_target import LatencyTarget
from koordlet.host.collector import Collector
from koordlet.host.collectors.latency.histogram import Histogram
from koordlet.host.collectors.latency.page import fetch
from koordlet.host.kernel import Host
from koordlet.model.latency import LATENCIES, MAX_TARGETS, Scrape, with_targets
from koordlet.model.snapshot import Intervals, Snapshot

_PATIENCE = 3  # failures in a row before one is reported, and retries slow down
_RETRY_S = 10


class _Endpoint:
    def __init__(self, target: LatencyTarget, address: str, clock: Callable[[], float]) -> None:
        self.target, self.address, self._clock = target, address, clock
        self._histogram, self._failures = Histogram(target), 0
        self.due_s = -math.inf
        self.latest = Scrape(target, clock())

    def scrape(self) -> None:
        began_s, problem = self._clock(), ""
        try:
            self._histogram.add(fetch(self.address, self.target.port, self.target.path))
            self._failures = 0
        except InputError as error:
            self._failures += 1
            if self._failures >= _PATIENCE:
                problem, self.due_s = str(error), began_s + _RETRY_S
        self.latest = Scrape(self.target, began_s, self._histogram.counts, problem)


class LatencyCollector(Collector[Mapping[str, Scrape]]):
    key, blocking = LATENCIES, True

    def __init__(self, host: Host, clock: Callable[[], float], fail: Callable[[object], None]) -> None:
        super().__init__(host, clock, fail)
        self._endpoints: dict[str, _Endpoint] = {}

    def interval_s(self, intervals: Intervals) -> float:
        return max(intervals.collect_s, 1)

    def collect(self, snapshot: Snapshot) -> Mapping[str, Scrape]:
        earlier, self._endpoints = self._endpoints, {}
        for pod, target in with_targets(snapshot)[:MAX_TARGETS]:
            cgroup, address = pod.cgroup or "", pod.pod.status.pod_ip
            known = earlier.get(cgroup)
            if known is None or (known.target, known.address) != (target, address):
                known = _Endpoint(target, address, self.clock)
            self._endpoints[cgroup] = known

        due = [each for each in self._endpoints.values() if self.clock() >= each.due_s]
        with ThreadPoolExecutor(MAX_TARGETS, "scrape") as threads:
            list(threads.map(_Endpoint.scrape, due))  # which raises what is a bug of ours
        return {cgroup: each.latest for cgroup, each in self._endpoints.items()}
