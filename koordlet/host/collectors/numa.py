"""What is used on each NUMA node."""

import os
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from cgroups import stats
from koordlet.host.collector import Collector
from koordlet.host.processors import read_topology
from koordlet.model import samples
from koordlet.model.snapshot import Intervals, Snapshot
from koordlet.model.usage import History, NumaHistories

_DROPPABLE = ("MemFree", "Active(file)", "Inactive(file)", "SReclaimable")  # a node has no MemAvailable
_BUSY_COLUMNS = (0, 1, 2, 5, 6)  # user, nice, system, irq and softirq


def read_meminfo(sys_root: Path) -> dict[int, Counter[str]]:
    """Return the sizes in bytes, by NUMA node and field."""
    return {
        int(path.parent.name.removeprefix("node")): Counter(
            {name: int(size) * 1024 for name, size in re.findall(r"(\S+):\s+(\d+) kB", path.read_text())}
        )
        for path in sys_root.glob("devices/system/node/node*/meminfo")
    }


def read_huge_pages(sys_root: Path, node: int) -> dict[int, int]:
    """Return the bytes in each of a NUMA node's pools, by the KiB of a page."""
    pools = {}
    for path in sys_root.glob(f"devices/system/node/node{node}/hugepages/hugepages-*kB/nr_hugepages"):
        page_kib = int(path.parent.name.removeprefix("hugepages-").removesuffix("kB"))
        pools[page_kib] = int(path.read_text()) * page_kib * 1024
    return pools


class NumaCollector(Collector[NumaHistories]):
    key = samples.NUMA
    _at_s = 0.0
    _ticks: Mapping[int, int] = {}  # by CPU
    _nodes: Mapping[int, int] = {}

    def interval_s(self, intervals: Intervals) -> float:
        return 10

    def collect(self, snapshot: Snapshot) -> NumaHistories:
        usage, now_s = snapshot.usage, self.clock()
        meminfo, keep_s = read_meminfo(self.host.roots.sys), snapshot.settings.colocation.window_s
        last = usage.get(self.key) or NumaHistories()
        total, system = ({node: each.get(node) or History() for node in meminfo} for each in (last.total, last.system))
        if not meminfo:
            return NumaHistories()
        for node, (used_bytes, system_bytes) in self._memory(snapshot, meminfo).items():
            total[node].memory_bytes.add(now_s, used_bytes, keep_s)
            system[node].memory_bytes.add(now_s, system_bytes, keep_s)

        system_milli = usage.system.cpu_milli.mean(self._at_s)
        millicores = self._millicores(now_s)
        for node in millicores.keys() & meminfo.keys():
            total[node].cpu_milli.add(now_s, millicores[node], keep_s)
            if system_milli is not None:  # no counter shows where a pod ran, so the system's use is shared out
                share = millicores[node] / (sum(millicores.values()) or 1)
                system[node].cpu_milli.add(now_s, system_milli * share, keep_s)
        return NumaHistories(total, system)

    def _memory(self, snapshot: Snapshot, meminfo: Mapping[int, Counter[str]]) -> dict[int, tuple[int, int]]:
        """Return what each node uses, and how much of that is outside pods."""
        in_pods: Counter[int] = Counter()
        for cgroup in filter(None, (pod.cgroup for pod in snapshot.pods)):
            anonymous, memory = stats.numa_memory(self.host.tree, cgroup) or {}, snapshot.usage.pod_memory.get(cgroup)
            in_pods.update(anonymous)
            in_pods.update(_shared_out(memory.kernel_bytes if memory else 0, anonymous))
        used = {}
        for node, sizes in meminfo.items():
            pools = sum(read_huge_pages(self.host.roots.sys, node).values())
            used[node] = max(sizes["MemTotal"] - pools - sum(sizes[name] for name in _DROPPABLE), 0)
        outside = {node: max(size - in_pods[node], 0) for node, size in used.items()}
        arc_bytes = snapshot.usage.node_memory.arc_bytes if snapshot.usage.node_memory else 0
        arc = _shared_out(min(arc_bytes, sum(outside.values())), outside)
        return {node: (used[node] - arc[node], outside[node] - arc[node]) for node in used}

    def _millicores(self, now_s: float) -> dict[int, float]:
        """Return each node's use. psutil drops the CPUs' numbers, which are not their places while one is offline."""
        lines = re.findall(r"(?m)^cpu(\d+)((?: +\d+){7})", (self.host.proc / "stat").read_text())
        before, elapsed_s = self._ticks, now_s - self._at_s
        self._ticks = {int(cpu): sum(int(counts.split()[n]) for n in _BUSY_COLUMNS) for cpu, counts in lines}
        self._at_s = now_s
        if self._ticks.keys() != before.keys():
            self._nodes = {cpu.id: cpu.numa_node for cpu in read_topology(self.host.roots.sys)}
        used: dict[int, float] = {}
        for cpu in self._ticks.keys() & before.keys() & self._nodes.keys() if elapsed_s > 0 else ():
            seconds = max(self._ticks[cpu] - before[cpu], 0) / os.sysconf("SC_CLK_TCK")
            used[self._nodes[cpu]] = used.get(self._nodes[cpu], 0) + seconds / elapsed_s * 1000
        return used


def _shared_out(size: int, weights: Mapping[int, int]) -> dict[int, int]:
    """Split what no counter gives by NUMA node."""
    total = sum(weights.values()) or 1
    return {node: size * weight // total for node, weight in weights.items()}
