"""Which pods each mode of eviction may take, what each would free, and how upstream ranks them."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import groupby

from msgspec import Struct

from koordlet.api import names
from koordlet.api.classes import Priority
from koordlet.api.lending import is_scavenger
from koordlet.api.own_pod import SYSTEM_CRITICAL_PRIORITY
from koordlet.features.pressure_guard.memory_reserve import held_bytes, used_bytes
from koordlet.model.snapshot import PodView, Snapshot

GUARD = "PressureGuard"  # the one mode that takes mid pods without a label
HIGHEST_ALLOCATABLE_PRIORITY = 7999  # prod pods are never evicted for their requests

Measure = Callable[[PodView], int | None]  # None for a pod without a fresh sample


class EvictionCandidates(Struct, frozen=True):
    gate: str
    frees: Measure
    use: Callable[[PodView], float | None]  # likewise
    size: Callable[[PodView], float | None]  # within a rank, the largest goes first
    highest: int | None = None  # the priority up to which it takes labelled pods; None if it takes batch pods
    by_requests: bool = False
    resource: str = names.MEMORY  # matters only to the modes that take batch pods

    def immunity(self, pod: PodView) -> str:
        """Return why this mode cannot take the pod, even as a last resort, or "" if it can."""
        account = pod.account
        if _is_static(pod):
            return "it is a static pod"
        # Anyone can name an owner, so that counts only for a pod that is charged in full.
        lent = account.on_reclaimed_resources or is_scavenger(account, self.resource)
        if not lent and any(owner.kind == "DaemonSet" for owner in pod.pod.metadata.owner_references):
            return "it belongs to a DaemonSet"
        if pod.pod.spec.priority >= SYSTEM_CRITICAL_PRIORITY:
            return "it is system-critical"
        if self.highest is None:
            return "" if account.batch or (account.mid and self.gate == GUARD) else "it is no batch pod"
        if not pod.annotations.eviction.enabled:
            return f"it lacks the label {names.EVICTION_ENABLED}=true"
        if effective_priority(pod) > self.highest:
            return f"its priority of {effective_priority(pod)} is above the threshold of {self.highest}"
        return ""

    def exemption(self, pod: PodView) -> str:
        """Return why this mode does not evict the pod, or "" if it may."""
        if why := self.immunity(pod):
            return why
        if not pod.annotations.eviction.allows(self.gate):
            return f"its annotation {names.EVICTION_POLICY} does not allow {self.gate}"
        if self.use(pod) is None:
            return "there is no fresh sample of its use"
        return "" if (self.frees(pod) or 0) > 0 else "it frees nothing of what this mode needs"

    def ranks(self, pods: Iterable[PodView]) -> Iterator[list[PodView]]:
        """Group the pods that upstream's priorities rank alike, lowest rank first."""
        ordered = sorted(pods, key=lambda pod: (self._rank(pod), -(self.size(pod) or 0)))
        return (list(alike) for _, alike in groupby(ordered, self._rank))

    def _rank(self, pod: PodView) -> tuple[int, ...]:
        if self.highest is None:
            # A pod that asks for nothing is not charged, so it must go before those that were lent what it uses.
            return pod.account.mid, not is_scavenger(pod.account, self.resource), pod.pod.spec.priority
        terms, priority = pod.annotations.eviction, effective_priority(pod)
        return terms.rank, priority, priority if terms.sub_priority is None else terms.sub_priority


def _is_static(pod: PodView) -> bool:
    """Detect a static pod. Anyone can write a mirror's annotation, but only its cgroup lacks the pod's UID."""
    metadata, folder = pod.pod.metadata, (pod.cgroup or "").replace("_", "-")
    return names.STATIC_POD_MIRROR in metadata.annotations and bool(folder) and metadata.uid not in folder


def effective_priority(pod: PodView) -> int:
    return pod.pod.spec.priority or pod.account.priority.default_value


def by_memory_use(snapshot: Snapshot, gate: str, highest: int | None = None) -> EvictionCandidates:
    use = partial(used_bytes, snapshot)
    return EvictionCandidates(gate, use, use, use, highest)


def by_lent_memory(snapshot: Snapshot) -> EvictionCandidates:
    held = partial(held_bytes, snapshot)
    return EvictionCandidates(GUARD, held, held, held)


def by_cpu_use(snapshot: Snapshot, highest: int) -> EvictionCandidates:
    def use(pod: PodView) -> int | None:
        millicores = snapshot.last_cpu_milli(pod)
        return None if millicores is None else int(millicores)

    return EvictionCandidates("CPUEvict", use, use, use, highest)


def by_satisfaction(snapshot: Snapshot) -> EvictionCandidates:
    def request(pod: PodView) -> int:
        return pod.account.total.requests.get(names.BATCH_CPU, 0)

    def use_over_request(pod: PodView) -> float:
        return (snapshot.last_cpu_milli(pod) or 0) / request(pod)

    use = snapshot.last_cpu_milli
    return EvictionCandidates("BECPUEvict", request, use, use_over_request, by_requests=True, resource=names.CPU)


def by_requests(snapshot: Snapshot, gate: str, native: str, highest: int) -> dict[str, EvictionCandidates]:
    """Return the candidates by resource. A pod's requests count in that of its priority class alone."""
    batch, mid = f"kubernetes.io/batch-{native}", f"kubernetes.io/mid-{native}"
    of_class = {Priority.BATCH: batch, Priority.MID: mid}

    def request(resource: str, pod: PodView) -> int:
        counts = of_class.get(pod.account.priority, native) == resource and effective_priority(pod) <= highest
        return pod.account.total.requests.get(resource, 0) if counts else 0

    use = snapshot.last_cpu_milli if native == names.CPU else partial(used_bytes, snapshot)
    frees = {resource: partial(request, resource) for resource in (batch, mid, native)}
    return {name: EvictionCandidates(gate, each, use, each, highest, by_requests=True) for name, each in frees.items()}
