"""Which cgroups are sampled. Worked out when the objects change, so that a round of samples only reads."""

from collections.abc import Mapping
from functools import cached_property

from cgroups import stats
from cgroups.hierarchy import Hierarchy
from cgroups.memory import Memory, MemoryDetail
from cgroups.stats import Column
from koordlet.api.names import CPU
from koordlet.model.applications import cgroup_of
from koordlet.model.snapshot import PodView, Snapshot


class SampledCgroups:
    def __init__(self, tree: Hierarchy, snapshot: Snapshot) -> None:
        self.revision = snapshot.revision
        self._tree, self._pods, self._tier = tree, snapshot.pods, snapshot.tiers.best_effort
        self.pods = [pod.cgroup for pod in snapshot.pods if pod.cgroup and not pod.cgroup_mismatch]
        self.applications = {a.name: cgroup_of(a, snapshot.tiers) for a in snapshot.settings.spec.host_applications}

    @cached_property
    def pod_cpu(self) -> Column[int]:
        return Column(self._tree, stats.cpu_used_ns, self._pods_and_applications)

    @cached_property
    def pod_memory(self) -> Column[Memory]:
        return Column(self._tree, stats.memory, self._pods_and_applications)

    @cached_property
    def limited(self) -> Mapping[str, str]:
        """Each cgroup of the containers that have a CPU limit, with the container's first."""
        containers = (each for pod in self._pods for each in pod.containers if CPU in each.resources.limits)
        return {cgroup: container.cgroups[0] for container in containers for cgroup in container.cgroups}

    @cached_property
    def container_cpu(self) -> Column[int]:
        return Column(self._tree, stats.cpu_used_ns, dict.fromkeys(self.limited.values()))

    @cached_property
    def throttlings(self) -> Column[int]:
        return Column(self._tree, stats.throttled_periods, self.limited)

    @cached_property
    def batch_memory(self) -> tuple[Column[int], Column[MemoryDetail]]:
        lent = [pod.cgroup for pod in self._pods if pod.cgroup and not pod.account.service]
        return Column(self._tree, stats.charged_bytes, lent), Column(self._tree, stats.memory_detail, lent)

    @cached_property
    def best_effort_cpus(self) -> tuple[Column[int], Column[int]]:
        """The own and the inherited cpusets. Never a sandbox's, which the kubelet's CPU manager leaves wide."""
        batch = (pod for pod in self._pods if pod.account.batch and pod.tier == self._tier)
        cgroups = (self._tier, *(container.cgroups[0] for pod in batch for container in pod.containers))
        return Column(self._tree, stats.own_cpu_count, cgroups), Column(self._tree, stats.usable_cpu_count, cgroups)

    @cached_property
    def non_batch_pods(self) -> list[PodView]:
        return [pod for pod in self._pods if pod.tier == self._tier and not pod.account.batch]

    @cached_property
    def services(self) -> list[PodView]:
        return [pod for pod in self._pods if pod.account.service]

    @property
    def _pods_and_applications(self) -> list[str]:
        # The whole node is no application.
        return [*self.pods, *dict.fromkeys(filter(None, self.applications.values()))]
