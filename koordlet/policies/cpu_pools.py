"""Which CPUs are held by one pod, and which are left to share. Sets of CPUs are masks."""

import math
from collections.abc import Iterable

from msgspec import Struct

from cgroups.cpulist import parse_cpu_list
from koordlet.api.classes import Qos
from koordlet.api.names import CPU
from koordlet.model.snapshot import PodView, Snapshot
from koordlet.model.usage import Cpu, Processors


class Pools(Struct, frozen=True):
    shared: int
    batch: int  # LSR pods share their CPUs with batch work; LSE pods do not


def work_out_pools(snapshot: Snapshot, processors: Processors) -> Pools:
    shared = batch = processors.every & ~snapshot.settings.withheld_cpus & ~reserved_cpus(snapshot, processors.cpus)
    for pod in snapshot.pods:
        cpus, by_kubelet = pod.annotations.placement.cpus, held_by_kubelet(pod, processors)
        shared &= ~(cpus | by_kubelet)
        batch &= ~(cpus if pod.account.qos is Qos.LSE else by_kubelet)
    return Pools(shared, batch)


def held_by_kubelet(pod: PodView, processors: Processors) -> int:
    """What the kubelet's CPU manager gave it, where koord-scheduler has to be told of that."""
    cpus = processors.given.get(pod.pod.metadata.uid, 0)
    return 0 if pod.annotations.placement.cpus or pod.account.labelled_qos in (Qos.LS, Qos.BE) else cpus


def reserved_cpus(snapshot: Snapshot, cpus: Iterable[Cpu]) -> int:
    """By the Node's annotation, which names them or gives an amount."""
    reservation = snapshot.settings.reservation
    return parse_cpu_list(reservation.reserved_cpus) or first_cpus(cpus, reservation.resources.get(CPU, 0))


def first_cpus(cpus: Iterable[Cpu], millicores: int) -> int:
    """Core by core from the first socket, as the kubelet picks those that it reserves."""
    ordered = sorted(cpus, key=lambda cpu: (cpu.socket, cpu.numa_node, cpu.core, cpu.id)) if millicores else []
    return sum(1 << cpu.id for cpu in ordered[: math.ceil(millicores / 1000)])
