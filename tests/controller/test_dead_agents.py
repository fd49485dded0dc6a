"""A node loses its agent, with the real scheduler. The tests are the kubelets."""

import signal
from unittest.mock import Mock

import pytest

from koordlet.controller.cluster_pods import ReadyAgent
from koordlet.controller.dead_agents import DeadAgents, Offer
from koordlet.testing import container, pod_document
from tests.deploy.tools import NAMESPACE
from tests.queues.cluster import BATCH_CPU, BATCH_MEMORY, batch_node
from tests.support.apiserver import RequestError, wait_for
from tests.support.controller import CONFIGURATIONS, Controller, agents_pod, namespace
from tests.support.scheduler import scheduler

PUBLISHED = {"koordlet.koordinator.sh/publishes-capacity": "true"}


@pytest.fixture
def server(controller_server, controller):
    controller_server.apply(namespace("backlog", "allowed"))
    yield controller_server
    for path in ("nodes", "namespaces/backlog/pods", f"namespaces/{NAMESPACE}/pods"):
        controller_server.request("DELETE", f"/api/v1/{path}?gracePeriodSeconds=0")


def lending(server, name, *, annotations=PUBLISHED):
    server.apply(agents_pod(name))
    return server.apply(batch_node(name, 8000, "16Gi", annotations=annotations))


def submit(server, name, **spec):
    return server.apply(pod_document(name, container(batch_cpu=1000, batch_memory="1Gi"), namespace="backlog", **spec))


def offered(server, node):
    status = server.get(node)["status"]
    assert status["capacity"] == status["allocatable"]
    return status["allocatable"][BATCH_CPU], status["allocatable"][BATCH_MEMORY]


def test_new_jobs_go_elsewhere_and_what_runs_still_fits(server):
    dying, healthy = lending(server, "dying"), lending(server, "healthy")
    managed = lending(server, "managed", annotations={})
    server.request("PATCH", "/api/v1/nodes/managed", {"spec": {"unschedulable": True}})
    running = [submit(server, f"old-{n}", nodeName="dying") for n in range(2)]
    report = {"apiVersion": "koordlet.koordinator.sh/v1alpha1", "kind": "NodeAgent", "metadata": {"name": "dying"}}
    server.request("POST", server.path_of(report).removesuffix("/dying"), report | {"status": {"verdict": "OK"}})

    server.apply(agents_pod("dying", ready=False))
    server.delete(agents_pod("managed"))
    server.apply(agents_pod("dying", where="backlog"))  # a tenant's pod with the agent's label

    wait_for(lambda: offered(server, dying) == ("2k", str(2 * 2**30)))
    with scheduler(server):
        jobs = [submit(server, f"new-{n}") for n in range(6)]
        placed = wait_for(
            lambda: all(nodes := [server.get(each)["spec"].get("nodeName") for each in jobs]) and nodes, 90
        )
    assert placed == ["healthy"] * 6
    assert offered(server, healthy) == offered(server, managed) == ("8k", "16Gi")
    wait_for(lambda: "lowered to what pods hold: batch-cpu 2000m" in server.kubectl("describe", "node", "dying"))
    wait_for(lambda: "AgentDown" in server.kubectl("get", "nodeagents"))

    server.delete(running[0])
    wait_for(lambda: offered(server, dying) == ("1k", str(2**30)))
    server.apply(agents_pod("dying"))
    wait_for(lambda: server.get(report)["status"]["verdict"] == "OK")


def test_the_other_replica_takes_over(server, controller):
    with Controller(server, "second", "--agent-timeout=1s") as second:
        assert second.ready().metric("koordlet_controller_leader") == 0
        assert controller.stop(signal.SIGTERM) == 0
        node = server.apply(batch_node("alone", 8000, "16Gi", annotations=PUBLISHED))

        wait_for(lambda: offered(server, node) == ("0", "0"))

        assert second.stop() == 0
    controller.start().ready()


def test_it_waits_out_the_timeout_from_the_last_time_that_an_agent_was_ready():
    dead, offers = DeadAgents(Mock(), NAMESPACE, 120, Mock(), Mock()), [Offer("a", {BATCH_CPU: 1})]
    steps = [(0, []), (119, []), (119.5, [ReadyAgent("a")]), (120, []), (239, []), (240, [])]

    assert [len(list(dead.writes(offers, (), pods, now_s))) for now_s, pods in steps] == [0, 0, 0, 0, 0, 1]


@pytest.mark.parametrize(
    ("path", "patch", "said"),
    [
        ("nodes/confined", {"status": {"allocatable": {BATCH_CPU: "7999"}}}, ""),
        ("nodes/confined", {"status": {"allocatable": {BATCH_CPU: "8001"}}}, "may only lower"),
        ("nodes/confined", {"status": {"capacity": {"kubernetes.io/mid-cpu": "1"}}}, "may only lower"),
        ("nodes/confined", {"status": {"allocatable": {"cpu": "1"}}}, "only the batch resources"),
        ("nodes/confined", {"metadata": {"labels": {"a": "b"}}}, "no metadata"),
        ("nodes/managers", {"status": {"allocatable": {BATCH_CPU: "1"}}}, "that an agent has published"),
        (
            "mutating",
            [{"op": "add", "path": "/webhooks/0/rules/0/resources/-", "value": "secrets"}],
            "only a webhook's",
        ),
        ("mutating", [{"op": "replace", "path": "/webhooks/0/failurePolicy", "value": "Fail"}], "only a webhook's"),
        (
            "validating",
            [{"op": "replace", "path": "/webhooks/0/clientConfig/service/name", "value": "b"}],
            "only a webhook's",
        ),
    ],
)
def test_a_policy_confines_it(server, path, patch, said):
    lending(server, "confined")
    lending(server, "managers", annotations={})
    as_controller = {"Impersonate-User": f"system:serviceaccount:{NAMESPACE}:koordlet-controller"}
    where, kind = (
        (CONFIGURATIONS[path], "application/json-patch+json")
        if path in CONFIGURATIONS
        else (f"/api/v1/{path}/status", None)
    )

    refusal = ""
    try:
        server.request("PATCH", f"{where}?dryRun=All", patch, kind, as_controller)
    except RequestError as error:
        refusal = str(error)

    assert said in refusal if said else not refusal
