"""BatchResource: batch-cpu and batch-memory become cgroup limits, which the kubelet does not set for them."""

import math
from collections.abc import Callable, Iterator
from fractions import Fraction

from cgroups.knobs import CPU_QUOTA_US, CPU_WEIGHT, MEMORY_MAX, Knob, shares_of
from koordlet.api.accounting import aggregate
from koordlet.api.names import BATCH_CPU, BATCH_MEMORY, CPU, MEMORY
from koordlet.api.notices import Notice
from koordlet.api.objects import Amounts
from koordlet.api.quantity import show_bytes
from koordlet.model.snapshot import PodView, Snapshot
from koordlet.model.wishes import How, Outcome, Wish

# Under 10m no quota is honoured exactly, and up to here a figure reads like a count of cores.
_PROBABLY_CORES = 16


def decide(snapshot: Snapshot, _state: None) -> Outcome:
    wishes: list[Wish] = []
    notices: list[Notice] = []
    for pod in snapshot.pods:
        if pod.account.total.requests.keys() & {BATCH_CPU, BATCH_MEMORY}:
            notices += _warnings(pod, snapshot)
            if pod.cgroup:
                wishes += _weights(pod, pod.cgroup, snapshot)
                wishes += _quotas(pod, pod.cgroup, snapshot)
                wishes += _memory_limits(pod, pod.cgroup)
    return Outcome(tuple(wishes), notices=tuple(notices))


def _wish(cgroup: str, knob: Knob, value: int, reason: str) -> Wish:
    # Nothing stands between a pod's author and this policy, so a limit can only tighten the kubelet's.
    return Wish(cgroup, knob, value, reason, How.SET if knob is CPU_WEIGHT else How.AT_MOST, binds_paused_pod=True)


def _weights(pod: PodView, pod_cgroup: str, snapshot: Snapshot) -> Iterator[Wish]:
    requests = [(cgroup, c.resources.requests) for c in pod.containers for cgroup in c.cgroups]
    # Anywhere else, a pod's weight is set against the services', and the scheduler has not charged it for that.
    if pod.tier == snapshot.tiers.best_effort:
        requests.append((pod_cgroup, pod.account.total.requests))
    for cgroup, amounts in requests:
        if millicores := amounts.get(BATCH_CPU):
            yield _wish(cgroup, CPU_WEIGHT, shares_of(millicores), f"batch-cpu request {millicores}m")


def _quotas(pod: PodView, pod_cgroup: str, snapshot: Snapshot) -> Iterator[Wish]:
    ratio = Fraction(str(snapshot.settings.normalization_ratio))
    scaled = f", divided by the node's normalization ratio {float(ratio):g}" if ratio > 1 else ""
    for container in pod.containers:
        if millicores := container.resources.limits.get(BATCH_CPU):
            quota_us = math.ceil(millicores * 100 / ratio)
            for cgroup in container.cgroups:
                yield _wish(cgroup, CPU_QUOTA_US, quota_us, f"batch-cpu limit {millicores}m{scaled}")

    total = _pod_limit(pod, BATCH_CPU, CPU, lambda millicores: millicores / ratio)
    if total is not None:
        if not snapshot.kernel.v2:
            # v1 refuses a child above its parent, and the runtime starts a container at its native limit.
            total = max(total, *(Fraction(each.limits.get(CPU, 0)) for each in pod.account.containers.values()))
        reason = f"its containers' CPU limits come to {math.ceil(total)}m{scaled and ' after normalization'}"
        yield _wish(pod_cgroup, CPU_QUOTA_US, math.ceil(total * 100), reason)


def _memory_limits(pod: PodView, pod_cgroup: str) -> Iterator[Wish]:
    for container in pod.containers:
        if limit := container.resources.limits.get(BATCH_MEMORY):
            for cgroup in container.cgroups:
                yield _wish(cgroup, MEMORY_MAX, limit, f"batch-memory limit {show_bytes(limit)}")
    total = _pod_limit(pod, BATCH_MEMORY, MEMORY, Fraction)
    if total is not None:
        yield _wish(
            pod_cgroup, MEMORY_MAX, int(total), f"its containers' memory limits come to {show_bytes(int(total))}"
        )


def _pod_limit(pod: PodView, batch: str, native: str, scale: Callable[[int], Fraction]) -> Fraction | None:
    """Kubernetes' sum, of each container's tighter limit. None if one has neither, or none has a batch one."""

    def tighter(amounts: Amounts) -> Fraction:
        return min(filter(None, (scale(amounts.get(batch, 0)), Fraction(amounts.get(native, 0)))), default=Fraction())

    limits = {name: tighter(resources.limits) for name, resources in pod.account.containers.items()}
    if not pod.account.total.limits.get(batch) or not all(limits.values()):
        return None
    return aggregate(pod.pod, lambda container: limits[container.name], Fraction()) + tighter(pod.pod.spec.overhead)


def _warnings(pod: PodView, snapshot: Snapshot) -> Iterator[Notice]:
    if pod.tier not in (None, snapshot.tiers.best_effort):
        yield Notice(
            "BatchPodOutsideBestEffort",
            "it names batch resources, but its native cpu or memory puts it outside the besteffort tier: "
            "it is limited, but competes with services by the kubelet's weight",
            pod.subject,
        )
    for name, resources in pod.account.containers.items():
        most = max(resources.requests.get(BATCH_CPU, 0), resources.limits.get(BATCH_CPU, 0))
        if 0 < most <= _PROBABLY_CORES:
            message = f"container {name}: batch-cpu counts millicores, so {most} is {most / 1000:g} of a core"
            yield Notice("BatchCpuTooSmall", f"{message}; for {most} cores write {most * 1000}", pod.subject)
