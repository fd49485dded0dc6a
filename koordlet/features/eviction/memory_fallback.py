"""When memory is short and batch pods cannot be evicted, lower limits make the OOM killer take them, not a service."""

from collections.abc import Mapping

from cgroups.knobs import MEMORY_MAX
from koordlet.api.quantity import show_bytes
from koordlet.model.outcome import MergeOp, Target
from koordlet.model.snapshot import PodView, Snapshot

MIN_LIMIT_BYTES = 16 * 2**20  # the sandbox must still fit
_SLACK = 1.02  # so that a pod that merely holds its memory lives on


def lowered_limits(
    snapshot: Snapshot, unevictable: Mapping[str, PodView], earlier: Mapping[str, Target]
) -> dict[str, Target]:
    """Return limits by pod cgroup. Each pod is held at the size that it had when its limit was first needed."""
    alive = {pod.cgroup for pod in snapshot.pods}
    limits = {cgroup: target for cgroup, target in earlier.items() if cgroup in alive}
    for cgroup in unevictable.keys() - limits.keys():
        if charged := snapshot.usage.charged_bytes.get(cgroup):
            reason = f"memory is short and the pod cannot be evicted, so it is held at its {show_bytes(charged)}"
            limit_bytes = max(int(charged * _SLACK), MIN_LIMIT_BYTES)
            limits[cgroup] = Target(cgroup, MEMORY_MAX, limit_bytes, reason, MergeOp.CAP)
    return limits
