"""What the admission check exports. No label holds a name from the cluster."""

import collections
from collections.abc import Iterable, Iterator
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, disable_created_metrics
from prometheus_client.core import CounterMetricFamily, Metric
from prometheus_client.registry import Collector

from koordlet.controller.admission.verdicts import Verdict
from koordlet.queues.objects.kueue import PENDING, READY, RETRY

_BUCKETS_S = (0.01, 0.1, 0.3, 1, 3, 10, 30)


class Metrics(Collector):
    def __init__(self, api_requests: collections.Counter[tuple[str, str]]) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._api_requests = api_requests
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)
        ours: dict[str, Any] = {"namespace": "koordlet_admission", "registry": self.registry}
        self.leader = Gauge("leader", "1 on the replica that decides", **ours)
        self.stale = Gauge("stale", "1 while the leader cannot see the cluster, and so decides nothing", **ours)
        self.unreadable = Gauge("unreadable_objects", "Objects that are left out because they cannot be read", **ours)
        self._workloads = Gauge("workloads", "Workloads with quota that name the check", ("state",), **ours)
        self.transitions = Counter("transitions", "States written", ("state",), **ours)
        self.failures = Counter("failures", "Writes and passes that failed", **ours)
        self.passes = Histogram("pass_duration_seconds", "Time to evaluate all Workloads", buckets=_BUCKETS_S, **ours)
        for state in (PENDING, READY, RETRY):
            self.transitions.labels(state)
        self.count(())

    def count(self, verdicts: Iterable[Verdict]) -> None:
        states = collections.Counter(
            "lost" if each.lost else {READY: "ready", PENDING: "waiting"}.get(each.state) for each in verdicts
        )
        for state in ("waiting", "ready", "lost"):
            self._workloads.labels(state).set(states[state])

    def collect(self) -> Iterator[Metric]:
        meaning = "Requests to the API server"
        family = CounterMetricFamily("koordlet_admission_api_requests", meaning, labels=("verb", "code"))
        for labels, count in self._api_requests.copy().items():
            family.add_metric(labels, count)
        yield family
