"""Bounds on the CPU that is lent, where batch work cannot run on all the CPUs that the Node reports."""

from collections.abc import Iterable

from cgroups.cpulist import render_cpu_list
from koordlet.api.classes import Qos
from koordlet.features.capacity.reclaimed import Sum
from koordlet.features.cpuset import cpu_pools
from koordlet.model.cluster import Term
from koordlet.model.snapshot import Snapshot


def within_batch_pool(total: Sum, snapshot: Snapshot, percent: int, system_milli: int, charges: Iterable[Term]) -> Sum:
    """Hold the sum to `percent` of the batch pool, less what the system and the pods may be using there."""
    if (processors := snapshot.usage.processors) is None:
        return total
    pool = cpu_pools.calculate_pools(snapshot, processors).batch
    if (pool_milli := cpu_pools.short_capacity_milli(snapshot, processors, pool)) is None:
        return total

    def outside_milli(cpus: int) -> int:
        return (cpus & ~pool).bit_count() * 1000

    reserved = cpu_pools.reserved_by_kubelet(snapshot, processors) | cpu_pools.reserved_cpus(snapshot, processors.cpus)
    used_milli = max(system_milli - outside_milli(reserved | snapshot.settings.withheld_cpus), 0)
    own = {
        pod.pod.key: cpu_pools.given_by_kubelet(pod, processors)
        or (pod.annotations.placement.cpus if pod.account.qos is Qos.LSE else 0)
        for pod in snapshot.pods
    }
    used_milli += sum(max(-term.amount - outside_milli(own.get(term.pod, 0)), 0) for term in charges)
    where = f"{pool_milli}m on CPUs {render_cpu_list(pool)}" if pool else "no CPU"
    why = f"but batch work has {where}, so at most {percent}% of that - {used_milli}m in use there"
    return total.at_most(pool_milli * percent // 100 - used_milli, why)


def within_tier(total: Sum, snapshot: Snapshot) -> Sum:
    """Hold the sum to the set of CPUs that somebody else gave the besteffort tier."""
    cpus = cpu_pools.left_by_others(snapshot, snapshot.tiers.best_effort)
    if cpus < 0:
        return total
    return total.at_most(cpus.bit_count() * 1000, f"but the besteffort tier is held to CPUs {render_cpu_list(cpus)}")
