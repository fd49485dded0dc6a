"""Both reports, from the real pipeline to a real API server, under our CRDs and under upstream's."""

import json
import shutil

import msgspec
import pytest
from msgspec.structs import replace

from koordlet.api import kinds
from koordlet.api.reports import Predicted, ResourceMap
from koordlet.cluster.apiserver import ApiSource
from koordlet.cluster.reports import Reporter
from koordlet.kube.client import connect
from koordlet.testing import node_document
from tests.cluster import kit
from tests.support.apiserver import ApiServer, wait_for
from tests.support.needs import need_apiserver
from tests.support.reporting import add_host_application, named, node_metric, report_crds, split_in_two
from tests.support.rig import HOT, JOB

POOLS, RESERVATION = "node.koordinator.sh/cpu-shared-pools", "node.koordinator.sh/reservation"
BATCH_CPU = {"name": "kubernetes.io/batch-cpu", "capacity": "7k", "allocatable": "7k", "available": 7000}


@pytest.fixture(scope="module", params=["ours", "upstream's"])
def server(request, tmp_path_factory):
    crds = report_crds(request.param)
    need_apiserver()
    with ApiServer(tmp_path_factory.mktemp("reports")) as server:
        for crd in crds:
            server.apply(crd)
        yield server


class Agent:
    """The daemon's steps, on the rig's clock. The pods are the rig's; the other objects are the server's."""

    def __init__(self, server, rig):
        self.server, self.rig, self.name = server, rig, kit.unique("node")
        self.uid = server.apply(node_document(self.name))["metadata"]["uid"]
        self.client = connect(server.kubeconfig, 0, 0)
        self.reporter = Reporter(self.client, self.name, lambda: rig.now_s)
        self.source = ApiSource(connect(server.kubeconfig, 0, 0), self.name, more=[kinds.NODE_METRIC, kinds.TOPOLOGY])
        self.topology = named("NodeResourceTopology", self.name)
        self.warnings = ""

    def run(self, seconds=1, *, reading=True):
        """Returns the writes that were accepted."""
        before = self.writes()
        for second in range(seconds):
            if reading and (not second or self.writes() != before):
                self.source.load()
            self.rig.state = replace(
                self.source.inputs().state, pods=self.rig.state.pods, nodeslo=self.rig.state.nodeslo
            )
            self.rig.tick()
            self.sync(self.rig.status.reports)
        return self.writes() - before

    def sync(self, reports):
        self.warnings = "\n".join(map(str, self.reporter.sync(self.rig.state, reports)))

    def writes(self):
        return self.client.requests["create", "201"] + self.client.requests["patch", "200"]

    def stored(self):
        return self.server.get(self.topology)

    def edit(self, **patch):
        self.server.request("PATCH", self.server.path_of(self.topology), patch)


@pytest.fixture
def agent(server, make_rig):
    nginx = {"name": "nginx", "qos": "LS", "priority": "koord-prod"}
    gates = ["NodeMetricReport", "NodeTopologyReport"]
    rig = make_rig({"web": HOT, "job": JOB}, gates=gates, nodeslo={"hostApplications": [nginx]})
    split_in_two(rig.node)
    add_host_application(rig.node, "host-latency-sensitive/nginx", 0.25, 2**20)
    return Agent(server, rig)


def as_json(value):
    return json.loads(msgspec.json.encode(value))


def test_the_nodemetric_is_stored_whole_once_an_interval(server, agent):
    metric = node_metric(agent.name, durations=["40s"])
    server.apply(metric)
    agent.rig.gates = ["NodeMetricReport"]
    assert agent.run(30) == 0
    assert agent.run(30) == 1
    predicted = Predicted(ResourceMap({"cpu": "1500m", "memory": "1024"}))
    full = replace(agent.rig.status.reports[0], prod_reclaimable_metric=predicted, prod_peak_metric=predicted)

    agent.sync([full])

    stored = server.get(metric)
    assert (stored["status"], stored["spec"]) == (as_json(full), metric["spec"])
    node = stored["status"]["nodeMetric"]
    assert node["aggregatedSystemUsages"][0]["usage"]["p99"]["resources"].keys() == {"cpu", "memory"}
    assert [len(each) for each in (node["numaUsages"], full.pods_metric, full.host_application_metric)] == [2, 2, 1]


def test_nothing_of_an_earlier_status_stays(server, agent):
    old = {"resources": {"cpu": "9"}, "devices": [{"type": "gpu", "health": True}]}
    status = {"nodeMetric": {"nodeUsage": old}, "prodPeakMetric": {"resource": old}, "podsMetric": [{"name": "gone"}]}
    server.apply(node_metric(agent.name) | {"status": status})

    agent.run(31)

    stored = server.get(named("NodeMetric", agent.name))["status"]
    assert stored["nodeMetric"]["nodeUsage"].keys() == {"resources"}
    assert stored["prodPeakMetric"] == {"resource": {"resources": {}}}
    assert [each["name"] for each in stored["podsMetric"]] == ["job", "web"]


def test_a_deleted_nodemetric_is_no_fault_and_is_not_made_again(server, agent):
    server.apply(node_metric(agent.name))
    agent.run(30)
    server.delete(node_metric(agent.name))

    assert agent.run(5, reading=False) == 0
    assert (agent.client.requests["patch", "404"], agent.warnings) == (1, "")


def test_the_topology_is_stored_whole_and_written_only_on_change(server, agent):
    assert agent.run() == 1

    stored, [wanted] = agent.stored(), agent.rig.status.reports
    assert (stored["zones"], stored["topologyPolicies"]) == (as_json(wanted.zones), ["None"])
    assert stored["metadata"]["annotations"] == {key: text for key, text in wanted.metadata.annotations.items() if text}
    assert stored["metadata"]["labels"] == {"app.kubernetes.io/managed-by": "Koordinator"}
    assert stored["metadata"]["ownerReferences"] == [
        {"apiVersion": "v1", "kind": "Node", "name": agent.name, "uid": agent.uid, "controller": True}
    ]
    requests = agent.client.requests.copy()
    agent.run(130)
    agent.reporter = Reporter(agent.client, agent.name)  # a restart
    agent.run(3)
    assert agent.client.requests == requests

    server.apply(node_document(agent.name, annotations={RESERVATION: {"reservedCPUs": "0-3"}}))
    assert agent.run() == 1
    assert json.loads(agent.stored()["metadata"]["annotations"][POOLS])[0]["cpuset"] == "4-11"


def test_a_run_of_changes_is_not_held_back(server, agent):
    for last in range(5):
        server.apply(node_document(agent.name, annotations={RESERVATION: {"reservedCPUs": f"0-{last}"}}))
        assert (agent.run(2), agent.warnings) == (1, "")
    server.apply(node_document(agent.name))

    assert agent.run(2) == 1
    assert RESERVATION not in agent.stored()["metadata"]["annotations"]


def test_what_koord_manager_adds_and_respells_stays_and_causes_no_write(server, agent):
    agent.run()
    first, second = agent.stored()["zones"]
    cpu, *others, _memory = first["resources"]
    memory = {"name": "memory", **dict.fromkeys(("capacity", "allocatable", "available"), "24Gi")}
    first |= {"resources": [BATCH_CPU, memory, *others, cpu], "costs": [{"name": "node-1", "value": 21}]}
    zones = [{"name": "socket-0", "type": "Socket"}, first, second]
    agent.edit(zones=zones, metadata={"annotations": {"theirs": "x"}, "labels": {"theirs": "y"}})
    assert agent.run(5) == 0

    server.apply(node_document(agent.name, annotations={RESERVATION: {"reservedCPUs": "0"}}))
    assert agent.run() == 1

    stored = agent.stored()
    assert stored["zones"] == zones
    assert (stored["metadata"]["annotations"]["theirs"], stored["metadata"]["labels"]["theirs"]) == ("x", "y")


def test_a_stale_cache_neither_drops_what_was_added_nor_causes_a_second_write(server, agent):
    agent.run(2)
    server.apply(node_document(agent.name, annotations={RESERVATION: {"reservedCPUs": "0"}}))
    agent.source.load()
    first, second = agent.stored()["zones"]
    agent.edit(zones=[first | {"resources": [*first["resources"], BATCH_CPU]}, second])

    assert (agent.run(60, reading=False), agent.warnings) == (1, "")
    assert BATCH_CPU in agent.stored()["zones"][0]["resources"]


def test_the_zone_of_a_numa_node_that_has_gone_is_removed(agent):
    agent.run(2)
    shutil.rmtree(agent.rig.roots.sys / "devices/system/node/node1")

    agent.rig.start()

    assert agent.run() == 1
    assert [zone["name"] for zone in agent.stored()["zones"]] == ["node-0"]


def test_a_deleted_topology_comes_back(server, agent):
    agent.run(2)
    server.delete(agent.topology)

    assert (agent.run(), agent.warnings) == (1, "")


def test_another_exporters_topology_is_left_alone(server, agent):
    theirs = server.apply(
        agent.topology | {"topologyPolicies": ["None"], "zones": [{"name": "node-0", "type": "Node"}]}
    )

    agent.run(5)

    assert (agent.stored(), agent.client.requests) == (theirs, {})
    assert "another exporter's, and is left alone" in agent.warnings


def test_a_writer_that_keeps_undoing_it_is_named_and_gets_ever_fewer_answers(agent):
    agent.run()
    reports, written_at = agent.rig.status.reports, []
    for second in range(1, 1700):
        if not written_at or written_at[-1] == second - 1:
            agent.edit(zones=[])
            agent.source.load()
            agent.rig.state = agent.source.inputs().state
        agent.rig.now_s, before = agent.rig.now_s + 1, agent.writes()
        agent.sync(reports)
        written_at += [second] * (agent.writes() - before)

    assert written_at == [2, 6, 14, 30, 62, 126, 254, 510, 1022, 1622]
    assert "another writer keeps undoing" in agent.warnings


def test_a_conflict_is_retried_without_a_word_and_a_failure_with_one(mock, make_rig):
    rig = make_rig({}, gates=["NodeTopologyReport"])
    rig.state = replace(rig.state, topology_served=True)
    rig.tick()
    reporter = Reporter(connect(mock.kubeconfig, 0, 0), "node-1", lambda: rig.now_s)
    mock.refuse("get", "node-1", 404, times=3)
    mock.refuse("create", "noderesourcetopologies", 409)
    mock.refuse("create", "noderesourcetopologies", 429, retry_after=100)

    def sync(after_s):
        rig.now_s += after_s
        return [notice.reason for notice in reporter.sync(rig.state, rig.status.reports)]

    assert [sync(0), sync(3), sync(99), sync(51)] == [[], ["ReportNotSent"], ["ReportNotSent"], []]
    assert len(mock.requests("create", "noderesourcetopologies")) == 3


def test_our_own_report_does_not_start_a_tick(server, agent, follow):
    server.apply(node_metric(agent.name))
    agent.run(30)
    watching = ApiSource(connect(server.kubeconfig, 0, 0), agent.name, more=[kinds.NODE_METRIC])
    follow(watching)
    before = wait_for(lambda: (state := watching.inputs().state) and state.node_metric)

    assert agent.run() == 1
    server.apply(node_document(agent.name, labels={"a": "b"}))

    wait_for(lambda: watching.inputs().state.node.metadata.labels)
    watching.close()
    watching.load()
    assert watching.inputs().state.node_metric is before
