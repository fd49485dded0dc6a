"""ApiSource on a real API server."""

import time
from pathlib import Path

import pytest
import yaml

from koordlet.api import kinds
from koordlet.cluster.apiserver import ApiSource
from koordlet.kube.client import connect
from koordlet.kube.errors import ClusterError
from tests.cluster import kit
from tests.cluster.kit import QUICK, config_map, node, nodeslo, percent, pod, pod_names, reasons, unique
from tests.support.apiserver import wait_for
from tests.support.reporting import node_metric, report_crds

CRD = yaml.safe_load((Path(__file__).parents[2] / "config/crd/nodeslo.yaml").read_text())


@pytest.fixture
def server(own_apiserver):
    own_apiserver.start()
    own_apiserver.apply(kit.namespace())
    own_apiserver.apply(CRD)
    return own_apiserver


@pytest.fixture
def name(server):
    name = unique("node")
    server.apply(node(name))
    return name


def test_follows_its_own_objects_with_list_and_watch_alone(server, name, follow):
    rules = [("", plural, "list watch") for plural in ("nodes", "pods", "configmaps")]
    kit.grant(server, name, *rules, ("slo.koordinator.sh", "nodeslos", "list watch"))
    source = ApiSource(connect(server.token_kubeconfig("default", name), 0, 0), name)
    follow(source)
    wait_for(lambda: source.inputs().state)

    for other in (nodeslo("other", 1), pod(unique("far"), on="other"), config_map("other", text="no")):
        server.apply(other)
    ours = [nodeslo(name, 250), pod(name, on=name), config_map(text=name)]
    for each in ours:
        server.apply(each)
    wait_for(lambda: (percent(source), pod_names(source)) == (250, [name]))
    assert wait_for(lambda: source.inputs().state.config_map).data == {"cpu-burst-config": name}

    for each in ours:
        server.delete(each)
    wait_for(lambda: (percent(source), pod_names(source), source.inputs().state.config_map) == (None, [], None))
    assert reasons(source) == []


def test_a_heartbeat_is_no_change(server, name, follow):
    server.apply(pod(name, on=name))
    client = connect(server.kubeconfig, 0, 0)
    source = ApiSource(client, name)
    readings = follow(source)
    [first] = wait_for(lambda: readings)

    server.apply({**node(name), "status": {"conditions": [{"type": "Ready", "status": "True"}]}})
    server.apply(node(name, labels={"a": "b"}))

    wait_for(lambda: readings[-1].state.node.metadata.labels)
    assert len(readings) == 2
    assert readings[1].state.pods[0] is first.state.pods[0]
    wait_for(lambda: client.requests == {("list", "200"): 4, ("watch", "200"): 4})


def test_no_state_without_the_node(server, follow):
    name = unique("late")
    source = ApiSource(connect(server.kubeconfig, 0, 0), name)
    with pytest.raises(ClusterError, match=f"no Node named '{name}'. Set NODE_NAME"):
        source.load()
    follow(source)

    server.apply(node(name))

    wait_for(lambda: source.inputs().state)
    assert reasons(source) == []


def test_a_forbidden_kind_never_counts_as_listed(server, name, follow):
    kit.grant(server, name, ("", "nodes", "list watch"), ("", "pods", "list watch"))
    source = ApiSource(connect(server.token_kubeconfig("default", name), 0, 0), name, QUICK)
    both = r"(?s)may not list nodeslos.slo.koordinator.sh.*configmaps in namespace koordinator-system"
    with pytest.raises(ClusterError, match=both):
        source.load()
    follow(source)
    assert (source.inputs().state, reasons(source)) == (None, ["Forbidden", "Forbidden"])

    kit.grant(server, name, ("", "configmaps", "list watch"), ("slo.koordinator.sh", "nodeslos", "list"))
    wait_for(lambda: reasons(source) == ["Forbidden"] and "may not watch" in str(source.inputs().notices))
    server.apply(nodeslo(name, 7))
    wait_for(lambda: percent(source) == 7)  # found by listing again

    kit.grant(server, name, ("slo.koordinator.sh", "nodeslos", "watch"))
    wait_for(lambda: reasons(source) == [])


def test_the_crd_comes_and_goes(server, name, follow):
    server.apply(nodeslo(name))
    source = ApiSource(connect(server.kubeconfig, 0, 0), name, QUICK)
    follow(source)
    wait_for(lambda: percent(source) == 100)

    server.delete(CRD)
    wait_for(lambda: (percent(source), reasons(source)) == (None, ["MissingCRD"]))
    once = ApiSource(connect(server.kubeconfig, 0, 0), name)
    once.load()
    assert (once.inputs().state.complete, reasons(once)) == (True, ["MissingCRD"])

    server.apply(CRD)
    server.apply(nodeslo(name, 5))
    wait_for(lambda: (percent(source), reasons(source)) == (5, []))


def test_objects_stay_through_an_outage(server, name, follow):
    server.apply(pod(name, on=name))
    client = connect(server.kubeconfig, 0, 0)
    source = ApiSource(client, name, QUICK)
    readings = follow(source)
    before = wait_for(lambda: source.inputs().state)

    server.stop()
    wait_for(lambda: client.requests["list", "0"] > 12)
    assert source.inputs().state is before
    assert [[notice.reason for notice in each.notices] for each in readings] == [[], ["APIUnavailable"]]
    with pytest.raises(ClusterError, match="cannot list nodes: cannot reach the API server"):
        ApiSource(client, name).load()

    server.start()
    server.apply(nodeslo(name, 3))
    wait_for(lambda: (percent(source), reasons(source)) == (3, []))
    assert all(each.state.pods[0] is before.pods[0] for each in readings)


def test_lists_again_when_history_is_compacted(server, name, follow):
    server.apply(pod(f"{name}-old", on=name))
    client = connect(server.kubeconfig, 0, 0)
    source = ApiSource(client, name, QUICK)
    source.load()
    server.delete(pod(f"{name}-old"))
    server.apply(pod(f"{name}-new", on=name))
    server.apply(node(name, labels={"a": "b"}))
    server.compact()
    server.restart()  # its cache would remember what etcd has forgotten
    server.request("GET", "/api/v1/pods?resourceVersion=0")

    follow(source)

    wait_for(lambda: pod_names(source) == [f"{name}-new"])
    assert client.requests["list", "200"] > 4


def test_missing_report_crds_are_silent_and_asked_for_less_often(server, name, follow):
    client = connect(server.kubeconfig, 0, 0)
    source = ApiSource(
        client, name, kit.quick(first_retry_s=1, refused_retry_s=0.1), [kinds.NODE_METRIC, kinds.TOPOLOGY]
    )
    source.load()
    state, began_s = source.inputs().state, time.monotonic()
    assert (state.complete, state.topology_served, reasons(source)) == (True, False, [])

    readings = follow(source)
    wait_for(lambda: client.requests["list", "404"] >= 8)
    assert readings == []
    assert time.monotonic() - began_s >= 1, "each kind has waited twice, for at least half of ten times 0.1 s"

    for crd in report_crds():
        server.apply(crd)
    server.apply(node_metric(name))
    wait_for(lambda: source.inputs().state.topology_served and source.inputs().state.node_metric)
    for crd in report_crds():
        server.delete(crd)
    wait_for(lambda: not source.inputs().state.topology_served and not source.inputs().state.node_metric)
    assert reasons(source) == []


@pytest.mark.parametrize(("status", "reason"), [(403, "Forbidden"), (500, "APIUnavailable")])
def test_a_report_that_cannot_be_listed_holds_up_nothing(mock, status, reason):
    mock.refuse("list", "noderesourcetopologies", status)
    source = ApiSource(connect(mock.kubeconfig, 0, 0), "n1", more=[kinds.TOPOLOGY])

    source.load()

    state = source.inputs().state
    assert (state.complete, state.topology_served, reasons(source)) == (True, False, [reason])
