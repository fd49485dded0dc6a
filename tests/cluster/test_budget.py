"""What an idle node asks of the API server: the real watchers and writers, on a made-up clock."""

import json
import random
from collections import Counter

import pytest

from koordlet.api import kinds
from koordlet.api.node_agents import NodeAgentStatus
from koordlet.api.notices import Notice, Subject
from koordlet.api.objects import Node, convert
from koordlet.cluster.apiserver import ApiSource
from koordlet.cluster.capacity import CapacityPublisher
from koordlet.cluster.node_agent import NodeAgentWriter
from koordlet.kube import watch
from koordlet.kube.client import Client
from koordlet.kube.errors import NotFoundError
from koordlet.kube.events import EventRecorder
from koordlet.model.cluster import ExtendedResources
from tests.cluster import kit

STEP_S = 5  # of the capacity policy
SETTLED_S, END_S = 3600, 3600 + 4 * 3000  # Events come again every 3000 s
REPORTS = ("nodemetrics", "noderesourcetopologies")


class Quiet(Client):
    """A server on which nothing happens. Its watches take exactly their term."""

    silence_s, timed_out = 0, False

    def __init__(self, missing=()):
        self.clock, self.missing, self.seen, self.selectors = kit.Clock(), missing, [], {}
        self.clock.now_s, self.node = 0, convert(kit.node(), Node)

    def send(self, verb, path, query=None, body=None, turn=None):
        what = "nodeagents" if "/nodeagents" in path else path.rpartition("/")[2]
        self.seen.append((self.clock(), verb))
        if what in self.missing or verb == "get":
            raise NotFoundError("", 404)
        if verb == "patch" and what != "nodeagents":
            self.node = convert(body | {"metadata": body["metadata"] | {"name": "n1"}, "status": _set(body)}, Node)
        return json.dumps({"metadata": {}, "items": []}).encode()

    def list_chunks(self, path, query):
        yield self.send("list", path, query)

    def watch(self, path, query, _deadline_s):
        self.seen.append((self.clock(), "watch"))
        self.selectors[path] = query["fieldSelector"]
        self.clock.now_s += int(query["timeoutSeconds"])
        return self

    def lines(self):
        return ()

    def per_minute(self, from_s=SETTLED_S, to_s=END_S):
        counts = Counter(verb for at_s, verb in self.seen if from_s <= at_s < to_s)
        return {verb: count * 60 / (to_s - from_s) for verb, count in counts.items()}


def _set(patch):
    return {key: {name: n for name, n in amounts.items() if n} for key, amounts in patch["status"].items()}


def follow(server, monkeypatch):
    """One watcher after the other, each through the same hours."""
    with monkeypatch.context() as patch:
        patch.setattr(watch, "time", type("Time", (), {"monotonic": server.clock}))
        for watcher in ApiSource(server, "n1", more=[kinds.NODE_METRIC, kinds.TOPOLOGY])._watchers:
            server.clock.now_s = 0
            while server.clock() < END_S:
                delay_s = watcher._list_and_watch()
                server.clock.now_s += delay_s


def write(server, millicores, warnings=0):
    """As the daemon does. The offer is never the same twice."""
    server.clock.now_s = 0
    publisher = CapacityPublisher(server, "n1", "auto", server.clock)
    recorder = EventRecorder(server, "n1", server.clock)
    own = NodeAgentWriter(server, server.clock)
    standing = [Notice("Odd", "so it stays", Subject("Pod", "default", f"pod-{i}", "")) for i in range(warnings)]
    for server.clock.now_s in range(0, END_S, STEP_S):
        publisher.sync(server.node, ExtendedResources({"kubernetes.io/batch-cpu": millicores + random.randint(0, 40)}))
        for notice in standing if server.clock() % 60 == 0 else ():
            recorder.record(notice)
        if server.clock() % 3000 == 0:
            recorder.announce([Notice("InForce", "", Subject("NodeSLO", "", "n1", ""), normal=True)])
        recorder.flush()
        own.sync(server.node, NodeAgentStatus(updated=str(server.clock())))


@pytest.fixture(autouse=True)
def seeded():
    state = random.getstate()
    random.seed(1)
    yield
    random.setstate(state)


@pytest.mark.parametrize(
    ("missing", "millicores", "warnings", "node_metrics"),
    [
        pytest.param(REPORTS, 25000, 0, 0, id="the chart alone"),
        pytest.param((), 25000, 0, 0, id="with the CRDs of the reports"),
        pytest.param((), 25000, 0, 1, id="with a NodeMetric too"),
        pytest.param(REPORTS, 1, 0, 0, id="a full node, whose offer is only noise"),
        pytest.param((), 25000, 250, 1, id="a NodeMetric, and a standing warning on each of 250 pods"),
        pytest.param((*REPORTS, "nodeslos", "nodeagents"), 25000, 0, 0, id="no CRD at all"),
    ],
)
def test_an_idle_node_makes_at_most_3_requests_a_minute(monkeypatch, missing, millicores, warnings, node_metrics):
    """A NodeMetric is one patch an interval, which test_reports.py shows. `pytest -s` prints the figures."""
    server = Quiet(missing)

    follow(server, monkeypatch)
    write(server, millicores, warnings)

    rates = server.per_minute() | {"NodeMetric": node_metrics}
    print(f"{sum(rates.values()):.2f}", {verb: round(rate, 2) for verb, rate in rates.items()})
    assert rates["watch"] > 0 < rates["patch"]
    assert sum(rates.values()) <= 3


def test_the_budget_holds_from_the_second_minute(monkeypatch):
    server = Quiet(REPORTS)

    follow(server, monkeypatch)

    assert sum(server.per_minute(60, 360).values()) <= 3 - 0.5  # the rest is for capacity


def test_every_watch_names_one_object_or_one_node(monkeypatch):
    server = Quiet()

    follow(server, monkeypatch)

    assert Counter(server.selectors.values()) == {
        "metadata.name=n1": 4,
        "spec.nodeName=n1,status.phase!=Succeeded,status.phase!=Failed": 1,
        "metadata.name=slo-controller-config": 1,
    }


def test_agents_that_start_together_publish_at_different_times():
    second_writes_s = set()
    for _ in range(20):
        server = Quiet()
        publisher = CapacityPublisher(server, "n1", "always", server.clock)
        for server.clock.now_s in (0, *range(250, 310)):
            publisher.sync(server.node, ExtendedResources({"kubernetes.io/batch-cpu": 25000 + server.clock()}))
        second_writes_s.add(server.seen[1][0])

    assert len(second_writes_s) >= 10
    assert max(second_writes_s) <= 301
