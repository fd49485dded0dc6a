"""Turns a round of samples into the controller's signals, and its cut into quotas."""

import math
from collections.abc import Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from cgroups.knobs import CPU_QUOTA_US, MIN_QUOTA_US
from koordlet.api.names import BATCH_CPU, CPU
from koordlet.api.objects import Resources
from koordlet.features.cpuset.cpu_pools import pods_capacity_milli
from koordlet.features.pressure_guard import latency_targets
from koordlet.features.pressure_guard.cpu_controller import Bounds, CpuController, Signal, adjust
from koordlet.features.pressure_guard.latency_targets import Watch
from koordlet.model.outcome import MergeOp, Target
from koordlet.model.snapshot import PodView, Snapshot
from koordlet.model.usage import Wait

WAITING, LATENCY = "waiting", "latency"
_MIN_FLOOR_MILLI = 20
_UNSTATED_MILLI = 1000  # stands for the request of a pod that names no CPU
# A service with requests of microseconds waits about as long as it runs, even alone. So waiting is held against at
# least this share of the time, and must be long in absolute terms too.
_MIN_RUNNING_SHARE = 0.5


class Cuts(Struct, frozen=True):
    controller: CpuController = CpuController()
    watches: Mapping[str, Watch] = {}
    wait_ratios: Mapping[str, float] = {}  # by cgroup
    capacity_milli: int = 0
    allowed_milli: float | None = None  # None for all that is idle
    reason: str = ""
    busy: frozenset[str] = frozenset()  # the cgroups of batch pods
    shares_milli: Mapping[str, float] = {}
    caps: tuple[Target, ...] = ()
    sampled_s: float = -math.inf
    revision: int = -1


def follow(snapshot: Snapshot, last: Cuts) -> Cuts:
    usage, config = snapshot.usage, snapshot.settings.own.pressure_guard
    batch = [pod for pod in snapshot.pods if pod.account.batch and pod.cgroup and not pod.cgroup_mismatch]
    capacity_milli = pods_capacity_milli(snapshot)[0]
    bounds = Bounds(max(capacity_milli * config.cpu_floor_percent / 100, _MIN_FLOOR_MILLI), capacity_milli)
    controller, watches, ratios = last.controller, last.watches, last.wait_ratios
    if usage.sampled_s > last.sampled_s:
        watches = latency_targets.follow(snapshot, watches, controller.changed_s)
        ratios = {cgroup: _wait_ratio(wait) for cgroup, wait in usage.service_waits.items()}
        tolerance = config.cpu_wait_percent / 100
        signals = {(cgroup, LATENCY): watch.signal for cgroup, watch in watches.items()}
        # A service that names a target is judged by that alone, while it can be measured.
        by_waiting = (cgroup for cgroup in ratios if cgroup not in watches or watches[cgroup].problem)
        signals |= {(cgroup, WAITING): Signal(1 + ratios[cgroup], 1 + tolerance, tolerance) for cgroup in by_waiting}
        used_milli = sum(snapshot.last_cpu_milli(pod) or 0 for pod in batch)
        controller = adjust(controller, signals, used_milli, bounds, usage.sampled_s)
    if not batch or snapshot.settings.paused:  # on a paused Node a trial would be judged, but not written
        controller = CpuController(rest_until_s=controller.rest_until_s, excused=controller.excused)

    allowed_milli = controller.allowed_milli(bounds)
    seen = {"sampled_s": usage.sampled_s, "revision": snapshot.revision}
    cuts = replace(last, controller=controller, watches=watches, wait_ratios=ratios, **seen)
    cuts = replace(cuts, capacity_milli=capacity_milli, allowed_milli=allowed_milli)
    if allowed_milli is None:
        return replace(cuts, reason="", busy=frozenset(), shares_milli={}, caps=())
    busy = _busy(snapshot, batch, allowed_milli, last) if usage.sampled_s > last.sampled_s else last.busy
    if (allowed_milli, snapshot.revision, busy) == (last.allowed_milli, last.revision, last.busy):
        return cuts
    reason = f"{_cause(snapshot, controller, watches, ratios)}: batch work may use {allowed_milli:.0f}m"
    shares = _shares(snapshot, batch, busy, allowed_milli)
    caps = tuple(cap for pod in batch for cap in _caps(snapshot, pod, shares[pod.cgroup or ""], reason))
    return replace(cuts, reason=reason, busy=busy, shares_milli=shares, caps=caps)


def _wait_ratio(wait: Wait) -> float:
    return wait.waited_us / max(wait.ran_us, wait.elapsed_us * _MIN_RUNNING_SHARE, 1)


def _cause(
    snapshot: Snapshot, controller: CpuController, watches: Mapping[str, Watch], ratios: Mapping[str, float]
) -> str:
    trial = controller.trial
    cgroup, kind = min(trial.cut if trial else controller.goals)
    name = next((pod.pod.key for pod in snapshot.pods if pod.cgroup == cgroup), "a service")
    if kind == LATENCY:
        fares = f"whose {watches[cgroup].summary}"
    else:
        fares = f"whose work takes {ratios[cgroup]:.0%} longer by waiting for a CPU"
    return f"a trial of whether a cut helps {name}, {fares}" if trial else f"a cut helps {name}, {fares}"


def _busy(snapshot: Snapshot, batch: list[PodView], allowed_milli: float, last: Cuts) -> frozenset[str]:
    """Return the pods that use half of their share at least. What the others leave goes to these."""
    total_milli = sum(_request_milli(pod.account.total) or _UNSTATED_MILLI for pod in batch)

    def is_busy(pod: PodView) -> bool:
        share_milli = allowed_milli * (_request_milli(pod.account.total) or _UNSTATED_MILLI) / total_milli
        could_use_milli = min(share_milli, last.shares_milli.get(pod.cgroup or "", math.inf))
        used_milli = snapshot.last_cpu_milli(pod)
        return used_milli is None or used_milli >= could_use_milli / 2

    return frozenset(pod.cgroup or "" for pod in batch if is_busy(pod))


def _shares(snapshot: Snapshot, batch: list[PodView], busy: frozenset[str], allowed_milli: float) -> dict[str, float]:
    """Share the cut among the busy pods, by their requests. The others get what they would if they were busy."""
    requests = {pod.cgroup or "": _request_milli(pod.account.total) or _UNSTATED_MILLI for pod in batch}
    busy_milli = sum(own for cgroup, own in requests.items() if cgroup in busy)
    left_milli = allowed_milli - sum(snapshot.last_cpu_milli(pod) or 0 for pod in batch if pod.cgroup not in busy)
    return {
        cgroup: left_milli * own / busy_milli if cgroup in busy else allowed_milli * own / (busy_milli + own)
        for cgroup, own in requests.items()
    }


def _caps(snapshot: Snapshot, pod: PodView, share_milli: float, reason: str) -> Iterator[Target]:
    """Divide a pod's share among its containers, by their requests.

    A quota on the tier would throttle kube-proxy too. Under one on a pod, v1 starts no container with a higher limit.
    """
    stated = {name: _request_milli(resources) for name, resources in pod.account.containers.items()}
    least_milli = min(filter(None, stated.values()), default=1)
    # An ephemeral container has no limit of its own, and v1 refuses one above the pod's.
    capped = [each for each in pod.host_containers if snapshot.kernel.v2 or pod.guest or each.name in stated]
    weights = {each.name: stated.get(each.name) or least_milli for each in capped}
    total = sum(weights.values())
    for container in capped:
        quota_us = max(int(share_milli * 100 * weights[container.name] / total), MIN_QUOTA_US)
        yield from (Target(cgroup, CPU_QUOTA_US, quota_us, reason, MergeOp.CAP) for cgroup in container.cgroups)


def _request_milli(resources: Resources) -> int:
    return resources.requests.get(BATCH_CPU) or resources.requests.get(CPU, 0)
