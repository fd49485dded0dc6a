"""The work that both agents are given, and what it is to leave in the files, worked out without either's code."""

import os
from collections.abc import Callable, Iterable, Sequence

from benchmarks import scenario
from cgroups import knobs
from cgroups.hierarchy import Hierarchy
from koordlet.demo.objects import Container, Document, Pod, nodeslo_object

Locate = Callable[[Pod, str | None], str]  # the cgroup of a pod, or of its named container

SUPPRESS_PERCENT = 65
BURST_PERCENTS = (100, 50, 75)  # at the start, and then in turns
FLOOR_PERCENT = 50  # or no batch pod could start on an emulated node
_PAGE_BYTES = 4096
_KNOBS = (
    *("cpu.cfs_burst_us", "cpu.cfs_quota_us", "cpu.shares", "cpu.idle", "cpuset.cpus", "memory.limit_in_bytes"),
    *("cpu.max.burst", "cpu.max", "cpu.weight", "memory.max", "memory.min", "memory.low", "memory.high"),
    "memory.oom.group",
)


def nodeslo(node_name: str, burst_percent: int) -> Document:
    """With suppression in place of resctrl, which most nodes lack."""
    document = scenario.nodeslo(node_name, burst_percent)
    for settings in document["spec"]["resourceQOSStrategy"].values():
        del settings["resctrlQOS"]
    suppression = {"enable": True, "cpuSuppressPolicy": "cfsQuota", "cpuSuppressThresholdPercent": SUPPRESS_PERCENT}
    document["spec"]["resourceUsedThresholdWithBE"] = suppression | {"cpuSuppressMinPercent": FLOOR_PERCENT}
    return document


def nodemetric(node_name: str) -> Document:
    """As koord-manager makes it by default."""
    durations = {"durations": ["5m", "10m", "30m"]}
    policy = {"aggregateDurationSeconds": 300, "reportIntervalSeconds": 60, "nodeAggregatePolicy": durations}
    spec = {"metricCollectPolicy": policy | {"nodeMemoryCollectPolicy": "usageWithoutPageCache"}}
    return nodeslo_object(node_name, spec) | {"kind": "NodeMetric"}


def topology(node_name: str) -> Document:
    kind = {"apiVersion": "topology.node.k8s.io/v1alpha1", "kind": "NodeResourceTopology"}
    return kind | {"metadata": {"name": node_name}}


class Work:
    def __init__(self, tree: Hierarchy, locate: Locate) -> None:
        self._tree, self._locate = tree, locate

    def everything(self, pods: Sequence[Pod]) -> dict[str, range]:
        return self.batch_limits(pods) | self.bursts(pods, BURST_PERCENTS[0]) | self.memory_qos(pods)

    def batch_limits(self, pods: Sequence[Pod]) -> dict[str, range]:
        wanted = {}
        for pod in (pod for pod in pods if pod.batch):
            for cgroup, inside in self._levels(pod):
                wanted |= self.limits(cgroup, inside)
        return wanted

    def limits(self, cgroup: str, inside: Sequence[Container]) -> dict[str, range]:
        """Of a batch pod or container. Not its quota, which the Go koordlet lifts while it suppresses by quota."""
        shares = sum(each.request.cpu_milli for each in inside) * 1024 // 1000
        wanted = self._near(cgroup, knobs.CPU_WEIGHT, knobs.weight_of(shares, v2=self._tree.v2))
        if len(inside) > 1:  # the guard makes a batch pod idle, and a real kernel then shows no weight of ours
            wanted = {}
        return wanted | self._near(cgroup, knobs.MEMORY_MAX, sum(each.limit.memory_bytes for each in inside))

    def bursts(self, pods: Sequence[Pod], percent: int) -> dict[str, range]:
        wanted = {}
        for pod in (pod for pod in pods if not pod.batch):
            for cgroup, inside in self._levels(pod):
                wanted |= self._near(cgroup, knobs.CPU_BURST_US, sum(c.limit.cpu_milli for c in inside) * percent)
        return wanted

    def memory_qos(self, pods: Sequence[Pod]) -> dict[str, range]:
        wanted = {}
        for pod in pods:
            for cgroup, inside in () if pod.batch else self._levels(pod):
                request = sum(each.request.memory_bytes for each in inside)
                wanted |= self._near(cgroup, knobs.MEMORY_MIN, request // 2)
                wanted |= self._near(cgroup, knobs.MEMORY_LOW, request)
            for each in pod.containers:
                high = each.request.memory_bytes + (each.limit.memory_bytes - each.request.memory_bytes) * 80 // 100
                wanted |= self._near(self._locate(pod, each.name), knobs.MEMORY_HIGH, high, _PAGE_BYTES)
        return wanted

    def knob_files(self, cgroups: Iterable[str]) -> list[str]:
        """All that either agent might write."""
        paths = (f"{self._tree.folder(c, name.partition('.')[0])}/{name}" for c in cgroups for name in _KNOBS)
        return list(filter(os.path.exists, paths))

    def cpu_counter(self, pod: Pod) -> str:
        name = "cpu.stat" if self._tree.v2 else "cpuacct.usage"
        return f"{self._tree.folder(self._locate(pod, None), 'cpuacct')}/{name}"

    def _levels(self, pod: Pod) -> Iterable[tuple[str, Sequence[Container]]]:
        return ((self._locate(pod, None), pod.containers), *((self._locate(pod, c.name), [c]) for c in pod.containers))

    def _near(self, cgroup: str, knob: knobs.Knob, value: int, slack: int = 0) -> dict[str, range]:
        return {self._tree.file(cgroup, knob): range(value - slack, value + slack + 1)}
