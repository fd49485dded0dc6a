"""What the agent's token may write, on a real API server."""

import json
import ssl
from http.client import HTTPSConnection
from uuid import uuid4

import pytest

from tests.deploy import objects
from tests.deploy.tools import NAMESPACE
from tests.support.apiserver import wait_for
from tests.support.reporting import named

RECLAIMED = {f"kubernetes.io/{tier}-{resource}": "1000" for tier in ("batch", "mid") for resource in ("cpu", "memory")}
LABELS = {"app.kubernetes.io/name": "koordlet"}
PUBLISH = {
    "metadata": {
        "annotations": {
            "node.koordinator.sh/originExtendedAllocatable": "{}",
            "koordlet.koordinator.sh/publishes-capacity": "true",
        }
    },
    "status": {"capacity": RECLAIMED, "allocatable": RECLAIMED},
}
WITHDRAW = {
    "metadata": {"annotations": dict.fromkeys(PUBLISH["metadata"]["annotations"])},
    "status": {"capacity": dict.fromkeys(RECLAIMED), "allocatable": dict.fromkeys(RECLAIMED)},
}
DISRUPTION = {
    "type": "DisruptionTarget",
    "status": "True",
    "reason": "TerminationByKoordlet",
    "message": "the node is out of memory",
    "lastTransitionTime": "2026-01-01T00:00:00Z",
}
RUNNING = {
    "phase": "Running",
    "podIP": "10.0.0.7",
    "podIPs": [{"ip": "10.0.0.7"}],
    "conditions": [{"type": kind, "status": "True"} for kind in ("Initialized", "Ready", "PodScheduled")],
}
BE = {"koordinator.sh/qosClass": "BE"}


class Caller:
    """Each call gives the refusal, or "" if there is none."""

    def __init__(self, server, token):
        self.server = server
        self.token = token

    def patch_status(self, node, patch):
        return self.patch(f"/api/v1/nodes/{node}/status", patch)

    def patch(self, path, patch):
        return self._send("PATCH", path, patch, "application/merge-patch+json")

    def mark(self, pod, *, status=None, metadata=None, **changes):
        """As the memory guard does before it kills."""
        patch = {
            "metadata": {"uid": pod["metadata"]["uid"], **(metadata or {})},
            "status": {"conditions": [DISRUPTION | changes], **(status or {})},
        }
        return self._send(
            "PATCH", f"{self.server.path_of(pod)}/status", patch, "application/strategic-merge-patch+json"
        )

    def create(self, obj):
        return self._send("POST", self.server.path_of(obj).rpartition("/")[0], obj, "application/json")

    def create_event(self, host, kind, name):
        event = {
            "metadata": {"generateName": "test."},
            "involvedObject": {"kind": kind, "name": name, "namespace": "default" if kind == "Pod" else ""},
            "source": {"host": host},
        }
        return self._send("POST", "/api/v1/namespaces/default/events", event, "application/json")

    def evict(self, name, labels=LABELS, *, dry_run=False):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name, "labels": labels}}
        path = f"/api/v1/namespaces/default/pods/{name}/eviction{'?dryRun=All' * dry_run}"
        return self._send("POST", path, eviction, "application/json")

    def _send(self, method, path, body, content_type):
        tls = ssl.create_default_context(cafile=self.server.ca_file)
        connection = HTTPSConnection("127.0.0.1", self.server.port, timeout=30, context=tls)
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": content_type}
        connection.request(method, path, json.dumps(body), headers)
        with connection.getresponse() as response:
            return json.load(response)["message"] if response.status >= 400 else ""


@pytest.fixture
def agent(cluster):
    """On the node `mine`."""
    for name in ("mine", "other"):
        cluster.apply(objects.node(name))
    agent = Caller(cluster, objects.pod_token(cluster, "mine"))
    # A new policy takes a moment to come into force.
    wait_for(lambda: "koordlet-own-node" in agent.patch_status("other", {}))
    return agent


def test_it_publishes_and_withdraws_on_its_own_node(cluster, agent):
    assert agent.patch_status("mine", PUBLISH) == ""
    assert RECLAIMED.keys() <= cluster.get(objects.node("mine"))["status"]["allocatable"].keys()
    assert agent.patch_status("mine", WITHDRAW) == ""


def test_a_node_without_annotations_is_no_obstacle(cluster, agent):
    cluster.request("PATCH", "/api/v1/nodes/mine", {"metadata": {"annotations": None}})

    assert agent.patch_status("mine", PUBLISH) == ""
    assert agent.patch_status("mine", WITHDRAW) == ""


def test_a_write_to_another_node_is_refused(agent):
    assert "only to its own Node" in agent.patch_status("other", PUBLISH)


def test_it_writes_its_own_nodeagent_and_names_only_its_own_namespace(agent):
    def report(name, namespace):
        kind = {"apiVersion": "koordlet.koordinator.sh/v1alpha1", "kind": "NodeAgent"}
        return kind | {"metadata": {"name": name}, "status": {"namespace": namespace}}

    assert "the reports of that name" in agent.create(report("other", NAMESPACE))
    assert "only its own namespace" in agent.create(report("mine", "tenant"))
    assert agent.create(report("mine", NAMESPACE)) == ""


def test_it_fills_in_its_own_nodemetric_and_no_other(cluster, agent):
    mine, other = (cluster.path_of(cluster.apply(named("NodeMetric", name))) for name in ("mine", "other"))
    status = {"status": {"podsMetric": [{"name": "web"}]}}

    assert agent.patch(f"{mine}/status", status) == ""
    assert "the reports of that name" in agent.patch(f"{other}/status", status)
    assert "cannot patch" in agent.patch(mine, {"spec": {"metricCollectPolicy": {"reportIntervalSeconds": 1}}})


def test_it_writes_its_own_topology_and_no_other(cluster, agent):
    mine, other = (named("NodeResourceTopology", name) for name in ("mine", "other"))
    change = {"topologyPolicies": ["None"]}

    assert (agent.create(mine), agent.patch(cluster.path_of(mine), change)) == ("", "")
    assert "the reports of that name" in agent.create(other)
    assert "the reports of that name" in agent.patch(cluster.path_of(cluster.apply(other)), change)


def test_a_token_without_a_node_is_refused(cluster, agent):
    unbound = Caller(cluster, cluster.token(NAMESPACE, "koordlet"))

    assert "names its node" in unbound.patch_status("mine", PUBLISH)


@pytest.mark.parametrize(
    "status",
    [
        pytest.param({"allocatable": {"cpu": "64"}}, id="a changed resource"),
        pytest.param({"capacity": {"example.com/gpu": "1"}}, id="a new resource"),
        pytest.param({"capacity": {"memory": None}}, id="a removed resource"),
        pytest.param({"capacity": None}, id="all resources removed"),
        pytest.param({"addresses": None}, id="a removed field"),
        pytest.param({"conditions": [{"type": "Ready", "status": "False"}]}, id="a new field"),
    ],
)
def test_the_rest_of_its_status_is_refused(agent, status):
    assert "only the batch resources" in agent.patch_status("mine", {"status": status})


@pytest.mark.parametrize(
    "metadata",
    [
        {"labels": {"zone": "b"}},
        {"labels": None},
        {"annotations": {"new": "x"}},
        {"annotations": None},
        {"finalizers": ["example.com/hold"]},
    ],
    ids=str,
)
def test_the_rest_of_its_metadata_is_refused(agent, metadata):
    assert "only its own annotations" in agent.patch_status("mine", {"metadata": metadata})


@pytest.mark.parametrize(
    "subject", [("Pod", "web"), ("Node", "mine"), ("NodeSLO", "mine"), ("NodeMetric", "mine")], ids=str
)
def test_its_own_events_are_admitted(agent, subject):
    assert agent.create_event("mine", *subject) == ""


@pytest.mark.parametrize(
    "event",
    [
        ("other", "Pod", "web"),
        ("", "Pod", "web"),
        *(("mine", kind, "other") for kind in ("Node", "NodeSLO", "NodeMetric", "NodeResourceTopology")),
    ],
    ids=str,
)
def test_events_of_another_node_are_refused(agent, event):
    assert "only Events of its own node" in agent.create_event(*event)


def test_it_evicts_on_its_own_node_and_nowhere_else(cluster, agent):
    for name, node in (("here", "mine"), ("there", "other"), ("unbound", "")):
        cluster.apply(objects.pod(name, nodeName=node))
    # The policy's cache of pods follows the server's by a moment.
    wait_for(lambda: "only pods of its own node" in agent.evict("unbound", dry_run=True))

    assert "only pods of its own node" in agent.evict("there")
    assert "only with its label" in agent.evict("there", labels={})
    assert "only pods of its own node" in Caller(cluster, cluster.token(NAMESPACE, "koordlet")).evict("here")
    assert agent.evict("here") == ""


def test_other_peoples_evictions_are_not_judged(cluster, agent):
    cluster.apply(objects.pod("drained", nodeName="other"))
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "drained"}}

    assert cluster.request("POST", "/api/v1/namespaces/default/pods/drained/eviction", eviction)["status"] == "Success"


@pytest.fixture
def running(cluster, agent):
    """Makes a running pod, on the agent's node unless told otherwise."""
    cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "lent", "labels": objects.MAY_BORROW}})

    def make(labels=None, **spec):
        pod = objects.pod(f"p-{uuid4().hex}", "lent", **{"nodeName": "mine"} | spec) | {"status": RUNNING}
        pod["metadata"]["labels"] = labels or {}
        return cluster.apply(pod)

    elsewhere = make(BE, nodeName="other")
    wait_for(lambda: "koordlet-own-disruptions" in agent.mark(elsewhere))
    return make


def borrowing(tier, name="main"):
    return objects.container(name, limits={f"kubernetes.io/{tier}-cpu": "500", f"kubernetes.io/{tier}-memory": "1Gi"})


@pytest.mark.parametrize(
    "pod",
    [
        pytest.param({"labels": BE}, id="labelled BE"),
        pytest.param({"containers": [borrowing("batch")]}, id="batch"),
        pytest.param({"containers": [borrowing("mid")]}, id="mid"),
        pytest.param(
            {
                "initContainers": [borrowing("batch", "init")],
                "containers": [objects.container(limits={"cpu": "1", "memory": "1Gi"})],
            },
            id="batch by an init container",
        ),
    ],
)
def test_it_marks_its_victim_as_disrupted(cluster, agent, running, pod):
    victim = running(**pod)

    assert agent.mark(victim) == ""
    conditions = {each["type"]: each.get("reason") for each in cluster.get(victim)["status"]["conditions"]}
    assert conditions == dict.fromkeys(("Initialized", "Ready", "PodScheduled")) | {
        "DisruptionTarget": "TerminationByKoordlet"
    }


def test_it_marks_a_victim_that_it_has_evicted_already(cluster, agent, running):
    victim = running(BE)
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": victim["metadata"]["name"]}}
    cluster.request("POST", f"{cluster.path_of(victim)}/eviction", eviction)

    assert agent.mark(victim) == ""
    assert "deletionTimestamp" in cluster.get(victim)["metadata"]


def test_it_marks_no_service_and_no_pod_of_another_node(cluster, agent, running):
    assert "only batch and mid pods" in agent.mark(running())
    assert "only batch and mid pods" in agent.mark(running(), metadata={"labels": BE})
    assert "only pods of its own node" in agent.mark(running(BE, nodeName="other"))
    assert "only pods of its own node" in agent.mark(running(BE, nodeName=""))
    assert "only pods of its own node" in Caller(cluster, cluster.token(NAMESPACE, "koordlet")).mark(running(BE))


@pytest.mark.parametrize(
    ("change", "refusal"),
    [
        ({"metadata": {"labels": {"app": "shop"}}}, "no metadata"),
        ({"metadata": {"labels": None}}, "no metadata"),
        ({"metadata": {"annotations": {"a": "b"}}}, "no metadata"),
        ({"metadata": {"finalizers": ["example.com/hold"]}}, "no metadata"),
        ({"status": {"phase": "Succeeded"}}, "only the condition"),
        ({"status": {"podIP": None, "podIPs": None}}, "only the condition"),
        ({"status": {"conditions": [DISRUPTION, {"type": "Ready", "status": "False"}]}}, "only the condition"),
        ({"status": {"conditions": [DISRUPTION, {"type": "Ready", "$patch": "delete"}]}}, "only the condition"),
        ({"status": {"conditions": [DISRUPTION | {"status": "False"}]}}, "only to True"),
        ({"reason": "PreemptionByScheduler"}, "only to True"),
    ],
    ids=lambda value: str(value)[-50:],
)
def test_the_rest_of_its_victim_is_refused(agent, running, change, refusal):
    assert refusal in agent.mark(running(BE), **change)
