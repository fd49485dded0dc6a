"""Which CPUs are set aside or held by one pod, and which are left to share. Sets of CPUs are masks."""

import math
from collections.abc import Iterable

from msgspec import Struct

from cgroups.cpulist import parse_cpu_list, render_cpu_list
from koordlet.api.classes import Qos
from koordlet.api.names import CPU, STATIC_POD_HASH
from koordlet.api.node_resources import kubelet_reserved
from koordlet.model import samples
from koordlet.model.snapshot import PodView, Snapshot
from koordlet.model.usage import Cpu, Processors


class Pools(Struct, frozen=True):
    shared: int
    batch: int  # LSR pods share their CPUs with batch work; LSE pods do not


def calculate_pools(snapshot: Snapshot, processors: Processors) -> Pools:
    shared = _for_pods(snapshot, processors)
    # Services may run on these, as the kubelet lets them.
    batch = shared & ~(reserved_by_kubelet(snapshot, processors) | processors.isolated | processors.tickless)
    for pod in snapshot.pods:
        if (own := pod.annotations.placement.cpus) and not pin_conflict(snapshot, pod, processors):
            shared &= ~own
            if pod.account.qos is Qos.LSE:
                batch &= ~own
    return Pools(shared, batch)


def pin_conflict(snapshot: Snapshot, pod: PodView, processors: Processors) -> str:
    """Return why the pod cannot have the CPUs that its annotation names, or "" if it can."""
    own, given = pod.annotations.placement.cpus, given_by_kubelet(pod, processors)
    if processors.pinning is None:
        return "the kubelet's own pins are unknown"
    if given:
        return "" if given == own else f"the kubelet has pinned the pod to {render_cpu_list(given)}"
    if taken := own & ~_for_pods(snapshot, processors):
        return f"CPUs {render_cpu_list(taken)} are absent, reserved or pinned by the kubelet"
    for container in pod.host_containers:
        if own & ~(allowed := left_by_others(snapshot, pod.tier, pod.cgroup, *container.cgroups)):
            part = f"container {container.name}" if container.name else "sandbox"
            return f"something else holds its {part} to {render_cpu_list(allowed) or 'other CPUs'}"
    return ""


def left_by_others(snapshot: Snapshot, *cgroups: str | None) -> int:
    """Return the CPUs that the sets of other writers leave in all of these cgroups. Without any, all bits are set."""
    foreign, allowed = snapshot.usage.get(samples.FOREIGN_CPUS) or {}, -1
    for cgroup in cgroups:
        allowed &= foreign.get(cgroup or "", -1)
    return allowed


def given_by_kubelet(pod: PodView, processors: Processors) -> int:
    """Return the kubelet's pins. It knows a static pod by a hash that anyone can write, so the cgroup must match."""
    metadata = pod.pod.metadata
    digest = metadata.annotations.get(STATIC_POD_HASH, "")
    static = digest in processors.given and f"pod{digest}" in (pod.cgroup or "")
    return processors.given.get(digest if static else metadata.uid, 0)


def reserved_by_kubelet(snapshot: Snapshot, processors: Processors) -> int:
    """Return the kubelet's reserved CPUs. Without a list, only a static CPU manager makes CPUs of an amount."""
    if processors.reserved or not processors.pinning:
        return processors.reserved
    return first_cpus(processors.online or processors.cpus, kubelet_reserved(snapshot.node, CPU))


def reserved_cpus(snapshot: Snapshot, cpus: Iterable[Cpu]) -> int:
    """Return the CPUs that the Node's annotation reserves, by name or by amount."""
    reservation = snapshot.settings.reservation
    return parse_cpu_list(reservation.reserved_cpus) or first_cpus(cpus, reservation.resources.get(CPU, 0))


def first_cpus(cpus: Iterable[Cpu], millicores: int) -> int:
    """Pick CPUs core by core from the first socket, as the kubelet picks those that it reserves."""
    ordered = sorted(cpus, key=lambda cpu: (cpu.socket, cpu.numa_node, cpu.core, cpu.id)) if millicores else []
    return sum(1 << cpu.id for cpu in ordered[: math.ceil(millicores / 1000)])


def short_capacity_milli(snapshot: Snapshot, processors: Processors, cpus: int) -> int | None:
    """Return the CPU time that pods can have on these CPUs, or None if the Node's figures allow for what is missing."""
    usable_milli = min(cpus.bit_count() * 1000, processors.quota_milli or math.inf)
    reserved_milli = math.ceil(snapshot.settings.reserved(snapshot.node, CPU) / 1000) * 1000
    return int(usable_milli) if usable_milli < snapshot.node.status.capacity.get(CPU, 0) - reserved_milli else None


def pods_capacity_milli(snapshot: Snapshot) -> tuple[int, int]:
    """Return the CPU time that all pods together can have and, where that is short, the rest of the machine's."""
    processors = snapshot.usage.processors
    if processors and (short_milli := short_capacity_milli(snapshot, processors, processors.every)):
        return short_milli, max(len(processors.online) * 1000 - short_milli, 0)
    return snapshot.node.status.capacity.get(CPU, 0), 0


def _for_pods(snapshot: Snapshot, processors: Processors) -> int:
    return processors.shared & ~snapshot.settings.withheld_cpus & ~reserved_cpus(snapshot, processors.cpus)
