"""What the tests of the NodeMetric and the NodeResourceTopology share."""

from pathlib import Path

import yaml

from tests.conformance.node import put
from tests.support.needs import upstream_crd

KINDS = {
    "NodeMetric": ("slo.koordinator.sh", "nodemetrics"),
    "NodeResourceTopology": ("topology.node.k8s.io", "noderesourcetopologies"),
}
GI_KB = 2**20


def named(kind, name, **fields):
    return {"apiVersion": f"{KINDS[kind][0]}/v1alpha1", "kind": kind, "metadata": {"name": name}, **fields}


def node_metric(name, *, durations=("1m",), **policy):
    """With the shortest report interval."""
    policy = {"reportIntervalSeconds": 30, "nodeAggregatePolicy": {"durations": list(durations)}, **policy}
    return named("NodeMetric", name, spec={"metricCollectPolicy": policy})


def report_crds(whose="ours"):
    if whose != "ours":
        return [upstream_crd(f"{group}_{plural}.yaml") for group, plural in KINDS.values()]
    return [
        yaml.safe_load((Path(__file__).parents[2] / f"config/crd/{kind.lower()}.yaml").read_text()) for kind in KINDS
    ]


def split_in_two(node):
    """Of 16 CPUs and 32Gi, socket and NUMA node 0 get 12 and 24Gi, and use 8Gi; node 1 uses 2Gi."""
    system = node.root / "sys/devices/system"
    for number, (cpus, total, free) in enumerate([("0-11", 24, 10), ("12-15", 8, 0)]):
        sizes = {"MemTotal": total, "MemFree": free, "Active(file)": 3, "Inactive(file)": 2, "SReclaimable": 1}
        lines = [f"Node {number} {name}: {size * GI_KB:>12} kB" for name, size in sizes.items()]
        put(system / f"node/node{number}/meminfo", "\n".join([*lines, f"Node {number} HugePages_Total:     0"]))
        put(system / f"node/node{number}/cpulist", cpus)
    for cpu in range(12, 16):
        put(system / f"cpu/cpu{cpu}/topology/physical_package_id", 1)


def add_host_application(node, cgroup, cores, memory_bytes):
    """Its use is part of the host's `system`."""
    node.dirs[cgroup], node.use[cgroup] = cgroup, {"cpu": cores, "memory": memory_bytes, "throttled": 0}
    node._build_group(cgroup, {})
    node._tick(0)
