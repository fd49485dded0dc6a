"""What the admission check exports. No label holds a name from the cluster."""

import collections
from collections.abc import Iterable, Iterator

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, disable_created_metrics
from prometheus_client.core import CounterMetricFamily, Metric
from prometheus_client.registry import Collector

from koordlet.controller.admission.verdicts import Verdict
from koordlet.queues.objects.kueue import PENDING, READY, RETRY

_PASS_BUCKETS_S = (0.01, 0.1, 0.3, 1, 3, 10, 30)


class _Requests(Collector):
    def __init__(self, counts: collections.Counter[tuple[str, str]]) -> None:
        self._counts = counts

    def collect(self) -> Iterator[Metric]:
        family = CounterMetricFamily(
            "koordlet_admission_api_requests", "Requests to the API server", labels=("verb", "code")
        )
        for labels, count in self._counts.copy().items():
            family.add_metric(labels, count)
        yield family


class Metrics:
    def __init__(self, api_requests: collections.Counter[tuple[str, str]]) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = registry = CollectorRegistry()
        registry.register(_Requests(api_requests))
        ProcessCollector(registry=registry)

        def gauge(name: str, description: str, *labels: str) -> Gauge:
            return Gauge(f"koordlet_admission_{name}", description, labels, registry=registry)

        self.leader = gauge("leader", "1 on the replica that decides")
        self.stale = gauge("stale", "1 while the leader cannot see the cluster, and so decides nothing")
        self.unreadable = gauge("unreadable_objects", "Objects that are left out because they cannot be read")
        self._workloads = gauge("workloads", "Workloads with quota that name the check", "state")
        self.transitions = Counter("koordlet_admission_transitions", "States written", ("state",), registry=registry)
        self.failures = Counter("koordlet_admission_failures", "Writes and passes that failed", registry=registry)
        self.passes = Histogram(
            "koordlet_admission_pass_duration_seconds",
            "Time to evaluate all Workloads",
            buckets=_PASS_BUCKETS_S,
            registry=registry,
        )
        for state in (PENDING, READY, RETRY):
            self.transitions.labels(state)
        self.count(())

    def count(self, verdicts: Iterable[Verdict]) -> None:
        states = collections.Counter(
            "lost" if each.lost else {READY: "ready", PENDING: "waiting"}.get(each.state) for each in verdicts
        )
        for state in ("waiting", "ready", "lost"):
            self._workloads.labels(state).set(states[state])
