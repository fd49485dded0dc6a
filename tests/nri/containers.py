"""What the kubelet and runc do round a container's creation, on a made-up node."""

import math
import shutil

from tests.conformance.node import V1_UNLIMITED, put, weights
from tests.conformance.objects import id_of

SWAP = "memory/memory.memsw.limit_in_bytes", "memory.swap.max"


def account_for_swap(node):
    for target in node.dirs:
        put(node.file(target, *SWAP), "max" if node.v2 else V1_UNLIMITED)


def swap(node, target):
    return node.file(target, *SWAP).read_text().strip().replace(str(V1_UNLIMITED), "-1")


def remove(node, target):
    for controller in ("cpu", "cpuacct", "cpuset", "memory"):
        shutil.rmtree(node.root / "cgroup" / ("" if node.v2 else controller) / node.dirs[target], ignore_errors=True)


def write_unnamed(node, case, target):
    """The manifests, with a status that is yet to name the container."""
    path = node.write_manifests(case) / "node.yaml"
    path.write_text(path.read_text().replace(id_of(target), "earlier"))
    return path.parent


def start(node, target, *, shares=2, quota=0, cpus="", memory=0, period=None, new_runc=True):
    """With the resources of the adjusted spec."""
    if quota and new_runc and node.host["driver"] == "systemd":
        quota = math.ceil(quota / 1000) * 1000
    values = {"shares": shares, "quota": quota or "max", "memory.max": memory or "max", "memory.oom.group": 1}
    for each in {target, f"{target}/container"} & node.dirs.keys():
        node._build_group(each, values | ({"cpuset": cpus} if cpus else {}))
        put(node.file(each, *SWAP), 0 if node.v2 else memory or V1_UNLIMITED)  # on v2 the kubelet asks for 0
        if node.v2 and new_runc:
            put(node.file(each, None, "cpu.weight"), weights(shares)[1])
    node._tick(0)
