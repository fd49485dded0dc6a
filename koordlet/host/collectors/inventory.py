"""What the machine is: its CPUs, its NUMA nodes, and how its kubelet places pods on them."""

import re
from pathlib import Path

import yaml

from koordlet.api.errors import InputError
from koordlet.api.objects import convert
from koordlet.host.collector import Collector
from koordlet.host.collectors.numa import read_huge_pages, read_meminfo
from koordlet.host.processors import read_topology
from koordlet.model import samples
from koordlet.model.snapshot import Snapshot
from koordlet.model.usage import Inventory, KubeletConfig, NumaNode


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
            kubelet=_kubelet_config(roots.kubelet / "config.yaml"),
        )


def _number(path: Path) -> int | None:
    return int(path.read_text()) if path.exists() else None


def _kubelet_config(path: Path) -> KubeletConfig | None:
    """Read the file that kubeadm keeps. The kubelet's /configz would need the right to nodes/proxy."""
    if not path.exists():
        return None
    try:
        # Every value as text, and an empty one is unset.
        document: object = next(filter(None, yaml.load_all(path.read_bytes(), yaml.BaseLoader)), {})
        if isinstance(document, dict):
            document = {key: value for key, value in document.items() if value not in ("", "null", "~")}
        return convert(document, KubeletConfig)
    except (yaml.YAMLError, InputError) as error:
        raise InputError(f"{path}: {' '.join(str(error).split())}") from error
