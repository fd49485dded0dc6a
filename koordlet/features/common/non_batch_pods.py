"""The besteffort tier's pods that are not batch pods, such as kube-proxy or a mid pod. They must not starve."""

import math
from collections.abc import Iterator

from cgroups.knobs import CPU_QUOTA_US, MIN_QUOTA_US
from koordlet.api.names import BATCH_CPU, MID_CPU
from koordlet.model.outcome import MergeOp, Target
from koordlet.model.snapshot import ContainerView, PodView, Snapshot

# Their use is measured under the cap, so it can only show its need by growing.
_GROWTH = 1.5
_HEADROOM_MILLI = 100
_UNSTATED_MILLI = 1000  # stands for the request of a container that names no batch-cpu
_STARVED_US = 100_000  # of waiting, in one round of samples


def non_batch_pods(snapshot: Snapshot) -> list[PodView]:
    tier = snapshot.tiers.best_effort
    return [pod for pod in snapshot.pods if pod.tier == tier and not pod.account.batch]


def room_milli(snapshot: Snapshot) -> int:
    """Return their use plus headroom, within a mid pod's limit: the excess would only go to the batch pods."""
    pods = non_batch_pods(snapshot)
    needs = (
        min((snapshot.last_cpu_milli(pod) or 0) * _GROWTH, pod.account.total.limits.get(MID_CPU) or math.inf)
        for pod in pods
    )
    return int(sum(needs)) + _HEADROOM_MILLI if pods else 0


def starved(snapshot: Snapshot, earlier: frozenset[str]) -> frozenset[str]:
    """Return the cgroups of those that have ever waited long, and for longer than they ran."""
    waits = snapshot.usage.non_batch_pod_waits
    now = {cgroup for cgroup, wait in waits.items() if wait.waited_us > max(wait.ran_us, _STARVED_US)}
    if not (ever := now | earlier):
        return frozenset()
    return frozenset(pod.cgroup for pod in non_batch_pods(snapshot) if pod.cgroup and pod.cgroup in ever)


def make_room(snapshot: Snapshot, batch_milli: float) -> Iterator[Target]:
    """Cap the tier's batch containers, each by its request, so that the rest is left to the other pods.

    Under the tier's bound alone they have one share among many. A weight would come back as a native request.
    """
    containers = _batch_containers(snapshot)
    requests = [each.resources.requests.get(BATCH_CPU) or _UNSTATED_MILLI for each in containers]
    spare_us, total = int(max(batch_milli * 100 - MIN_QUOTA_US * len(containers), 0)), sum(requests)
    reason = f"the tier's batch pods share {batch_milli:.0f}m, which leaves room for its other pods"
    for container, millicores in zip(containers, requests, strict=True):
        quota_us = MIN_QUOTA_US + spare_us * millicores // total
        yield from (Target(cgroup, CPU_QUOTA_US, quota_us, reason, MergeOp.CAP) for cgroup in container.cgroups)


def min_batch_milli(snapshot: Snapshot) -> int:
    """Return the sum of the kernel's minimum quotas, below which `make_room` cannot hold batch containers."""
    return len(_batch_containers(snapshot)) * MIN_QUOTA_US // 100


def _batch_containers(snapshot: Snapshot) -> list[ContainerView]:
    tier = snapshot.tiers.best_effort
    return [each for pod in snapshot.pods if pod.tier == tier and pod.account.batch for each in pod.host_containers]
