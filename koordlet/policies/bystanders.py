"""The pods that share the besteffort tier with batch pods, such as kube-proxy. Holding it back must not starve them."""

from collections.abc import Iterator

from cgroups.knobs import CPU_WEIGHT, shares_of
from koordlet.api.names import BATCH_CPU
from koordlet.model.snapshot import PodView, Snapshot
from koordlet.model.wishes import How, Wish

# Their use is measured under the cap, so it can only show its need by growing.
_GROWTH = 1.5
_HEADROOM_MILLI = 100
_STARVED_US = 100_000  # of waiting, in one round of samples


def bystanders(snapshot: Snapshot) -> list[PodView]:
    return [pod for pod in snapshot.pods if pod.tier == snapshot.tiers.best_effort and not pod.account.batch]


def room_milli(snapshot: Snapshot) -> int:
    """Their use plus headroom."""
    pods = bystanders(snapshot)
    return int(sum(snapshot.last_cpu_milli(pod) or 0 for pod in pods) * _GROWTH) + _HEADROOM_MILLI if pods else 0


def starved(snapshot: Snapshot, earlier: frozenset[str]) -> frozenset[str]:
    """The cgroups of those that have ever waited long, and for longer than they ran."""
    waits = snapshot.usage.bystander_waits
    now = {cgroup for cgroup, wait in waits.items() if wait.waited_us > max(wait.ran_us, _STARVED_US)}
    return frozenset(pod.cgroup for pod in bystanders(snapshot) if pod.cgroup and pod.cgroup in now | earlier)


def weights(snapshot: Snapshot, cgroups: frozenset[str]) -> Iterator[Wish]:
    """The kubelet gives them the least weight there is, and batch-cpu gives their neighbours far more."""
    neighbours = (pod for pod in snapshot.pods if pod.tier == snapshot.tiers.best_effort)
    millicores = sum(pod.account.total.requests.get(BATCH_CPU, 0) for pod in neighbours)
    reason = f"it is no batch pod and was starved, so it weighs as much as all of those: {millicores}m"
    return (Wish(cgroup, CPU_WEIGHT, shares_of(millicores), reason, How.AT_LEAST) for cgroup in sorted(cgroups))
