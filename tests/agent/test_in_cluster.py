"""The daemon against a real API server and the running kernel's CPU controller."""

import signal
import time
from contextlib import closing
from pathlib import Path

import pytest
import yaml

from tests.conformance.node import Node
from tests.conformance.play import LAYOUTS, overlay
from tests.support.apiserver import ApiServer, wait_for
from tests.support.daemon import Daemon
from tests.support.needs import need_apiserver, need_cgroup_v1, upstream_crd_path
from tests.support.rig import BURST, JOB, WEB

BATCH_CPU = "kubernetes.io/batch-cpu"
NODE = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node-1"}}
NODESLO = {"apiVersion": "slo.koordinator.sh/v1alpha1", "kind": "NodeSLO", "metadata": {"name": "node-1"}}
CONFIG = {
    "apiVersion": "v1",
    "kind": "ConfigMap",
    "metadata": {"name": "slo-controller-config", "namespace": "koordinator-system"},
    "data": {"colocation-config": '{"enable": true}'},
}
PODS = {"web": overlay(WEB, {"containers": {"app": {"uses": {"cpu": 1}}}}), "job": JOB}


@pytest.fixture(params=["our CRD", "upstream's CRD"])
def cluster(request, tmp_path_factory):
    need_apiserver()
    crd = Path(__file__).parents[2] / "config/crd/nodeslo.yaml"
    if request.param == "upstream's CRD":
        crd = upstream_crd_path("slo.koordinator.sh_nodeslos.yaml")
    with ApiServer(tmp_path_factory.mktemp("apiserver")) as server:
        server.kubectl("create", "-f", str(crd))
        server.kubectl("wait", "--for=condition=Established", "crd/nodeslos.slo.koordinator.sh")
        server.kubectl("create", "namespace", "koordinator-system")
        yield server


@pytest.fixture
def node(cluster, tmp_path, monkeypatch):
    """Plays the kubelet: makes the cgroups of the pods that the API server admitted, and reports their status."""
    need_cgroup_v1()
    with closing(Node(tmp_path / "draft", LAYOUTS["v1-cgroupfs"], {})) as draft:
        objects = list(yaml.safe_load_all((draft.write_manifests({"pods": PODS}) / "node.yaml").read_text()))
    uids = {}
    for obj in objects:
        metadata = {key: value for key, value in obj["metadata"].items() if key not in ("uid", "creationTimestamp")}
        if obj["kind"] == "Pod":
            del obj["spec"]["priority"]
        path = cluster.path_of(obj | {"metadata": metadata})
        made = cluster.request("POST", path.rpartition("/")[0], obj | {"metadata": metadata})
        cluster.request("PATCH", f"{path}/status", {"status": obj["status"]}, "application/merge-patch+json")
        uids[metadata["name"]] = made["metadata"]["uid"]
    monkeypatch.setattr("tests.conformance.node.cgroup_uid", lambda name, _pod: uids[name])
    with closing(Node(tmp_path, LAYOUTS["v1-real"], PODS)) as made, made.running():
        yield made


def test_from_a_nodeslo_edit_to_the_kernel_and_back(cluster, node):
    def changed():
        return {key: int(value) for key, value in node.read().items() if value != original[key]}

    def allocatable():
        return cluster.get(NODE)["status"]["allocatable"].get(BATCH_CPU)

    def counted():
        """But for the rare question whether the reports' CRDs have come."""
        requests = "koordlet_api_requests_total"
        asked = agent.metric(requests) - (agent.metric(requests, verb="list", code="404") or 0)
        return asked, agent.metric("koordlet_writes_total")

    original = node.read()
    knobs = {"shares": 512, "quota": 50_000, "memory.max": 2**31}
    limits = {(target, knob): value for target in ("job", "job/main") for knob, value in knobs.items()}

    with Daemon(node, "node-1", f"--kubeconfig={cluster.kubeconfig}") as agent:
        wait_for(lambda: changed() == limits)
        wait_for(lambda: agent.get("/readyz")[0] == 200)

        cluster.apply(NODESLO | {"spec": BURST})
        wait_for(lambda: changed() == limits | {("web", "burst"): 200_000, ("web/app", "burst"): 200_000})
        cluster.apply(NODESLO | {"spec": overlay(BURST, {"cpuBurstStrategy": {"cpuBurstPercent": 30}})})
        bursts = {("web", "burst"): 60_000, ("web/app", "burst"): 60_000}
        wait_for(lambda: changed() == limits | bursts)

        cluster.apply(CONFIG)
        wait_for(allocatable)
        wait_for(lambda: ("job", "idle") in changed())
        limits |= {("job", "idle"): 1, ("job", "shares"): 3}  # the node lends, so batch work has the idle weight
        # 60% of 8 CPUs, less the young service's request of 2.
        assert 2400 <= int(allocatable()) <= 2800
        wait_for(lambda: agent.metric("koordlet_node_resource_allocatable", resource=BATCH_CPU) == int(allocatable()))
        assert agent.metric("koordlet_container_scaled_cfs_burst_us", pod_name="web") == 60_000

        wait_for(lambda: "generation 2 is in force" in cluster.kubectl("describe", "nodeslo", "node-1"))
        before, ticks, log = (
            counted(),
            agent.metric("koordlet_tick_duration_seconds_count"),
            agent.log,
        )
        wait_for(lambda: agent.metric("koordlet_tick_duration_seconds_count") >= ticks + 6)
        assert (counted(), agent.log) == (before, log), "an idle agent is silent"

        cluster.kubectl("annotate", "pod", "web", "koordinator.sh/cpuBurst={")
        wait_for(lambda: "annotation koordinator.sh/cpuBurst is broken" in cluster.kubectl("describe", "pod", "web"))

        agent.stop(signal.SIGKILL)
        assert changed() == limits | bursts
        agent.start()
        wait_for(lambda: agent.get("/readyz")[0] == 200)
        assert "msg=wrote" not in agent.log
        cluster.delete(NODESLO)
        wait_for(lambda: changed() == limits)
        cluster.delete(CONFIG)
        wait_for(lambda: allocatable() == "500")  # what the job holds

        assert agent.stop() == 0
        assert changed() == limits
        assert agent.run("restore").returncode == 0
        assert changed() == {}


@pytest.mark.parametrize("cluster", ["our CRD"], indirect=True)
def test_nothing_is_undone_while_the_api_server_is_away(cluster, node):
    cluster.apply(NODESLO | {"spec": BURST})
    with Daemon(node, "node-1", f"--kubeconfig={cluster.kubeconfig}") as agent:
        wait_for(lambda: node.read()["web", "burst"] == "200000")
        in_force = node.read()
        cluster.stop()

        node.write("job", "quota", "max")
        wait_for(lambda: node.read() == in_force)
        agent.stop(signal.SIGKILL)
        agent.start()
        time.sleep(2)
        assert (agent.get("/healthz")[0], agent.get("/readyz")[0]) == (200, 503)
        assert agent.stop() == 0

    assert node.read() == in_force
