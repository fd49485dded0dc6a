"""`koordlet estimate` on a real API server. Custom resources stand in for metrics-server."""

import json

import pytest

from koordlet.testing import container, node_document, pod_document
from tests.cluster.kit import grant
from tests.queues.cluster import job, limit_range
from tests.support.apiserver import wait_for
from tests.support.command import run_command
from tests.support.controller import bare_server, namespace
from tests.support.needs import need_apiserver

GIB = 2**30
METRICS = "metrics.k8s.io"
LONG_AGO = {"startTime": "2020-01-01T00:00:00Z", "phase": "Running"}


def serve_metrics(server):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    for kind, plural, scope in (("NodeMetrics", "nodes", "Cluster"), ("PodMetrics", "pods", "Namespaced")):
        versions = [{"name": "v1beta1", "served": True, "storage": True, "schema": schema}]
        spec = {"group": METRICS, "scope": scope, "names": {"kind": kind, "plural": plural}, "versions": versions}
        metadata = {
            "name": f"{plural}.{METRICS}",
            "annotations": {"api-approved.kubernetes.io": "unapproved, a test's"},
        }
        server.apply(
            {
                "apiVersion": "apiextensions.k8s.io/v1",
                "kind": "CustomResourceDefinition",
                "metadata": metadata,
                "spec": spec,
            }
        )
    wait_for(lambda: len(server.request("GET", f"/apis/{METRICS}/v1beta1")["resources"]) == 2)


def add_node(server, name, used=None, **fields):
    server.apply(node_document(name, cpu=16, memory="100Gi", allocatable={"cpu": 15, "memory": "98Gi"}, **fields))
    if used:
        server.apply(
            {"apiVersion": f"{METRICS}/v1beta1", "kind": "NodeMetrics", "metadata": {"name": name}, "usage": used}
        )


def add_pod(server, name, where, on, requests, used=None, owner=None):
    pod = pod_document(name, container(requests=requests), namespace=where, nodeName=on, status=LONG_AGO)
    pod["metadata"]["ownerReferences"] = [{"apiVersion": "batch/v1", "kind": owner, "name": "o", "uid": "1"}] * bool(
        owner
    )
    server.apply(pod)
    if used:
        kind = {"apiVersion": f"{METRICS}/v1beta1", "kind": "PodMetrics"}
        server.apply(kind | {"metadata": {"name": name, "namespace": where}, "containers": [{"usage": used}]})


@pytest.fixture(scope="module")
def estimate(tmp_path_factory):
    """Runs as a user who may only list."""
    need_apiserver()
    with bare_server(tmp_path_factory.mktemp("estimate-apiserver")) as server:
        without_metrics = run_command("estimate", f"--kubeconfig={server.kubeconfig}")
        assert (without_metrics.code, "Install metrics-server" in without_metrics.err) == (1, True)
        serve_metrics(server)
        for name in ("etl", "strict"):
            server.apply(namespace(name, batch=None))
        web = {"karpenter.sh/nodepool": "web", "zone": "a"}
        add_node(server, "a", {"cpu": "5500000000n", "memory": "25Gi"}, labels=web)
        add_node(
            server, "b", {"cpu": "100m", "memory": "1Gi"}, labels=web, taints=[{"key": "a", "effect": "NoSchedule"}]
        )
        add_node(server, "full", {"cpu": "16", "memory": "90Gi"}, labels={"zone": "a"})
        add_node(server, "cordoned", {"cpu": "0", "memory": "0"}, unschedulable=True)
        add_node(server, "new")
        add_pod(server, "shop", "default", "a", {"cpu": 10, "memory": "60Gi"}, {"cpu": "3", "memory": "20Gi"})
        add_pod(server, "load", "etl", "a", {"cpu": 2, "memory": "4Gi"}, {"cpu": "1", "memory": "2Gi"}, "Job")
        add_pod(server, "unsampled", "etl", "b", {"cpu": 4, "memory": "10Gi"})
        server.apply(limit_range(namespace="strict", max={"cpu": "4"}))
        sized = container(cpu=2, memory="4Gi")
        for name, where, containers in (
            ("a", "etl", [sized]),
            ("b", "etl", [sized, container("x")]),
            ("c", "strict", [sized]),
        ):
            server.apply(job(1, *containers) | {"metadata": {"name": name, "namespace": where}})
        core = ("nodes", "pods", "namespaces", "limitranges", "resourcequotas")
        rules = [
            *(("", each, "list") for each in core),
            ("batch", "jobs", "list"),
            (METRICS, "nodes", "list"),
            (METRICS, "pods", "list"),
        ]
        kubeconfig = server.token_kubeconfig("default", "reader")
        grant(server, "reader", *rules)
        yield lambda *flags: run_command("estimate", f"--kubeconfig={kubeconfig}", *flags)


def lendable(done):
    return {
        each["name"]: (each["cpu"]["lendable"], each["memory"]["lendable"] / GIB)
        for each in json.loads(done.out)["pools"]
    }


def test_the_agents_formula_by_pool(estimate):
    done = estimate("-o", "json")

    # On a, the system uses 1500m and 3Gi. On b it is charged what is reserved, and the pod its request.
    a, b = (16_000 - 1500 - 4000, 65 - 3 - 22), (16_000 - 1000 - 4000, 65 - 2 - 10)
    assert lendable(done) == {"(none)": (0, 0), "web": (a[0] + b[0], a[1] + b[1])}
    result = json.loads(done.out)
    assert result["total"]["cpu"] == {"allocatable": 45_000, "requested": 16_000, "used": 21_600, "lendable": 21_500}
    assert (result["total"]["tainted"], result["nodesLeftOut"]) == (1, {"cordoned": 1, "without metrics": 1})


def test_other_thresholds_and_another_label(estimate):
    done = estimate("-o", "json", "--pool-label=zone", "--cpu-threshold=50", "--memory-threshold=30")

    assert lendable(done) == {"a": ((8000 - 5500) + (8000 - 5000), (30 - 25) + (30 - 12))}


def test_the_namespaces_whose_jobs_could_move(estimate):
    etl, strict = json.loads(estimate("-o", "json").out)["namespaces"]

    assert [etl[key] for key in ("namespace", "jobs", "movableJobs", "cpuRequested", "otherPods")] == [
        "etl",
        2,
        1,
        2000,
        1,
    ]
    assert (strict["movableJobs"], "LimitRange usual" in next(iter(strict["obstacles"]))) == (0, True)


def test_the_table(estimate):
    rows = [line.split() for line in estimate().out.splitlines()]

    assert ["web", "2", "1", "30.0", "16.0", "5.60", "21.5", "196.0", "74.0", "26.0", "93.0"] in rows
    assert ["etl", "2", "1", "2.00", "4.00", "1"] in [row[:6] for row in rows]
