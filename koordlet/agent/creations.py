"""Answers the runtime when it is about to create a container: the policies' own wishes, from the last snapshot."""

from collections import deque
from collections.abc import Iterable

from msgspec.structs import replace

from cgroups.knobs import CPU_QUOTA_US, CPUS
from koordlet.agent.features import Feature
from koordlet.enforce.presets import Presets
from koordlet.model.creation import Creation, Limits
from koordlet.model.snapshot import ContainerView, PodView, Snapshot
from koordlet.model.wishes import Wish
from koordlet.model.writes import Write

_MOST_UNREPORTED = 4096


class Creations:
    def __init__(self, features: Iterable[Feature], presets: Presets) -> None:
        self.snapshot: Snapshot | None = None
        self._policies = {feature.name: feature.at_creation for feature in features if feature.at_creation}
        self._presets = presets
        self._writes: deque[Write] = deque(maxlen=_MOST_UNREPORTED)

    def adjust(self, creation: Creation) -> Limits | None:
        """For NRI's thread. None if the pod is not known yet."""
        snapshot, folder = self.snapshot, f"/{creation.pod_folder}"
        pod = next((each for each in snapshot.pods if (each.cgroup or "").endswith(folder)), None) if snapshot else None
        if snapshot is None or pod is None or creation.name not in pod.account.containers:
            return None
        if snapshot.settings.paused or not creation.id.isalnum():
            return Limits()
        place, resources = f"{pod.cgroup}/{creation.id}", pod.account.containers[creation.name]
        container = ContainerView(creation.name, creation.id, (place,), resources, resources)
        pod = replace(pod, containers=(container,), sandboxes=())
        wishes = {
            name: [wish for wish in decide(snapshot, pod) if wish.cgroup == place and _is_safe(wish, snapshot, pod)]
            for name, decide in self._policies.items()
            if name in snapshot.gates
        }
        owner = f"{pod.pod.key}/{creation.name}"
        limits, writes = self._presets.record(place, owner, creation.limits, wishes, snapshot.kernel)
        self._writes += writes
        return limits

    def take_writes(self) -> list[Write]:
        return [self._writes.popleft() for _ in range(len(self._writes))]


def _is_safe(wish: Wish, snapshot: Snapshot, pod: PodView) -> bool:
    """On v1 a quota or a set of CPUs beyond the parent's fails the start, and the tier's may fall at any moment."""
    settings = snapshot.settings
    squeezed = settings.spec.thresholds.enable or settings.own.pressure_guard.enable
    bounded = squeezed and not snapshot.kernel.v2 and pod.tier == snapshot.tiers.best_effort
    if bounded and wish.knob in (CPU_QUOTA_US, CPUS):
        return False
    # A paused pod's own quota may have been lowered by hand.
    return not pod.annotations.paused or (
        wish.binds_paused_pod and (snapshot.kernel.v2 or wish.knob is not CPU_QUOTA_US)
    )
