"""Which CPUs are held by one pod, and which are left to share. Sets of CPUs are masks."""

import math
from collections.abc import Iterable
from functools import reduce
from operator import or_

from msgspec import Struct

from cgroups.cpulist import parse_cpu_list, render_cpu_list
from koordlet.api.classes import Qos
from koordlet.api.names import CPU, STATIC_POD_HASH
from koordlet.model.snapshot import PodView, Snapshot
from koordlet.model.usage import Cpu, Processors


class Pools(Struct, frozen=True):
    shared: int
    batch: int  # LSR pods share their CPUs with batch work; LSE pods do not


def calculate_pools(snapshot: Snapshot, processors: Processors) -> Pools:
    shared = batch = _for_pods(snapshot, processors)
    for pod in snapshot.pods:
        own, by_kubelet = pod.annotations.placement.cpus, held_by_kubelet(pod, processors)
        if own and pin_conflict(snapshot, pod, processors):
            own, by_kubelet = 0, given_by_kubelet(pod, processors)
        shared &= ~(own | by_kubelet)
        batch &= ~(by_kubelet | (own if pod.account.qos is Qos.LSE else 0))
    # Such as static pods, whose mirrors have UIDs of their own.
    for uid in processors.given.keys() - {pod.pod.metadata.uid for pod in snapshot.pods}:
        shared, batch = shared & ~processors.given[uid], batch & ~processors.given[uid]
    return Pools(shared, batch)


def pin_conflict(snapshot: Snapshot, pod: PodView, processors: Processors) -> str:
    """Return why the pod cannot have the CPUs that its annotation names, or "" if it can."""
    own, given = pod.annotations.placement.cpus, given_by_kubelet(pod, processors)
    if processors.pinning is None:
        return "the kubelet's own pins are unknown"
    if given:
        return "" if given == own else f"the kubelet has pinned the pod to {render_cpu_list(given)}"
    pinned = reduce(or_, processors.given.values(), 0)
    taken = own & ~(processors.shared & ~pinned & _for_pods(snapshot, processors))
    return f"CPUs {render_cpu_list(taken)} are absent, reserved or pinned by the kubelet" if taken else ""


def given_by_kubelet(pod: PodView, processors: Processors) -> int:
    """Return the kubelet's pins. It knows a static pod by a hash that anyone can write, so the cgroup must match."""
    metadata = pod.pod.metadata
    digest = metadata.annotations.get(STATIC_POD_HASH, "")
    static = digest in processors.given and f"pod{digest}" in (pod.cgroup or "")
    return processors.given.get(digest if static else metadata.uid, 0)


def held_by_kubelet(pod: PodView, processors: Processors) -> int:
    """Return what the kubelet's CPU manager gave the pod, where that must be reported to koord-scheduler."""
    cpus = processors.given.get(pod.pod.metadata.uid, 0)
    return 0 if pod.annotations.placement.cpus or pod.account.labelled_qos in (Qos.LS, Qos.BE) else cpus


def reserved_cpus(snapshot: Snapshot, cpus: Iterable[Cpu]) -> int:
    """Return the CPUs that the Node's annotation reserves, by name or by amount."""
    reservation = snapshot.settings.reservation
    return parse_cpu_list(reservation.reserved_cpus) or first_cpus(cpus, reservation.resources.get(CPU, 0))


def first_cpus(cpus: Iterable[Cpu], millicores: int) -> int:
    """Pick CPUs core by core from the first socket, as the kubelet picks those that it reserves."""
    ordered = sorted(cpus, key=lambda cpu: (cpu.socket, cpu.numa_node, cpu.core, cpu.id)) if millicores else []
    return sum(1 << cpu.id for cpu in ordered[: math.ceil(millicores / 1000)])


def _for_pods(snapshot: Snapshot, processors: Processors) -> int:
    return processors.every & ~snapshot.settings.withheld_cpus & ~reserved_cpus(snapshot, processors.cpus)
