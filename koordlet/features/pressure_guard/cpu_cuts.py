"""Turns a round of samples into the controller's signals, and its cut into quotas."""

import math
from collections.abc import Iterator, Mapping

from msgspec import Struct

from cgroups.knobs import CPU_QUOTA_US, MIN_QUOTA_US
from koordlet.api.names import BATCH_CPU, CPU
from koordlet.features.cpuset.cpu_pools import pods_capacity_milli
from koordlet.features.pressure_guard import latency_targets
from koordlet.features.pressure_guard.cpu_controller import Bounds, CpuController, Signal, adjust
from koordlet.features.pressure_guard.latency_targets import Watch
from koordlet.model.outcome import MergeOp, Target
from koordlet.model.snapshot import PodView, Snapshot
from koordlet.model.usage import Wait

WAITING, LATENCY = "waiting", "latency"
_MIN_FLOOR_MILLI = 20
_BUSY_MILLI = 5  # half of the least quota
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

    allowed_milli, reason, caps = controller.allowed_milli(bounds), last.reason, last.caps
    if allowed_milli is None:
        reason, caps = "", ()
    elif (allowed_milli, snapshot.revision) != (last.allowed_milli, last.revision):
        reason = f"{_cause(snapshot, controller, watches, ratios)}: batch work may use {allowed_milli:.0f}m"
        caps = tuple(_caps(snapshot, batch, allowed_milli, reason))
    seen = usage.sampled_s, snapshot.revision
    return Cuts(controller, watches, ratios, capacity_milli, allowed_milli, reason, caps, *seen)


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


def _caps(snapshot: Snapshot, batch: list[PodView], allowed_milli: float, reason: str) -> Iterator[Target]:
    """Share the cut among the busy pods, by their requests. The others get what they would if they were busy.

    A quota on the tier would throttle kube-proxy too. Under one on a pod, v1 starts no container with a higher limit.
    """

    def request(pod: PodView) -> int:
        return pod.account.total.requests.get(BATCH_CPU) or pod.account.total.requests.get(CPU) or _UNSTATED_MILLI

    def is_busy(pod: PodView) -> bool:
        used_milli = snapshot.last_cpu_milli(pod)
        return used_milli is None or used_milli >= _BUSY_MILLI

    busy_milli = sum(map(request, filter(is_busy, batch)))
    for pod in batch:
        share = request(pod) / (busy_milli + (0 if is_busy(pod) else request(pod)))
        quota_us = max(int(allowed_milli * share * 100), MIN_QUOTA_US)
        for container in pod.host_containers:
            # An ephemeral container has no limit of its own, and v1 refuses one above the pod's.
            if snapshot.kernel.v2 or pod.guest or container.name in pod.account.containers:
                for cgroup in container.cgroups:
                    yield Target(cgroup, CPU_QUOTA_US, quota_us, reason, MergeOp.CAP, ends_with_agent=True)
