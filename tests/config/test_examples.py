"""The files in config/examples, with the figures that the docs give for them."""

import json
import mmap
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.conformance.node import Node
from tests.conformance.play import LAYOUTS

EXAMPLES = Path(__file__).parents[2] / "config/examples"
WEB, JOB = "kubepods/burstable/podweb", "kubepods/besteffort/podjob"
GI = 2**30
INTEL = {"cbm_mask": "7ff", "schemata": "L3:0=7ff\nMB:0=100"}

ALWAYS = {
    **{f"{cgroup}/cpu.weight": "39" for cgroup in (JOB, f"{JOB}/main")},
    **{f"{cgroup}/cpu.max": "150000 100000" for cgroup in (JOB, f"{JOB}/main")},
    **{f"{cgroup}/memory.max": str(2 * GI) for cgroup in (JOB, f"{JOB}/main")},
    **{f"{cgroup}/cpu.max.burst": "100000" for cgroup in (WEB, f"{WEB}/app")},
}
PROTECTED = ("kubepods", "kubepods/burstable", WEB, f"{WEB}/app")
BY_NODESLO = {
    "nodeslo-annotation-rules.yaml": {},  # the service asks for less burst than the ConfigMap gives
    "nodeslo-cpu-burst.yaml": {},
    "nodeslo-memory-qos.yaml": {
        **{f"{cgroup}/memory.min": str(GI // 2) for cgroup in PROTECTED},
        **{f"{cgroup}/memory.low": str(GI) for cgroup in PROTECTED},
        f"{JOB}/main/memory.high": str(int(1.8 * GI) // mmap.PAGESIZE * mmap.PAGESIZE),
    },
    "nodeslo-resctrl.yaml": {"BE/schemata": "L3:0=f\nMB:0=50"},
}


def plan(tmp_path, manifests, *flags, cpus=16, memory="64Gi"):
    """The warnings, the capacity, and each file's new value."""
    host = Node(tmp_path / "host", LAYOUTS["v2-cgroupfs"] | {"resctrl": INTEL, "cpus": cpus, "memory": memory}, {})
    roots = [*host.flags(), f"--cgroup-root-dir={EXAMPLES}/cgroup", f"--manifests={manifests}"]
    command = [sys.executable, "-m", "koordlet", "plan", "-ojson", "--collect-res-used-interval=50ms", *roots, *flags]
    done = subprocess.run(command, stdout=subprocess.PIPE, check=True, env=os.environ | {"NODE_NAME": ""})
    report = json.loads(done.stdout)
    writes = {
        write["path"].removeprefix(f"{EXAMPLES}/cgroup/").rpartition("/sys/fs/resctrl/")[2]: write["to"].strip()
        for write in report["writes"]
    }
    return report["warnings"], report["capacity"], writes


@pytest.mark.parametrize(
    ("cpus", "memory", "batch_milli", "batch_gi"),
    [pytest.param(16, "64Gi", 7600, 36.6, id="as large as the Node"), pytest.param(8, "32Gi", 2800, 15.8, id="half")],
)
def test_the_folder_works_as_it_is(tmp_path, cpus, memory, batch_milli, batch_gi):
    # 60% of the machine's CPUs, less 1 that is not allocatable and the service's 1. 65% of memory, less 4Gi and 1Gi.
    batch_bytes = pytest.approx(batch_gi * GI, abs=1)
    capacity = {"kubernetes.io/batch-cpu": batch_milli, "kubernetes.io/batch-memory": batch_bytes}

    assert plan(tmp_path, EXAMPLES, cpus=cpus, memory=memory) == ([], capacity, ALWAYS)


@pytest.mark.parametrize("name", sorted(path.name for path in EXAMPLES.glob("nodeslo-*.yaml")))
def test_each_nodeslo_does_what_it_says_without_a_warning(tmp_path, name):
    folder = shutil.copytree(EXAMPLES, tmp_path / "examples", ignore=shutil.ignore_patterns("nodeslo-*", "cgroup"))
    (folder / name).write_text(
        yaml.safe_dump(yaml.safe_load((EXAMPLES / name).read_text()) | {"metadata": {"name": "node-1"}})
    )

    warnings, _, writes = plan(tmp_path, folder, "--feature-gates=CgroupReconcile=true")

    assert (warnings, writes) == ([], ALWAYS | BY_NODESLO[name])


def test_the_config_map_leaves_the_database_pool_out(tmp_path):
    folder = shutil.copytree(EXAMPLES, tmp_path / "examples")
    (folder / "node.yaml").write_text((EXAMPLES / "node.yaml").read_text().replace("general", "database"))

    assert plan(tmp_path, folder)[:2] == ([], {})


@pytest.mark.parametrize(
    ("name", "namespace", "created"),
    [
        ("configmap.yaml", "koordinator-system", "configmap/slo-controller-config"),
        ("pod-batch.yaml", "examples", "pod/job"),
        ("pod-service.yaml", "examples", "pod/web"),
    ],
)
def test_the_api_server_takes_the_others(apiserver, name, namespace, created):
    """tests/api/test_crd.py does the same for the NodeSLOs, on a server that has the CRD."""
    apiserver.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
    flags = ["--dry-run=server", "--validate=strict", "--output=name", f"--namespace={namespace}"]

    assert apiserver.kubectl("apply", *flags, "--filename", EXAMPLES / name).strip() == created
