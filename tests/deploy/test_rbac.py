"""The real agent under the shipped roles: they are enough, and it misses every verb that is taken away."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

from tests.deploy import objects
from tests.deploy.tools import DEPLOY, NAMESPACE, grants
from tests.support.apiserver import wait_for
from tests.support.reporting import named, node_metric

SHIPPED = {
    (obj["kind"], obj["metadata"]["name"]): obj
    for obj in yaml.safe_load_all((DEPLOY / "agent/manifests.yaml").read_text())
}
COMPLAINTS = {
    ("events", "create"): "needs create on events",
    ("pods/eviction", "create"): 'cannot create resource \\"pods/eviction',
    ("leases", "get"): "may not get the Lease",
    ("nodes/status", "patch"): "patch on nodes/status",
    **{("nodeagents", verb): f'cannot {verb} resource \\"nodeagents' for verb in ("create", "patch")},
    **{
        ("noderesourcetopologies", verb): f'cannot {verb} resource \\"noderesourcetopologies'
        for verb in ("get", "create", "patch")
    },
}
SLOW = ("nodemetrics/status", "patch")  # the first report takes 30 s, so this is tried beside the agent that has it
AT_A_KILL = ("pods/status", "patch")  # only a node that is out of memory needs it; see test_own_node_policy.py


def give_it_work(server, node):
    """Capacity to publish, a broken annotation to report, and a batch pod to evict, whose UID is returned."""
    thresholds = {"enable": True, "memoryEvictThresholdPercent": 0}
    server.apply(objects.node(node, {"node.koordinator.sh/reservation": "{"}))
    server.apply(
        {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": "slo-controller-config", "namespace": NAMESPACE},
            "data": {
                "colocation-config": '{"enable": true}',
                "resource-threshold-config": json.dumps({"clusterStrategy": thresholds}),
            },
        }
    )
    job = objects.pod(f"job-{node}", nodeName=node)
    job["metadata"]["labels"] = {"koordinator.sh/qosClass": "BE"}
    return server.apply(job)["metadata"]["uid"]


@contextmanager
def running_agent(server, token, node, job_uid, folder):
    """On a tree of plain folders. Gives the path of its log."""
    for cgroup in (f"besteffort/pod{job_uid}", "burstable"):
        (folder / "cgroup/kubepods" / cgroup).mkdir(parents=True)
    lists = f"inactive_anon 0\nactive_anon {2**34}\ninactive_file 0\nactive_file 0\nunevictable 0\n"
    (folder / f"cgroup/kubepods/besteffort/pod{job_uid}/memory.stat").write_text(lists)
    (folder / "cgroup/cgroup.controllers").write_text("cpu memory\n")
    flags = {
        "kubeconfig": server.write_kubeconfig(folder / "kubeconfig", {"token": token}),
        "cgroup-root-dir": folder / "cgroup",
        "sys-fs-root-dir": folder / "sys-fs",
        "var-run-root-dir": folder / "run",
        "var-lib-kubelet-dir": folder / "kubelet",
        "state-dir": folder / "state",
        "prediction-checkpoint-filepath": folder / "checkpoints",
        "addr": "127.0.0.1:0",
        "collect-res-used-interval": "100ms",
        "feature-gates": "BEMemoryEvict=true",
        "capacity-interval": "100ms",
    }
    command = [Path(sys.executable).with_name("koordlet"), "run", *(f"--{k}={v}" for k, v in flags.items())]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, env=os.environ | {"NODE_NAME": node}, stderr=log) as agent,
    ):
        try:
            yield folder / "log"
        finally:
            agent.kill()
            print((folder / "log").read_text())


def token_without(server, account, resource, verb):
    for kind in ("ClusterRole", "Role"):
        role, binding = SHIPPED[kind, "koordlet"], SHIPPED[f"{kind}Binding", "koordlet"]
        metadata = role["metadata"] | {"name": account, "labels": {}}
        rules = [
            rule | {"resources": [each], "verbs": [action]}
            for rule in role["rules"]
            for each in rule["resources"]
            for action in rule["verbs"]
            if (each, action) != (resource, verb)
        ]
        subjects = [{"kind": "ServiceAccount", "name": account, "namespace": NAMESPACE}]
        server.apply(role | {"metadata": metadata, "rules": rules})
        server.apply(
            binding | {"metadata": metadata, "subjects": subjects, "roleRef": binding["roleRef"] | {"name": account}}
        )
    return server.token(NAMESPACE, account)


def test_the_shipped_rights_and_policy_let_it_do_its_work(cluster, tmp_path):
    job_uid, lacking_uid = (give_it_work(cluster, name) for name in ("whole", "lacking"))
    metric, _ = (cluster.apply(node_metric(name)) for name in ("whole", "lacking"))
    lacking_token = token_without(cluster, "lacking", *SLOW)

    with (
        running_agent(cluster, objects.pod_token(cluster, "whole"), "whole", job_uid, tmp_path / "whole") as log,
        running_agent(cluster, lacking_token, "lacking", lacking_uid, tmp_path / "lacking") as lacking_log,
    ):
        wait_for(lambda: "kubernetes.io/batch-cpu" in cluster.get(objects.node("whole"))["status"]["capacity"])
        wait_for(lambda: cluster.request("GET", "/api/v1/events?fieldSelector=involvedObject.name=whole")["items"])
        wait_for(lambda: "msg=evicted" in log.read_text())
        topologies = cluster.path_of(named("NodeResourceTopology", "")) + "?fieldSelector=metadata.name=whole"
        [topology] = wait_for(lambda: cluster.request("GET", topologies)["items"])
        cluster.request("PATCH", cluster.path_of(topology), {"metadata": {"annotations": None}})
        repaired = wait_for(lambda: (found := cluster.get(topology))["metadata"].get("annotations") and found)
        wait_for(lambda: 'cannot patch resource \\"nodemetrics/status' in lacking_log.read_text(), 120)
        status = wait_for(lambda: cluster.get(metric).get("status"), 120)
        assert cluster.get(topology) == repaired, "nothing has changed, so nothing was written"

    assert status["nodeMetric"]["nodeUsage"]["resources"].keys() == {"cpu", "memory"}
    assert "forbidden" not in log.read_text().lower()


@pytest.mark.parametrize(("resource", "verb"), sorted({grant[1:] for grant in grants(SHIPPED)} - {SLOW, AT_A_KILL}))
def test_each_verb_is_needed(cluster, tmp_path, resource, verb):
    name = f"no-{verb}-{resource.replace('/', '-')}"
    job_uid = give_it_work(cluster, name)
    if (resource, verb) == ("noderesourcetopologies", "patch"):
        labels = {"app.kubernetes.io/managed-by": "Koordinator"}
        cluster.apply(named("NodeResourceTopology", name, metadata={"name": name, "labels": labels}))
    complaint = COMPLAINTS.get((resource, verb), f"may not {verb} {resource}")

    with running_agent(cluster, token_without(cluster, name, resource, verb), name, job_uid, tmp_path) as log:
        wait_for(lambda: complaint in log.read_text())
