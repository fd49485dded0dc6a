"""`koordlet status` with the chart's read-only roles, on a real API server, beside a real agent."""

import json
import os
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from koordlet.api.objects import format_time
from tests.conformance.node import Node
from tests.conformance.objects import NODE_NAME, objects_of
from tests.conformance.play import LAYOUTS
from tests.deploy.objects import pod_token
from tests.deploy.tools import NAMESPACE, environment, program
from tests.queues.cluster import batch_node
from tests.support.apiserver import wait_for
from tests.support.command import run_command
from tests.support.controller import agents_pod, bare_server, install, profile
from tests.support.daemon import Daemon
from tests.support.needs import need_apiserver
from tests.support.rig import GIB

AGENTS = "/apis/koordlet.koordinator.sh/v1alpha1/nodeagents"
NODESLOS = "/apis/slo.koordinator.sh/v1alpha1/nodeslos"
PODS = {
    "web": {"containers": {"app": {"requests": {"cpu": 3, "memory": "8Gi"}, "uses": {"memory": "4Gi"}}}},
    "job": {"containers": {"main": {"limits": {"batch-cpu": 500, "batch-memory": "2Gi"}, "uses": {"memory": "1Gi"}}}},
}


@pytest.fixture(scope="module")
def own_server(tmp_path_factory):
    program("helm")
    need_apiserver()
    with bare_server(tmp_path_factory.mktemp("fleet-apiserver")) as server:
        install(server)
        subject = "--serviceaccount=default:operator"
        server.kubectl("create", "clusterrolebinding", "operator", "--clusterrole=koordlet-viewer", subject)
        server.kubectl("create", "rolebinding", "operator", "-n", NAMESPACE, "--role=koordlet-viewer", subject)
        server.kubectl("label", "namespace", "default", "koordlet.koordinator.sh/batch=allowed")
        server.operator = server.token_kubeconfig("default", "operator")
        yield server


@pytest.fixture
def server(own_server):
    yield own_server
    collections = [
        "nodes",
        "namespaces/default/pods",
        *(f"namespaces/{NAMESPACE}/{each}" for each in ("pods", "configmaps")),
    ]
    for path in (AGENTS, NODESLOS, *(f"/api/v1/{each}" for each in collections)):
        own_server.request("DELETE", f"{path}?gracePeriodSeconds=0")


def status(server, *flags):
    return run_command("status", f"--kubeconfig={server.operator}", *flags)


def fleet(server, *flags):
    done = status(server, "-o", "json", *flags)
    result = json.loads(done.out)
    assert done.code == (0 if result["ok"] else 1)
    return result


def ago(**delta):
    return format_time(datetime.now(UTC) - timedelta(**delta))


def reporting(server, name, *, labels=None, **report):
    server.apply(batch_node(name, 4000, "8Gi", labels=labels))
    server.apply(agents_pod(name))
    figures = {"cpu": {"requested": 6000, "used": 1500, "taken": 1000}, "memory": {"requested": 4 * GIB}}
    report = {
        "updated": ago(seconds=1),
        "namespace": NAMESPACE,
        "lending": True,
        "protected": True,
        **figures,
        **report,
    }
    kind = {"apiVersion": "koordlet.koordinator.sh/v1alpha1", "kind": "NodeAgent"}
    server.request("POST", AGENTS, kind | {"metadata": {"name": name}, "status": report})


def nodeslo(name, **spec):
    return {"apiVersion": "slo.koordinator.sh/v1alpha1", "kind": "NodeSLO", "metadata": {"name": name}, "spec": spec}


def test_each_verdict_with_problems_first(server):
    evictions = [
        {"time": ago(hours=hours), "pod": f"jobs/p{hours}", "policy": "PressureGuard", "reason": "short"}
        for hours in (25, 1)
    ]
    reporting(server, "a-well", batchPods=2, throttled="the guard cuts its CPU", evictions=evictions)
    reporting(server, "crashing")
    server.apply(agents_pod("crashing", ready=False))
    reporting(server, "exposed", protected=False, message="it lends, but \x1b[31m")
    reporting(server, "faulty", faults=["a fault"])
    reporting(server, "restarted")
    server.apply(agents_pod("restarted", started=ago(seconds=-60)))
    reporting(server, "silent", updated=ago(minutes=31))
    server.apply(batch_node("unattended", 4000))
    server.apply(agents_pod("unattended", where="default"))
    server.apply({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "windows"}})
    server.apply(nodeslo("a-wel"))

    result, text = fleet(server), status(server).out

    assert [(each["name"], each["verdict"]) for each in result["nodes"]] == [
        *(("crashing", "AgentDown"), ("restarted", "NoReport"), ("silent", "NoReport"), ("exposed", "Unprotected")),
        *(("faulty", "Degraded"), ("unattended", "AgentDown"), ("a-well", "OK"), ("windows", "NoAgent")),
    ]
    total = result["total"]
    assert total["settings"] == {"Unknown": 3, "InForce": 3}  # --wait waits for no node without an agent's pod
    assert [total[key] for key in ("nodes", "alive", "protected", "throttled", "needAttention")] == [8, 5, 2, 1, 6]
    assert [total["cpu"][key] for key in ("requested", "used", "lent", "taken")] == [18_000, 4500, 28_000, 3000]
    assert ([each["pod"] for each in result["evictions"]], result["orphanNodeslos"]) == (["jobs/p1"], ["a-wel"])
    assert text.startswith("Nodes that need attention:\n  crashing ")
    assert ["a-well", "OK", "yes", "2", "6.00", "1.50", "4.00", "1.00", "4.00", "-", "8.00", "0.00", "InForce"] in [
        line.split() for line in text.splitlines()
    ]
    assert all(words in text for words in ("CrashLoopBackOff", "the guard cuts its CPU", "NodeSLO a-wel names no node"))
    assert "\x1b" not in text


def test_labels_select_nodes_and_the_exit_status_follows_them(server):
    reporting(server, "a", labels={"pool": "a"})
    reporting(server, "b", labels={"pool": "b"}, protected=False)
    server.apply(nodeslo("b"))

    selected = fleet(server, "-l", "pool in (a,c)")

    assert ([each["name"] for each in selected["nodes"]], selected["ok"], selected["orphanNodeslos"]) == (
        ["a"],
        True,
        [],
    )
    assert not fleet(server)["ok"]
    assert fleet(server, "-l", "pool=c")["problems"] == ["no Node has these labels"]
    assert "unable to parse" in status(server, "-l", "pool in (").err


def test_it_names_a_broken_profile_and_a_controller_that_is_down(server, request):
    reporting(server, "a")
    made = server.apply(profile("typo", probability="half"))
    request.addfinalizer(lambda: server.delete(made))
    replica = agents_pod("b", ready=False)
    replica["metadata"]["labels"] = {"app.kubernetes.io/name": "koordlet-controller"}
    server.apply(replica)

    controller, broken = fleet(server)["problems"]

    assert "no replica of the controller is ready" in controller
    assert "profile typo matches no pod: spec.probability" in broken


def test_without_the_rights_it_says_which(server):
    done = run_command("status", f"--kubeconfig={server.token_kubeconfig('default', 'nobody')}")

    assert (done.code, "nodeagents" in done.err, done.out) == (1, True, "")


@pytest.mark.parametrize("flags", [["--watch", "--wait"], ["--wait", "--timeout=soon"], ["-o", "yaml"]], ids=str)
def test_bad_usage(flags):
    assert run_command("status", f"--kubeconfig={os.devnull}", *flags).code == 2


def test_the_plugin_watches(server):
    reporting(server, "a")
    env = environment(server.operator)
    env["PATH"] += os.pathsep + str(Path(sys.executable).parent)
    command = ["kubectl", "koordlet", "status", "--watch", "-o", "json", "--context=test"]

    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as watching:
        try:
            first = json.loads(watching.stdout.readline())
            server.apply(agents_pod("a", ready=False))
            second = json.loads(watching.stdout.readline())
        finally:
            watching.kill()

    assert [each["nodes"][0]["verdict"] for each in (first, second)] == ["OK", "AgentDown"]
    for words in ([], ["restore"], ["--dry-run"]):  # never the daemon
        done = subprocess.run(["kubectl", "koordlet", *words], env=env, capture_output=True, text=True, timeout=60)
        assert "Usage: kubectl koordlet" in done.stdout + done.stderr


@pytest.fixture
def agent(server, tmp_path, monkeypatch):
    """With the token of a pod, so under the chart's policies."""
    uids = {}
    for each in objects_of(
        {"config": {"colocation-config": {"enable": True}}, "pods": PODS}, 8, 32 * GIB, "containerd"
    ):
        each["metadata"] = {
            key: value for key, value in each["metadata"].items() if key not in ("uid", "creationTimestamp")
        }
        each.get("spec", {}).pop("priority", None)
        uids[each["metadata"]["name"]] = server.apply(each)["metadata"]["uid"]
    monkeypatch.setattr("tests.conformance.node.cgroup_uid", lambda name, _pod: uids[name])
    kubeconfig = server.write_kubeconfig(tmp_path / "kubeconfig", {"token": pod_token(server, NODE_NAME)})
    server.apply(agents_pod(NODE_NAME))
    with (
        closing(Node(tmp_path, LAYOUTS["v2-systemd"], PODS)) as node,
        node.running(),
        Daemon(node, NODE_NAME, f"--kubeconfig={kubeconfig}") as daemon,
    ):
        yield daemon


def test_a_real_agents_figures_and_edits(server, agent):
    def row():
        return fleet(server)["nodes"][0]

    found = wait_for(lambda: (each := row())["memory"]["lent"] and each["memory"]["usedByBatch"] and each, 60)
    assert (found["verdict"], found["protected"], found["batchPods"]) == ("OK", True, 1), found
    assert [found["cpu"][key] for key in ("requested", "taken")] == [3000, 500]
    assert [found["memory"][key] for key in ("requested", "taken", "usedByBatch")] == [8 * GIB, 2 * GIB, GIB]
    assert server.kubectl("get", "nodeagents", "--no-headers").split()[:6] == [
        NODE_NAME,
        "OK",
        "true",
        "true",
        "1",
        "InForce",
    ]

    server.apply(nodeslo(NODE_NAME, extensions={"koordlet": {"pressureGuard": {"enable": False}}}))
    assert status(server, "--wait").code == 0
    assert (row()["verdict"], row()["message"]) == ("Unprotected", "it lends, but the pressure guard is off")

    config_map = f"/api/v1/namespaces/{NAMESPACE}/configmaps/slo-controller-config"
    server.request("PATCH", config_map, {"data": {"cpu-burst-config": "{"}})
    wait_for(lambda: row()["settings"] == "PartlyInForce")
    late = status(server, "--wait", "--timeout=1s")
    assert (late.code, "cpu-burst-config is broken" in late.err, "cpu-burst-config is broken" in late.out) == (
        1,
        True,
        True,
    )

    command = [sys.executable, "-m", "koordlet", "status", "--wait", f"--kubeconfig={server.operator}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL) as waiting:
        assert waiting.stderr.readline().startswith(b"Waiting")
        server.request("PATCH", config_map, {"data": {"cpu-burst-config": None}})
        assert waiting.wait(60) == 0

    agent.stop()
    server.request("PATCH", config_map, {"data": {"cpu-burst-config": "{}"}})
    assert row()["settingsCauses"] == [
        "the agent is yet to report the last edit of the ConfigMap slo-controller-config"
    ]


def test_explain_and_doctor_find_the_agent(server, tmp_path, monkeypatch):
    """This kubectl only tells how it was called. `make e2e` has the real one."""
    for name in ("a", "b"):
        reporting(server, name)
    server.apply(agents_pod("c", ready=False))
    server.apply(
        agents_pod("b", where="default")
        | {"metadata": {"name": "web", "labels": {"app.kubernetes.io/name": "koordlet"}}}
    )
    (tmp_path / "kubectl").write_text(f'#!/bin/sh\necho "$@" >{tmp_path}/called\nexit 3\n')
    (tmp_path / "kubectl").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("KUBECONFIG", str(server.kubeconfig))
    monkeypatch.delenv("NODE_NAME", raising=False)

    def called(*words):
        done = run_command(*words, f"--state-dir={tmp_path}")
        return (
            (tmp_path / "called").read_text().partition("--container=koordlet ")[2].strip()
            if done.code == 3
            else done.err
        )

    assert called("explain", "web") == "koordlet-b -- /koordlet explain default/web --output=table"
    assert called("doctor", "--node", "a", "-o", "json") == "koordlet-a -- /koordlet doctor --output=json"
    assert called("explain", "node", "--node=a") == "koordlet-a -- /koordlet explain node --output=table"
    assert "there is no pod default/absent" in called("explain", "absent")
    assert "there is no node z" in called("doctor", "--node=z")
    assert "CrashLoopBackOff" in called("top", "--node=c")
