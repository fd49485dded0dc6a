"""Decides whether Koordinator's agent could have written a value.

It reads labels and annotations as written, as that agent has no rules for them, and the present settings and Node.
"""

import math
from collections import Counter
from functools import cached_property, reduce
from operator import or_

from msgspec import Struct

from cgroups import knobs
from cgroups.cpulist import parse_cpu_list
from cgroups.knobs import CPU_QUOTA_US, MEMORY_HIGH, MEMORY_LOW, MEMORY_MIN, UNLIMITED, Knob
from koordlet.api.accounting import Account, account
from koordlet.api.classes import Qos
from koordlet.api.layers import LayerReader
from koordlet.api.names import BATCH_CPU, BATCH_MEMORY, CPU, MEMORY
from koordlet.api.objects import Resources
from koordlet.api.pod_settings import PodAnnotations, cpu_burst, memory_qos, read_annotations
from koordlet.enforce.backends.cgroup.originals import CgroupReader
from koordlet.model.snapshot import PodView, Snapshot

_MAX_RATIO = 5  # of normalization, as koord-manager sets it
_MIN_SUPPRESSED_CPUS = 2
_IDENTITIES = range(-1, 3)


class _Pod(Struct, frozen=True):
    view: PodView
    account: Account
    annotations: PodAnnotations

    @property
    def label(self) -> Qos | None:
        return self.account.labelled_qos

    @property
    def containers(self) -> dict[str, Resources]:
        """Return resources by cgroup, without init containers, sidecars and the cgroup that crun makes inside."""
        names = {container.name for container in self.view.pod.spec.containers}
        return {each.cgroups[0]: each.resources for each in self.view.containers if each.name in names}

    def amount(self, cgroup: str, resource: str, *, limit: bool) -> int:
        """Return a container's amount, or the pod's sum. Under crun, NRI's values reach the inner cgroup too."""
        every = [self.account.containers[each.name] for each in self.view.pod.spec.containers]
        own = [resources for outer, resources in self.containers.items() if f"{cgroup}/".startswith(f"{outer}/")]
        chosen = every if cgroup == self.view.cgroup else own
        return sum((each.limits if limit else each.requests).get(resource, 0) for each in chosen)


class Upstream(Struct, dict=True):
    snapshot: Snapshot
    suppressed_cpus: int | None  # what the besteffort tier holds

    def could_write(self, view: PodView | None, cgroup: str, knob: Knob, value: int, reader: CgroupReader) -> bool:
        if knob is knobs.CPU_GROUP_IDENTITY:
            return value in _IDENTITIES
        if view is None:
            return self._on_a_tier(cgroup, knob, value)
        pod = self._pods[view.cgroup]
        if knob is CPU_QUOTA_US:
            return self._is_batch_quota(pod, cgroup, value) or self._is_service_quota(pod, cgroup, value, reader)
        if knob is knobs.CPU_BURST_US:
            return value in self._bursts(pod, cgroup)
        if knob is knobs.CPUS:
            return self._is_suppressed(pod, cgroup, value) or self._is_placed(pod, cgroup, value)
        if knob is knobs.MEMORY_MAX:
            return pod.label is Qos.BE and knob.same(value, pod.amount(cgroup, BATCH_MEMORY, limit=True))
        if knob is knobs.CPU_WEIGHT:
            shares = knobs.shares_of(pod.amount(cgroup, BATCH_CPU, limit=False))
            weights = (knobs.weight_of(shares, v2=True), knobs.quadratic_weight_of(shares))
            return pod.label is Qos.BE and value in (weights if self.snapshot.kernel.v2 else (shares,))
        return knob.same(value, self._memory_qos(pod, cgroup).get(knob, -1))

    @cached_property
    def _pods(self) -> dict[str | None, _Pod]:
        views = (view for view in self.snapshot.pods if view.cgroup)
        return {v.cgroup: _Pod(v, account(v.pod), read_annotations(v.pod, LayerReader({}))) for v in views}

    def _on_a_tier(self, tier: str, knob: Knob, value: int) -> bool:
        tiers, settings = self.snapshot.tiers, self.snapshot.settings
        if knob is knobs.CPU_IDLE:
            qos = Qos.LSR if tier == tiers.root else Qos.LS
            return tier == tiers.best_effort or bool(settings.of_class(qos).cpu.sched_idle)
        if knob is CPU_QUOTA_US:
            return value % 100 == 0  # whole millicores
        if knob is knobs.CPUS:
            return value.bit_count() >= _MIN_SUPPRESSED_CPUS
        sums: Counter[Knob] = Counter()
        for pod in self._pods.values():
            if tier in (pod.view.tier, tiers.root):
                sums.update(self._memory_qos(pod, pod.view.cgroup or "", corrected=False))
        return knob in sums and knob.same(value, sums[knob])

    def _is_batch_quota(self, pod: _Pod, cgroup: str, quota_us: int) -> bool:
        """Return whether this is the batch limit, divided by a normalization ratio that may have changed since."""
        limit_us = pod.amount(cgroup, BATCH_CPU, limit=True) * 100
        max_us = max(limit_us + -limit_us % 1000, knobs.MIN_QUOTA_US)  # systemd rounds up what NRI sets
        return pod.label is Qos.BE and 0 < limit_us / _MAX_RATIO <= quota_us <= max_us

    def _is_service_quota(self, pod: _Pod, cgroup: str, quota_us: int, reader: CgroupReader) -> bool:
        pinned = bool(pod.annotations.placement.cpus)
        if quota_us == UNLIMITED:  # the kubelet too lifts the quota of a pod that it pins
            processors = self.snapshot.usage.processors
            by_kubelet = processors is not None and pod.view.pod.metadata.uid in processors.given
            return pinned and not by_kubelet and pod.label in (Qos.LSE, Qos.LSR, None)
        whole = cgroup == pod.view.cgroup
        limit_us = (pod.account.total.limits.get(CPU, 0) if whole else pod.amount(cgroup, CPU, limit=True)) * 100
        if quota_us < limit_us:
            normalized_us = math.ceil(limit_us / self.snapshot.settings.normalization_ratio)
            normalizes = pod.label is Qos.LS or (pod.label is None and not pinned)
            return normalizes and quota_us in (normalized_us, normalized_us + -normalized_us % 1000)
        if not limit_us or pod.label in (Qos.LSE, Qos.LSR, Qos.BE):
            return False
        # A pod's quota moves by its containers' steps, and drifts upward when one restarts.
        quotas = {each: reader.state(each, CPU_QUOTA_US) for each in pod.containers} if whole else {}
        raised = {each: state.current for each, state in quotas.items() if state} if whole else {cgroup: quota_us}
        percent = max(cpu_burst(self.snapshot.settings, pod.annotations).cfs_quota_burst_percent, 100)
        return all(now_us <= pod.amount(each, CPU, limit=True) * percent for each, now_us in raised.items())

    def _bursts(self, pod: _Pod, cgroup: str) -> tuple[int, ...]:
        """Return the possible bursts: as set, or the most that a mainline kernel accepts. Upstream truncates floats."""
        limit_milli = 0 if pod.label in (Qos.LSE, Qos.LSR, Qos.BE) else pod.amount(cgroup, CPU, limit=True)
        asked_us = limit_milli * cpu_burst(self.snapshot.settings, pod.annotations).cpu_burst_percent
        lost_us = len(pod.containers) if cgroup == pod.view.cgroup else 1
        return tuple(each - lost for each in (asked_us, limit_milli * 100) for lost in range(lost_us + 1))

    def _is_suppressed(self, pod: _Pod, cgroup: str, cpus: int) -> bool:
        """Return whether suppression chose these CPUs. Under the static CPU manager it narrows only containers."""
        if pod.view.tier != self.snapshot.tiers.best_effort or cpus.bit_count() < _MIN_SUPPRESSED_CPUS:
            return False
        processors = self.snapshot.usage.processors
        return cpus == self.suppressed_cpus or bool(processors and processors.pinning and cgroup != pod.view.cgroup)

    def _is_placed(self, pod: _Pod, cgroup: str, cpus: int) -> bool:
        """Return whether these are the pod's own CPUs, or a pool: its NUMA nodes' CPUs less those set aside."""
        settings, processors = self.snapshot.settings, self.snapshot.usage.processors
        placement = pod.annotations.placement
        if cgroup == pod.view.cgroup or processors is None:
            return False
        if placement.cpus:
            return cpus == placement.cpus
        if pod.label is Qos.SYSTEM and cpus == parse_cpu_list(settings.system_cpus.cpuset):
            return True
        held = (*(each.annotations.placement.cpus for each in self._pods.values()), *processors.given.values())
        nodes = placement.numa_nodes
        pool = sum(1 << cpu.id for cpu in processors.cpus if not nodes or cpu.numa_node in nodes)
        unexplained = pool & ~cpus & ~reduce(or_, held, settings.withheld_cpus)
        return unexplained.bit_count() <= math.ceil(settings.reservation.resources.get(CPU, 0) / 1000)

    def _memory_qos(self, pod: _Pod, cgroup: str, *, corrected: bool = True) -> dict[Knob, int]:
        """Return upstream's memory QoS values. Its tiers sum memory.low before that is raised to memory.min."""
        qos = pod.label or pod.account.kube_qos.default_qos
        ask = memory_qos(self.snapshot.settings, qos, pod.annotations.memory_qos)
        if ask is None:
            return {}
        resource, whole = BATCH_MEMORY if pod.label is Qos.BE else MEMORY, cgroup == pod.view.cgroup
        request = pod.account.total.requests.get(resource, 0) if whole else pod.amount(cgroup, resource, limit=False)
        least, low = request * ask.values.min_limit_percent // 100, request * ask.values.low_limit_percent // 100
        values = {MEMORY_MIN: least, MEMORY_LOW: max(low, least) if low and corrected else low}
        if ask.values.throttling_percent and not whole:
            limit = pod.amount(cgroup, resource, limit=True) or self.snapshot.node.status.allocatable.get(MEMORY, 0)
            values[MEMORY_HIGH] = max(request + (limit - request) * ask.values.throttling_percent // 100, least)
        return values
