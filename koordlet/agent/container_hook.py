"""Answers the runtime when it is about to create a container: the policies' targets, from the last snapshot."""

from collections import deque
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from cgroups.hierarchy import Hierarchy
from cgroups.knobs import CPU_QUOTA_US, CPU_WEIGHT, CPUS, MEMORY_MAX, MEMORY_SWAP, Knob
from koordlet.enforce.adjustments import PendingAdjustments
from koordlet.model.creation import CreateContainerRequest, Limits
from koordlet.model.feature import Feature
from koordlet.model.snapshot import ContainerView, PodView, Snapshot
from koordlet.model.writes import Write

_MAX_UNREPORTED = 4096


class ContainerHook:
    def __init__(self, features: Iterable[Feature[Any]], adjustments: PendingAdjustments, tree: Hierarchy) -> None:
        self.snapshot: Snapshot | None = None
        self._policies = {feature.name: feature.on_create for feature in features if feature.on_create}
        self._adjustments, self._tree = adjustments, tree
        self._writes: deque[Write] = deque(maxlen=_MAX_UNREPORTED)

    def adjust(self, request: CreateContainerRequest) -> Limits | None:
        """Return the limits to ask for, or None if the pod is not known yet. Call from NRI's thread."""
        snapshot, folder = self.snapshot, f"/{request.pod_folder}"
        pod = next((each for each in snapshot.pods if (each.cgroup or "").endswith(folder)), None) if snapshot else None
        if snapshot is None or pod is None or request.name not in pod.account.containers:
            return None
        if not request.id.isalnum():
            return Limits()
        place, resources = f"{pod.cgroup}/{request.id}", pod.account.containers[request.name]
        container = ContainerView(request.name, request.id, (place,), resources, resources)
        pod = replace(pod, containers=(container,), sandboxes=(), guest=None)
        safe, paused = _safe_knobs(snapshot, pod, request), snapshot.settings.paused or pod.annotations.paused
        targets = {
            name: [
                target
                for target in decide(snapshot, pod)
                if target.cgroup == place and target.knob in safe and (target.binds_paused_pod or not paused)
                if target.knob is not CPUS or self._tree.v2 or not target.value & ~self._cpus_of(pod)
            ]
            for name, decide in self._policies.items()
            if name in snapshot.gates
        }
        limits, writes = self._adjustments.record(pod, request.limits, targets, snapshot.kernel)
        self._writes += writes
        return limits

    def take_writes(self) -> list[Write]:
        return [self._writes.popleft() for _ in range(len(self._writes))]

    def _cpus_of(self, pod: PodView) -> int:
        """Return the pod's set, beyond which v1 starts no container. The kept descriptors are the tick's."""
        try:
            return CPUS.parse(Path(self._tree.file(pod.cgroup or "", CPUS)).read_text().strip())
        except (OSError, ValueError):
            return 0


def _safe_knobs(snapshot: Snapshot, pod: PodView, request: CreateContainerRequest) -> set[Knob]:
    """Return the knobs that NRI can set without failing the container's start or showing in its status."""
    # Only a static CPU manager names CPUs. It updates each container, and containerd then reports all that is in the
    # container's spec to the kubelet: our limits would show in the pod's status, and be charged as native ones.
    safe = {CPUS} if request.reported or request.limits.cpus else {CPUS, CPU_WEIGHT, CPU_QUOTA_US, MEMORY_MAX}
    if MEMORY_SWAP not in snapshot.kernel.knobs:
        safe.discard(MEMORY_MAX)  # NRI sets a swap limit with it, and runc fails where there is no such file
    if not snapshot.kernel.v2:  # it refuses a quota or a set of CPUs beyond the parent's
        settings = snapshot.settings
        if (
            settings.spec.thresholds.enable and pod.tier == snapshot.tiers.best_effort
        ):  # the tier's may fall at any moment
            safe -= {CPU_QUOTA_US, CPUS}
        if settings.paused or pod.annotations.paused:  # the pod's or the tier's may have been lowered by hand
            safe.discard(CPU_QUOTA_US)
    return safe & snapshot.kernel.knobs
