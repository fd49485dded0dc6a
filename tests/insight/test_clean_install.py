"""A clean install is quiet: the chart's own pod, gates and settings, on made-up nodes with stock kernels."""

import json
from functools import cache

import pytest

from koordlet.agent.gates import resolve_gates
from koordlet.api.installation import Installation
from koordlet.cli.go_values import parse_switches
from koordlet.cluster.installation import read_installation
from tests.conformance.node import put
from tests.deploy.tools import NAMESPACE, chart
from tests.insight import kit
from tests.support.command import run_command
from tests.support.manager import OF_THE_MANAGER
from tests.support.rig import JOB, WEB

V1_FILES = ["burst", "idle"]  # which came after the oldest stock kernels with cgroup v1
HOSTS = {
    "v2": ("v2-systemd", {"resctrl": {"cbm_mask": "3ff", "schemata": "L3:0=3ff\nMB:0=100"}}, True),
    "v2, bare": ("v2-systemd", {"psi": False, "kubelet_dir": False}, False),
    "v2, Linux 6.1 and a new kubelet": ("v2-crio", {"kernel": "6.1.0", "kubelet": "v1.37.3"}, True),
    "v2, Linux 5.10": ("v2-cgroupfs", {"kernel": "5.10.0", "lacks": V1_FILES}, False),
    "v1": ("v1-cgroupfs", {}, True),
    "v1, bare": ("v1-docker", {"kernel": "5.4.0", "lacks": V1_FILES, "psi": False, "kubelet_dir": False}, False),
}


@cache
def rendered(colocation):
    """The agent's pod as a case describes one, its --feature-gates, and the text of its defaults file."""
    objects = chart(**({"colocation": {"enabled": True}} if colocation else {}))
    template = objects["DaemonSet", "koordlet"]["spec"]["template"]
    (agent,) = template["spec"]["containers"]
    pod = template["metadata"] | {"namespace": NAMESPACE, "priority": 2_000_001_000}
    gates = [each for each in agent.get("args") or () if each.startswith("--feature-gates=")]
    texts = (each.get("data", {}).get("defaults.yaml") for each in objects.values() if each["kind"] == "ConfigMap")
    return pod | {"containers": {"koordlet": agent["resources"]}}, gates, next(filter(None, texts), "")


@pytest.mark.parametrize(
    "annotations",
    [
        {"koordinator.sh/cpuQOS": {"enable": False}},
        {"koordinator.sh/cpuQOS": {"enable": True, "groupIdentity": 0}},
        {"koordinator.sh/cpuBurst": {"policy": "cpuBurstOnly"}},
        {"scheduling.koordinator.sh/resource-status": {"numaNodeResources": [{"node": 0, "resources": {"cpu": 1}}]}},
    ],
)
def test_no_pods_author_can_make_doctor_fail(make_rig, annotations):
    layout, abilities, _ = HOSTS["v1, bare"]
    rig = make_rig({"web": WEB | {"annotations": annotations}}, layout=layout, host=abilities, trusted=False)

    done = run_command("doctor", *rig.node.flags(), f"--manifests={rig.node.root / 'manifests'}")

    assert done.code == 0, done.out


def assert_quiet(make_rig, tmp_path, host, colocation, **objects):
    (layout, abilities, nri), (pod, gate_flags, defaults) = HOSTS[host], rendered(colocation)
    pods = {"koordlet": pod, "web": WEB} | ({"job": JOB} if colocation else {})
    gates = resolve_gates(parse_switches(",".join(flag.partition("=")[2] for flag in gate_flags)))
    rig = make_rig(pods, layout=layout, host=abilities, gates=gates.open, trusted=False, **objects)
    put(path := tmp_path / "defaults.yaml", defaults)
    if nri:
        put(rig.node.root / "run/nri/nri.sock", "")
    flags = [*rig.node.flags(), *gate_flags, f"--manifests={rig.node.root / 'manifests'}", f"--defaults-file={path}"]

    done = run_command("doctor", *flags, "--collect-res-used-interval=50ms", "-o", "json")
    assert (kit.problems(done.out), done.code, json.loads(done.out)["ok"]) == ([], 0, True)

    rig.installation = Installation(NAMESPACE, read_installation(path).defaults)
    rig.edit().tick(12)
    assert (rig.warnings, rig.status.snapshot.guarded) == ("", colocation)
    checks = kit.checks(rig)
    assert [each for check in checks.values() for each in check.findings if each.severity != "note"] == []
    assert checks["MemoryGuard"].configured is colocation


@pytest.mark.parametrize("colocation", [False, True], ids=["untouched", "colocation"])
@pytest.mark.parametrize("host", HOSTS)
def test_doctor_and_the_agent_have_nothing_to_say(make_rig, tmp_path, host, colocation):
    assert_quiet(make_rig, tmp_path, host, colocation)


@pytest.mark.parametrize("host", ["v2", "v1"])
def test_nor_beside_koord_manager(make_rig, tmp_path, host):
    assert_quiet(make_rig, tmp_path, host, False, nodeslo=OF_THE_MANAGER)
