"""What the machine is: its CPUs, its NUMA nodes, and how its kubelet places pods on them."""

import re
from pathlib import Path

from koordlet.host.collector import Collector
from koordlet.host.collectors.numa import read_huge_pages, read_meminfo
from koordlet.host.kubelet import read_kubelet_config
from koordlet.host.processors import read_topology
from koordlet.model import samples
from koordlet.model.snapshot import Snapshot
from koordlet.model.usage import Inventory, NumaNode


class InventoryCollector(Collector[Inventory]):
    key, blocking = samples.INVENTORY, True  # it reads the kubelet's file from a disk, and two files for each CPU

    def collect(self, snapshot: Snapshot) -> Inventory:
        roots = self.host.roots
        cpuinfo = (roots.proc / "cpuinfo").read_text(errors="replace")
        model, vendor = (re.search(rf"(?mi)^{key}\s*: (.*)", cpuinfo) for key in ("model name", "vendor_id"))
        numa_nodes = sorted(read_meminfo(roots.sys).items())
        return Inventory(
            read_topology(roots.sys),
            tuple(NumaNode(node, sizes["MemTotal"], read_huge_pages(roots.sys, node)) for node, sizes in numa_nodes),
            model[1].strip() if model else "unknown",
            vendor[1].strip() if vendor else "",
            # Only Intel's, as upstream: koord-manager picks the node's normalization ratio by this and by the model.
            turbo=_number(roots.sys / "devices/system/cpu/intel_pstate/no_turbo") == 0,
            kubelet=read_kubelet_config(roots.kubelet),
        )


def _number(path: Path) -> int | None:
    return int(path.read_text()) if path.exists() else None
