"""mid-cpu and mid-memory: what services reserve but are not expected to use even at their peak."""

from koordlet.api.names import CPU
from koordlet.features.capacity.reclaimed import Resource, Sum
from koordlet.model.cluster import Term
from koordlet.model.snapshot import Snapshot


def calculate(snapshot: Snapshot, resource: Resource) -> Sum:
    config, capacity = snapshot.settings.colocation, snapshot.node.status.capacity[resource.native]
    static_percent, cap_percent = (
        (config.mid_static_cpu_reserved_percent, config.mid_cpu_threshold_percent)
        if resource.native == CPU
        else (config.mid_static_memory_reserved_percent, config.mid_memory_threshold_percent)
    )
    if config.mid_reclaim_mode == "static":
        reason = f"a static {static_percent}% of capacity {resource.show(capacity)}"
        total = Sum((Term(reason, capacity * static_percent // 100),), reason)
    else:
        total = _by_prediction(snapshot, resource, capacity)
    return total.at_most(capacity * cap_percent // 100, f"capped at {cap_percent}%")


def _by_prediction(snapshot: Snapshot, resource: Resource, capacity: int) -> Sum:
    show, reclaimable = resource.show, snapshot.forecast.prod_reclaimable.get(resource.native)
    label = "prod requests beyond their predicted peak"
    reason = "nothing is predicted yet" if reclaimable is None else f"{label} {show(reclaimable)}"
    used = resource.used(snapshot.usage.node, snapshot)
    unused = 0 if used is None else max(capacity - used, 0)
    total = Sum((Term(label, reclaimable or 0),), reason).at_most(unused, f"but only {show(unused)} is unused")

    requested = sum(pod.account.total.requests.get(resource.native, 0) for pod in snapshot.pods)
    requested -= sum(held.amount for held in resource.reservations(snapshot))
    system = resource.system(snapshot)
    unallocated, percent = max(capacity - system - requested, 0), snapshot.settings.colocation.mid_unallocated_percent
    more = unallocated * percent // 100
    return total.changed_to(total.amount + more, f"plus {percent}% of the unallocated {show(unallocated)}")
