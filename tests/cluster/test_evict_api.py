"""How each answer of the Eviction API is understood: the real server's, and a scripted one's for the rest."""

import json
from contextlib import closing
from pathlib import Path

import pytest
import yaml
from msgspec.structs import astuple, replace

from koordlet.api.notices import Subject
from koordlet.cluster.evict_api import evict
from koordlet.kube.client import connect
from koordlet.model.evictions import Answer, Eviction, Verdict
from tests.cluster import kit
from tests.conformance.node import NODE_NAME, Node
from tests.conformance.play import LAYOUTS
from tests.support.apiserver import wait_for
from tests.support.daemon import Daemon

RUNNING = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}


@pytest.fixture(scope="module")
def client(own_apiserver):
    """It may evict, and nothing else."""
    kit.grant(own_apiserver, "evictor", ("", "pods/eviction", "create"))
    return connect(own_apiserver.token_kubeconfig("default", "evictor"), 0, 1)


@pytest.fixture
def pod(own_apiserver):
    name = kit.unique("job")
    return own_apiserver.apply(kit.pod(name, labels={"app": name}) | {"status": RUNNING})


def eviction_of(pod):
    metadata = pod["metadata"]
    return Eviction(Subject("Pod", "default", metadata["name"], metadata.get("uid", "1")), "BEMemoryEvict", "why", 10)


def grace_of(server, pod):
    return server.get(pod)["metadata"].get("deletionGracePeriodSeconds")


def budget(server, pod, *, allowed=0):
    """With the status that its controller would give it."""
    name = kit.unique("budget")
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": pod["metadata"]["labels"]["app"]}}}
    counts = {"disruptionsAllowed": allowed, "currentHealthy": 1 + allowed, "desiredHealthy": 1, "expectedPods": 2}
    head = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": name}}
    server.apply(head | {"spec": spec, "status": {"observedGeneration": 1, **counts}})
    return name


def test_the_pod_gets_the_capped_grace_period(own_apiserver, client, pod):
    budget(own_apiserver, pod, allowed=1)

    assert evict(client, eviction_of(pod)) == Answer(Verdict.EVICTED)
    assert (pod["spec"]["terminationGracePeriodSeconds"], grace_of(own_apiserver, pod)) == (30, 10)


def test_a_terminating_pod_has_its_grace_period_cut(own_apiserver, client, pod):
    own_apiserver.request("DELETE", f"{own_apiserver.path_of(pod)}?gracePeriodSeconds=600")

    assert evict(client, eviction_of(pod)) == Answer(Verdict.EVICTED)
    assert grace_of(own_apiserver, pod) <= 10


def test_a_disruption_budget_refuses(own_apiserver, client, pod):
    name = budget(own_apiserver, pod)

    verdict, cause, *_ = astuple(evict(client, eviction_of(pod)))

    assert (verdict, grace_of(own_apiserver, pod)) == (Verdict.REFUSED, None)
    assert "answered 429" in cause
    assert cause.endswith(f"(The disruption budget {name})")


@pytest.mark.parametrize("only_mark", [False, True])
def test_a_killed_pod_that_stays_is_marked_as_disrupted(own_apiserver, pod, only_mark):
    kit.grant(own_apiserver, "marker", ("", "pods/eviction", "create"), ("", "pods/status", "patch"))
    budget(own_apiserver, pod, allowed=int(only_mark))
    killing = replace(eviction_of(pod), killed=True, only_mark=only_mark)

    verdict = evict(connect(own_apiserver.token_kubeconfig("default", "marker"), 0, 1), killing).verdict

    conditions = {each["type"]: each["status"] for each in own_apiserver.get(pod)["status"]["conditions"]}
    assert (verdict, grace_of(own_apiserver, pod)) == (Verdict.REFUSED, None)
    assert conditions == {"Ready": "True", "DisruptionTarget": "True"}


def test_two_budgets_refuse(own_apiserver, client, pod):
    budget(own_apiserver, pod, allowed=1)
    budget(own_apiserver, pod, allowed=1)

    verdict, cause, *_ = astuple(evict(client, eviction_of(pod)))

    assert (verdict, grace_of(own_apiserver, pod)) == (Verdict.REFUSED, None)
    assert cause.endswith("answered 500: the pod is under more than one disruption budget")


@pytest.mark.parametrize("name", ["replaced", pytest.param("r" * 253, id="the longest name")])
def test_a_successor_of_the_same_name_is_spared(own_apiserver, client, name):
    first = own_apiserver.apply(kit.pod(name))
    own_apiserver.delete(first)
    second = own_apiserver.apply(kit.pod(name) | {"status": RUNNING})

    assert evict(client, eviction_of(first)) == Answer(Verdict.GONE)
    assert grace_of(own_apiserver, second) is None


def test_a_pod_that_is_gone(own_apiserver, client, pod):
    own_apiserver.delete(pod)

    assert evict(client, eviction_of(pod)) == Answer(Verdict.GONE)


def test_missing_rbac_is_named(own_apiserver, pod):
    verdict, cause, *_ = astuple(
        evict(connect(own_apiserver.token_kubeconfig("default", "nobody"), 0, 1), eviction_of(pod))
    )

    assert (verdict, grace_of(own_apiserver, pod)) == (Verdict.FAILED, None)
    assert cause.endswith("The agent needs create on pods/eviction")


@pytest.mark.parametrize(
    ("status", "body", "verdict"),
    [
        pytest.param(429, "Too many requests, please try again later.", Verdict.FAILED, id="overloaded"),
        pytest.param(429, {"reason": "TooManyRequests", "message": "storage is (re)initializing"}, Verdict.FAILED),
        pytest.param(500, {"message": "etcdserver: request timed out"}, Verdict.FAILED, id="etcd"),
        pytest.param(404, "<html>", Verdict.FAILED, id="a proxy's 404"),
        pytest.param(403, "<html>", Verdict.FAILED, id="a proxy's 403"),
        pytest.param(401, {"reason": "Unauthorized", "message": "Unauthorized"}, Verdict.FAILED),
        pytest.param(429, {"message": 'admission webhook "x" denied the request: later'}, Verdict.REFUSED),
        pytest.param(422, {"message": "ValidatingAdmissionPolicy 'x' denied request"}, Verdict.REFUSED),
        pytest.param(409, {"reason": "Conflict", "message": "the object has been modified"}, Verdict.REFUSED),
    ],
)
def test_other_answers(mock, status, body, verdict):
    mock.refuse("create", "eviction", status, body=(body if isinstance(body, str) else json.dumps(body)).encode())

    found, cause, *_ = astuple(evict(connect(mock.kubeconfig, 0, 1), eviction_of(kit.pod())))

    assert (found, f"answered {status}" in cause) == (verdict, True)


@pytest.mark.parametrize(
    ("status", "message", "retry_after_s", "maybe_pods_fault"),
    [
        (429, "", 2, False),
        (503, "", 0, False),
        (500, "etcdserver: request timed out", 0, False),
        (500, 'Internal error occurred: failed calling webhook "x"', 0, True),
    ],
)
def test_what_a_failure_says_of_the_next_request(mock, status, message, retry_after_s, maybe_pods_fault):
    mock.refuse("create", "eviction", status, retry_after=retry_after_s, body=json.dumps({"message": message}).encode())

    answer = evict(connect(mock.kubeconfig, 0, 1), eviction_of(kit.pod()))

    assert (answer.retry_after_s, answer.maybe_pods_fault) == (retry_after_s, maybe_pods_fault)


def admit(server, folder, case):
    """Creates the case's objects, and returns them by name."""
    with closing(Node(folder, LAYOUTS["v2-systemd"], {})) as draft:
        objects = list(yaml.safe_load_all((draft.write_manifests(case) / "node.yaml").read_text()))
    for obj in objects:
        obj["metadata"] = {key: obj["metadata"][key] for key in obj["metadata"].keys() - {"uid", "creationTimestamp"}}
        if obj["kind"] == "Pod":
            del obj["spec"]["priority"]
            obj["status"] |= RUNNING
    return {obj["metadata"]["name"]: server.apply(obj) for obj in objects}


def test_the_daemon_passes_over_a_budget_and_leaves_events_and_metrics(own_apiserver, tmp_path, monkeypatch):
    def events(name):
        found = server.request("GET", f"/api/v1/namespaces/default/events?fieldSelector=involvedObject.name={name}")
        return [(each["reason"], each["message"]) for each in found["items"] if each["reason"].startswith("evict")]

    # 24Gi of 32Gi is 75%, and 7% is 2.24Gi.
    server = own_apiserver
    pods = {
        name: {"qos": "BE", "labels": {"app": name}, "containers": {"main": {"uses": {"memory": used}}}}
        for name, used in {"kept": "12Gi", "taken": "8Gi", "spared": "4Gi"}.items()
    }
    server.apply(yaml.safe_load((Path(__file__).parents[2] / "config/crd/nodeslo.yaml").read_text()))
    made = admit(
        server, tmp_path / "draft", {"pods": pods, "nodeslo": {"resourceUsedThresholdWithBE": {"enable": True}}}
    )
    budget(server, made["kept"])
    monkeypatch.setattr("tests.conformance.node.cgroup_uid", lambda name, _pod: made[name]["metadata"]["uid"])
    # With no kubelet the victim never ends, and only the long rest spares the next.
    flags = "--feature-gates=AllBeta=false,BEMemoryEvict=true", "--memory-evict-cool-time-seconds=600"
    node = Node(tmp_path, LAYOUTS["v2-systemd"], pods)

    with Daemon(node, NODE_NAME, f"--kubeconfig={server.kubeconfig}", *flags) as agent:
        [(reason, message)] = wait_for(lambda: events("taken"), 60)
        assert (reason, message) == (
            "evictPodSuccess",
            "evicted by BEMemoryEvict: the node uses 24Gi of 32Gi, or 75% (threshold 70%, down to 68%), "
            "so 2.24Gi must be freed; this pod, of priority 0, frees 8Gi",
        )
        assert [(reason, "disruption budget" in text) for reason, text in events("kept")] == [("evictPodFail", True)]
        assert [grace_of(server, made[name]) for name in pods] == [None, 30, None]
        assert agent.metric("koordlet_evictions_total", policy="BEMemoryEvict", result="evicted") == 1
        assert agent.metric("koordlet_evictions_total", result="refused") >= 1
        assert agent.metric("koordlet_pod_eviction", reason="evicted") == 1
        assert agent.metric("koordlet_pod_eviction_detail", pod_name="taken") == 1
        assert agent.metric("koordlet_eviction_figure", pod_name="taken", figure="freed_bytes") == 8 * 2**30
        assert "msg=evicted" in agent.log


def test_the_server_is_down(own_apiserver, client, pod):
    """The last in this file, as the server is not started again."""
    own_apiserver.stop()

    verdict, cause, *_ = astuple(evict(client, eviction_of(pod)))

    assert (verdict, cause.startswith("cannot reach the API server")) == (Verdict.FAILED, True)
