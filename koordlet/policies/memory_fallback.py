"""When memory is short and batch pods cannot be evicted, lower limits make the OOM killer take them, not a service."""

from collections.abc import Mapping

from cgroups.knobs import MEMORY_MAX
from koordlet.api.names import MEMORY
from koordlet.api.quantity import show_bytes
from koordlet.model.snapshot import PodView, Snapshot
from koordlet.model.wishes import How, Wish

CRITICAL_PERCENT = 3  # of the node's memory available
_SLACK = 1.02  # so that a pod that merely holds its memory lives on
_LEAST_LIMIT_BYTES = 16 * 2**20  # the sandbox and a new container must still fit


def used_bytes(snapshot: Snapshot, pod: PodView) -> int | None:
    """What its end would make available, so without its page cache."""
    memory = snapshot.usage.pod_memory.get(pod.cgroup or "") if snapshot.last_node_memory else None
    return memory.anonymous_bytes if memory else None


def lowered_limits(
    snapshot: Snapshot, unevictable: Mapping[str, PodView], earlier: Mapping[str, Wish]
) -> dict[str, Wish]:
    """By pod cgroup. Each is held at its size. Only when the node is about to run out do the first get less."""
    memory, alive = snapshot.last_node_memory, {pod.cgroup for pod in snapshot.pods}
    limits = {cgroup: wish for cgroup, wish in earlier.items() if cgroup in alive}
    if memory is None:
        return limits
    lacking = snapshot.node.status.capacity.get(MEMORY, 0) * CRITICAL_PERCENT // 100 - memory.available_bytes
    for cgroup, pod in unevictable.items():
        charged, used = snapshot.usage.charged_bytes.get(cgroup), used_bytes(snapshot, pod)
        if not (charged and used):
            continue
        cause = f"{show_bytes(memory.available_bytes)} is available and the pod cannot be evicted"
        if lacking > 0 and snapshot.kernel.v2:  # v1 refuses a limit that reclaim cannot reach
            limit, reason = used - lacking, f"{cause}, so it must give up {show_bytes(min(lacking, used))}"
            lacking -= used
        elif cgroup not in limits:
            limit, reason = int(charged * _SLACK), f"{cause}, so it is held at its {show_bytes(charged)}"
        else:
            continue
        limit = max(limit, _LEAST_LIMIT_BYTES)
        if cgroup not in limits or limit < limits[cgroup].value:
            limits[cgroup] = Wish(cgroup, MEMORY_MAX, limit, reason, How.CAP)
    return limits
