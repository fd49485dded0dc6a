"""What the machine is: its CPUs, its NUMA nodes, and how its kubelet places pods on them."""

import re
from pathlib import Path

import msgspec

from koordlet.host.kernel import Roots
from koordlet.host.numa import read_meminfo
from koordlet.host.processors import read_topology
from koordlet.model.usage import Inventory, KubeletConfig, NumaNode

_HUGE_PAGES_KIB = {"2Mi": 2048, "1Gi": 1024 * 1024}


def read_inventory(roots: Roots) -> Inventory:
    cpuinfo = (roots.proc / "cpuinfo").read_text()
    model, vendor = (re.search(rf"(?m)^{key}\s*: (.*)", cpuinfo) for key in ("model name", "vendor_id"))
    cpu = roots.sys / "devices/system/cpu"
    return Inventory(
        read_topology(roots.sys),
        tuple(
            _numa_node(roots.sys, node, sizes["MemTotal"]) for node, sizes in sorted(read_meminfo(roots.sys).items())
        ),
        model[1].strip() if model else "",
        vendor[1].strip() if vendor else "",
        turbo=_number(cpu / "intel_pstate/no_turbo") == 0 or _number(cpu / "cpufreq/boost") == 1,
        kubelet=_kubelet_config(roots.kubelet / "config.yaml"),
    )


def _numa_node(sys_root: Path, node: int, memory_bytes: int) -> NumaNode:
    folder = sys_root / f"devices/system/node/node{node}/hugepages"
    huge = {
        size: (_number(folder / f"hugepages-{kibibytes}kB/nr_hugepages") or 0) * kibibytes * 1024
        for size, kibibytes in _HUGE_PAGES_KIB.items()
    }
    return NumaNode(node, memory_bytes, huge)


def _number(path: Path) -> int | None:
    return int(path.read_text()) if path.exists() else None


def _kubelet_config(path: Path) -> KubeletConfig | None:
    """Where kubeadm keeps it. The kubelet's /configz would need the right to nodes/proxy."""
    document = msgspec.yaml.decode(path.read_bytes(), type=dict) if path.exists() else None
    if document is None:
        return None
    return msgspec.convert(
        {**document, "reservedSystemCPUs": str(document.get("reservedSystemCPUs", ""))}, KubeletConfig
    )
