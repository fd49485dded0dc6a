"""deploy/uninstall.sh on a real API server. The tests play the kubelets; `make e2e` has a real one."""

import pytest

from tests.deploy import objects
from tests.deploy.tools import DEPLOY, NAMESPACE, attempt, chart

CPU, MID_CPU, MID_MEMORY = "kubernetes.io/batch-cpu", "kubernetes.io/mid-cpu", "kubernetes.io/mid-memory"
PUBLISHED = {
    "koordlet.koordinator.sh/publishes-capacity": "true",
    "node.koordinator.sh/originExtendedAllocatable": "{}",
}
DAEMONSET = f"/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets/koordlet"


def uninstall(server, *flags):
    return attempt(DEPLOY / "uninstall.sh", "--timeout", "1", *flags, kubeconfig=server.kubeconfig)


def restoring_pod(node, exit_code):
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}
    pod = objects.pod(
        f"koordlet-{node}",
        NAMESPACE,
        nodeName=node,
        affinity=affinity,
        serviceAccountName="koordlet",
        initContainers=[objects.container("restore")],
    )
    pod["metadata"]["labels"] = {"app.kubernetes.io/name": "koordlet"}
    state = {"terminated": {"exitCode": exit_code}}
    return pod | {"status": {"initContainerStatuses": [{"name": "restore", "state": state}]}}


@pytest.fixture
def server(cluster):
    def clear():
        cluster.request("DELETE", "/api/v1/nodes")
        for pod in cluster.request("GET", "/api/v1/pods")["items"]:
            cluster.delete(pod | {"apiVersion": "v1", "kind": "Pod"})

    clear()
    yield cluster
    clear()


def test_batch_pods_are_named_and_nothing_changes(server):
    server.request("PATCH", "/api/v1/namespaces/default", {"metadata": {"labels": objects.MAY_BORROW}})
    limited = [objects.container("job", limits={CPU: "500", "memory": "1Gi"})]
    mid = [objects.container("job", limits={MID_CPU: "500", MID_MEMORY: "1Gi"})]
    native = [objects.container(limits={"cpu": "1", "memory": "1Gi"})]
    server.apply(objects.pod("running", nodeName="a", containers=limited))
    server.apply(objects.pod("waiting", initContainers=limited, containers=native))
    server.apply(objects.pod("done", nodeName="a", containers=limited) | {"status": {"phase": "Succeeded"}})
    server.apply(objects.pod("service", nodeName="a"))
    server.apply(objects.pod("stream", nodeName="b", containers=mid))
    before = server.request("GET", DAEMONSET)

    done = uninstall(server)

    assert done.returncode == 1
    named = ["  default/running on a", "  default/stream on b", "  default/waiting (not scheduled)"]
    assert done.stdout.splitlines()[1:] == named
    assert server.request("GET", DAEMONSET) == before


def test_nodes_that_are_not_restored_are_named(server):
    offered = dict.fromkeys((CPU, MID_CPU, MID_MEMORY), "100")
    ours = [objects.node(name, PUBLISHED, **offered) for name in ("good", "agentless")]
    managed = objects.node("managed", **{CPU: "100"})
    for obj in (*ours, managed, restoring_pod("good", 0), restoring_pod("refusing", 1)):
        server.apply(obj)

    server.apply(chart(dryRun=True, extraArgs=["--state-dir", "/a b"])["DaemonSet", "koordlet"])

    first = uninstall(server)
    kept = server.request("GET", DAEMONSET)["spec"]["template"]["spec"]
    server.delete(restoring_pod("refusing", 1))
    forced = uninstall(server, "--force")

    assert first.returncode == 1
    assert first.stdout.endswith("until they reboot:\n  agentless\n  refusing\n")
    [restore] = kept["initContainers"]
    usual = ["--addr=:9316", "--metrics-token-file=/etc/koordlet/metrics/token"]
    assert restore["command"] + restore["args"] == ["/koordlet", "restore", *usual, "--state-dir", "/a b"]
    assert not any(mount.get("readOnly") for mount in restore["volumeMounts"])
    assert forced.returncode == 1
    assert "  agentless\n" in forced.stdout
    assert server.request("GET", "/apis/apps/v1/daemonsets")["items"] == []
    for node in map(server.get, ours):
        assert node["metadata"]["annotations"] == {"a": "b"}
        assert offered.keys().isdisjoint(node["status"]["capacity"] | node["status"]["allocatable"])
    assert CPU in server.get(managed)["status"]["allocatable"]


def test_it_removes_all_but_the_crds_and_can_run_twice(server):
    server.kubectl("apply", "-k", DEPLOY / "profile")
    for _ in range(2):
        done = uninstall(server)
        assert done.returncode == 0, done.stderr

    assert server.kubectl("get", "clustercolocationprofiles,nodeagents", "-o", "name") == ""
    left = server.kubectl("get", "-k", DEPLOY, "--ignore-not-found", "-o", "name").split()
    assert [name.partition("/")[0].partition(".")[0] for name in left] == [
        "namespace",
        *["customresourcedefinition"] * 3,
    ]


def test_the_wrong_namespace_changes_nothing(server):
    done = uninstall(server, "--namespace", "default")

    assert done.returncode == 1
    assert f"koordlet runs in {NAMESPACE}" in done.stderr


@pytest.mark.parametrize("flags", [["--frce"], ["--namespace"], ["--timeout", "5m"]], ids=str)
def test_bad_usage(flags):
    assert attempt(DEPLOY / "uninstall.sh", *flags).returncode == 2
