"""The besteffort tier's pods that are not batch pods, such as kube-proxy or a mid pod. They must not starve."""

import math
from collections.abc import Iterator

from cgroups.knobs import CPU_WEIGHT, shares_of
from koordlet.api.names import BATCH_CPU, MID_CPU
from koordlet.model.snapshot import PodView, Snapshot
from koordlet.model.wishes import How, Wish

# Their use is measured under the cap, so it can only show its need by growing.
_GROWTH = 1.5
_HEADROOM_MILLI = 100
# A mid pod may use far more than the headroom, so it can grow only with over 1 / _GROWTH of the room: this is 3/4.
_MID_WEIGHT = 3
_STARVED_US = 100_000  # of waiting, in one round of samples


def bystanders(snapshot: Snapshot) -> list[PodView]:
    tier = snapshot.tiers.best_effort
    return [pod for pod in snapshot.pods if pod.tier == tier and not pod.account.batch]


def room_milli(snapshot: Snapshot) -> int:
    """Their use plus headroom. What a mid pod may not use would only go to the batch pods."""
    pods = bystanders(snapshot)
    needs = (
        min((snapshot.last_cpu_milli(pod) or 0) * _GROWTH, pod.account.total.limits.get(MID_CPU) or math.inf)
        for pod in pods
    )
    return int(sum(needs)) + _HEADROOM_MILLI if pods else 0


def starved(snapshot: Snapshot, earlier: frozenset[str]) -> frozenset[str]:
    """The cgroups of those that have ever waited long, and for longer than they ran."""
    waits = snapshot.usage.bystander_waits
    now = {cgroup for cgroup, wait in waits.items() if wait.waited_us > max(wait.ran_us, _STARVED_US)}
    if not (ever := now | earlier):
        return frozenset()
    return frozenset(pod.cgroup for pod in bystanders(snapshot) if pod.cgroup and pod.cgroup in ever)


def starved_before(snapshot: Snapshot) -> frozenset[str]:
    """A pod that the last agent gave a weight need not starve again to keep it. A mid pod has one in any case."""
    plain = (pod.cgroup for pod in bystanders(snapshot) if MID_CPU not in pod.account.total.requests)
    return frozenset(cgroup for cgroup in plain if cgroup and (cgroup, CPU_WEIGHT) in snapshot.inherited)


def weights(snapshot: Snapshot, cgroups: frozenset[str]) -> Iterator[Wish]:
    """The kubelet gives them the least weight there is, and batch-cpu or mid-cpu gives their neighbours far more."""
    if not cgroups:
        return
    neighbours = [pod for pod in snapshot.pods if pod.tier == snapshot.tiers.best_effort]
    millicores = sum(pod.account.total.requests.get(name, 0) for pod in neighbours for name in (BATCH_CPU, MID_CPU))
    mid = {pod.cgroup for pod in neighbours if pod.account.total.requests.get(MID_CPU)}
    for cgroup in sorted(cgroups):
        times, whose = (_MID_WEIGHT, f"{_MID_WEIGHT} times as much") if cgroup in mid else (1, "as much")
        reason = f"it is no batch pod and was starved, so it weighs {whose} as the tier's requests: {millicores}m"
        yield Wish(cgroup, CPU_WEIGHT, shares_of(millicores * times), reason, How.AT_LEAST)
