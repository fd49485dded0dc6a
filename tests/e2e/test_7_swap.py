"""Our image in a DaemonSet that has the command, arguments, mounts and rights of Koordinator's, after its agent.

It comes last, and leaves that DaemonSet in place.
"""

import json

import pytest

from tests.e2e import workloads
from tests.e2e.agent import NAMESPACE
from tests.e2e.node import NAME
from tests.e2e.shell import REPO, apply, eventually, get, kubectl
from tests.e2e.workloads import BATCH_CPU, JOB_LIMITS, MIB, batch, both, teller, told

ARGUMENTS = {
    "manifest": [
        "-cgroup-root-dir=/host-cgroup/",
        "-feature-gates=AllAlpha=true,AllBeta=true",
        "-runtime-hooks-network=unix",
        "-runtime-hooks-addr=/host-var-run-koordlet/koordlet.sock",
        "-runtime-hooks-host-endpoint=/var/run/koordlet//koordlet.sock",
        *("--logtostderr=true", "--v=4"),
    ],
    "chart": [
        "-addr=:9316",
        "-cgroup-root-dir=/host-cgroup/",
        "-feature-gates=BECPUEvict=true,BEMemoryEvict=true,CgroupReconcile=true,Accelerators=true",
        "-runtime-hooks-host-endpoint=/var/run/koordlet/koordlet.sock",
        *("--logtostderr=true", "--v=4"),
    ],
}
READ_ONLY, FOLLOWING, SHARED = (
    {"readOnly": True},
    {"mountPropagation": "HostToContainer"},
    {"mountPropagation": "Bidirectional"},
)
MOUNTS = [
    ("/sys/fs/cgroup", "/host-cgroup", {}),
    ("/usr/local/vgpu/containers", "/usr/local/vgpu/containers", {}),
    ("/var/run", "/host-var-run", READ_ONLY),
    ("/run", "/host-run", READ_ONLY),
    ("/etc/kubernetes", "/etc/kubernetes", READ_ONLY),
    ("/var/lib/kubelet", "/var/lib/kubelet", READ_ONLY | FOLLOWING),
    ("/dev", "/dev", FOLLOWING),
    ("/sys/fs", "/host-sys-fs", SHARED),
    ("/etc/runtime/hookserver.d", "/host-etc-hookserver", SHARED),
    ("/var/run/koordlet", "/host-var-run-koordlet", SHARED),
    ("/var/run/koordlet/prediction-checkpoints", "/prediction-checkpoints", SHARED),
]
EVERYTHING_IN = ["config.koordinator.sh", "slo.koordinator.sh", "scheduling.koordinator.sh", "topology.node.k8s.io"]
RULES = [
    {"apiGroups": EVERYTHING_IN, "resources": ["*"], "verbs": ["*"]},
    {"apiGroups": [""], "resources": ["configmaps", "configmaps/status", "pods/eviction", "events"], "verbs": ["*"]},
    {
        "apiGroups": [""],
        "resources": ["nodes", "nodes/status", "nodes/proxy", "pods", "pods/status", "persistentvolumeclaims"],
        "verbs": ["get", "list", "watch", "patch", "update"],
    },
]
RBAC = "rbac.authorization.k8s.io"


def named(api_version, kind, name="koordlet", **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": NAMESPACE}, **fields}


def objects(flavour):
    mounts = [*MOUNTS, ("/sys", "/host-sys", READ_ONLY if flavour == "chart" else {})]
    main = {
        "name": "koordlet",
        "image": "localhost/koordlet:lab",
        "command": ["/koordlet"],
        "args": ARGUMENTS[flavour],
        "env": [{"name": "NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
        # Its CPU limit is left out, as an emulated CPU is many times slower.
        "resources": {"requests": {"cpu": "0", "memory": "0"}, "limits": {"memory": "256Mi"}},
        "securityContext": {"privileged": True, "capabilities": {"add": ["SYS_ADMIN"]}},
        "volumeMounts": [{"name": f"v{n}", "mountPath": path, **how} for n, (_, path, how) in enumerate(mounts)],
    }
    volumes = [{"name": f"v{n}", "hostPath": {"path": m[0], "type": "DirectoryOrCreate"}} for n, m in enumerate(mounts)]
    spec = {
        "hostNetwork": True,
        "hostPID": True,
        "serviceAccountName": "koordlet",
        "tolerations": [{"operator": "Exists"}],
    }
    labels = {"koord-app": "koordlet"}
    template = {"metadata": {"labels": labels}, "spec": spec | {"containers": [main], "volumes": volumes}}
    return [
        named("v1", "ServiceAccount"),
        named(f"{RBAC}/v1", "ClusterRole", rules=RULES),
        named(
            f"{RBAC}/v1",
            "ClusterRoleBinding",
            roleRef={"apiGroup": RBAC, "kind": "ClusterRole", "name": "koordlet"},
            subjects=[{"kind": "ServiceAccount", "name": "koordlet", "namespace": NAMESPACE}],
        ),
        named("apps/v1", "DaemonSet", spec={"selector": {"matchLabels": labels}, "template": template}),
    ]


def leave_as_upstream_would(node):
    """A burst of the service's whole quota, the job's quota, a suppressed tier, and its socket."""
    job, web = (get("pod", name)["metadata"]["uid"][-12:] for name in ("job", "web"))
    top = "/sys/fs/cgroup" if node.cgroup == "v2" else "/sys/fs/cgroup/cpu"
    quota, burst = ("cpu.max", "cpu.max.burst") if node.cgroup == "v2" else ("cpu.cfs_quota_us", "cpu.cfs_burst_us")
    node.sh(
        f"echo 40000 >$(find {top}/ -type d -name '*{web}*')/{burst}; "
        f"echo 30000 >$(find {top}/ -type d -name '*{job}*')/{quota}; "
        f"echo 150000 >$(ls -d {top}/kubepods*/*besteffort*/){quota}; "
        "mkdir -p /var/run/koordlet; touch /var/run/koordlet/koordlet.sock"
    )
    # Under systemd the kubelet resets the tier every minute.
    tier = {"besteffort": {"quota": 150_000}} if node.driver == "cgroupfs" else {}
    node.cgroups().expect({"web": {"burst": 40_000}, "job": {"quota": 30_000}} | tier)


@pytest.fixture
def swapped(node, installer):
    if installer.installed_as is not None:
        assert installer.uninstall("--force").returncode == 0
    kubectl("apply", "-f", REPO / "config/crd")
    kubectl("wait", "--for=condition=Established", "crd", "--all")
    policy = {"metricCollectPolicy": {"reportIntervalSeconds": 30}}
    apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}})
    apply(named("slo.koordinator.sh/v1alpha1", "NodeMetric", NAME, spec=policy))
    kubectl("delete", "nodeslo", NAME, "--ignore-not-found")
    offered = {BATCH_CPU: "1500", workloads.BATCH_MEMORY: "1Gi"}  # as koord-manager would
    patch = json.dumps({"status": {"capacity": offered, "allocatable": offered}})
    kubectl("patch", "node", NAME, "--subresource=status", "--type=merge", "--patch", patch)
    leave_as_upstream_would(node)
    # One mode has each, as a start takes an emulated node long.
    apply(*objects("chart" if installer.by_helm else "manifest"))
    installer.await_ready()
    return installer


def test_it_takes_the_place_of_koordinators_agent(node, swapped):
    node.expect(JOB_LIMITS | both("web", burst=0) | {"besteffort": {"quota": None}}, 180)
    entries = map(json.loads, node.sh("tail -n +2 /var/run/koordlet/journal.jsonl").splitlines())
    assert {entry["original"] for entry in entries if entry["ours"] == ["30000"]} == {"max"}

    swapped.await_nri()
    workloads.start(teller("teller", node, batch(500, 64)))
    assert told("teller")[:2] == ("50000", str(64 * MIB))

    status = eventually(lambda: get("nodemetric", NAME)["status"])
    assert {"web", "job"} <= {each["name"] for each in status["podsMetric"]}
    assert 100 * MIB < int(status["nodeMetric"]["nodeUsage"]["resources"]["memory"]) < node.memory()[1]
    [numa] = status["nodeMetric"]["numaUsages"]
    assert 0 < int(numa["systemUsage"]["resources"]["memory"]) < int(numa["nodeUsage"]["resources"]["memory"])
    topology = get("noderesourcetopology", NAME)
    [zone] = topology["zones"]
    assert {each["name"]: each["capacity"] for each in zone["resources"]}["cpu"] == "2"
    pools = json.loads(topology["metadata"]["annotations"]["node.koordinator.sh/cpu-shared-pools"])
    assert pools == [{"socket": 0, "node": 0, "cpuset": "0-1"}]
    assert node.object()["status"]["allocatable"][BATCH_CPU] == "1500"
    assert "level=error" not in swapped.log()
