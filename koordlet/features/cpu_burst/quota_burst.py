"""The half of CPUBurst that raises a throttled container's quota step by step, while the node has room."""

import zlib
from collections.abc import Iterable, Mapping
from enum import StrEnum
from fractions import Fraction

from msgspec import Struct

from cgroups.knobs import CPU_QUOTA_US, MIN_QUOTA_US
from koordlet.api.classes import Qos
from koordlet.api.names import CPU
from koordlet.api.nodeslo import CpuBurst
from koordlet.features.cpuset.cpu_pools import pods_capacity_milli
from koordlet.features.normalization import normalized_us
from koordlet.model.outcome import MergeOp, Target
from koordlet.model.snapshot import ContainerView, Snapshot
from koordlet.model.usage import Usage

_UP, _DOWN = 1.2, 0.8


class NodeState(StrEnum):
    IDLE = "idle"
    COOLING = "cooling"
    OVERLOAD = "overloaded"
    UNKNOWN = "not sampled"


class Candidate(Struct, frozen=True):
    container: ContainerView
    limit_milli: int
    config: CpuBurst
    ratio: float  # of normalization
    # Only under a pod-level limit, which can throttle containers that are all within their own.
    pod_cgroup: str | None
    pod_limit_milli: int


class Bucket(Struct, frozen=True, gc=False):
    """The limiter. A token is one percent of the container's limit, for one second."""

    capacity: int
    tokens: float
    at_s: float


class Scaling(Struct, frozen=True):
    base_us: int
    quota_us: int
    bucket: Bucket | None = None
    targets: tuple[Target, ...] = ()


def node_state(snapshot: Snapshot) -> tuple[NodeState, str]:
    """Return how busy the CPUs that burstable pods share are, and a reason with the numbers."""
    since_s = snapshot.usage.sampled_s - min(5 * snapshot.intervals.reconcile_s, 10)
    used_milli = snapshot.usage.node.cpu_milli.mean(since_s)
    if used_milli is None:
        return NodeState.UNKNOWN, "the node is not sampled"
    pool_milli, rest_milli = pods_capacity_milli(snapshot)
    used_milli -= min(snapshot.usage.system.cpu_milli.mean(since_s) or 0, rest_milli)  # it may run where pods cannot
    for pod in snapshot.pods:
        pinned = pod.account.labelled_qos in (Qos.LSE, Qos.LSR) and not pod.account.batch
        if pinned:
            pool_milli -= pod.account.total.requests.get(CPU, 0)
        if (pinned or pod.account.batch) and (history := snapshot.usage.pods.get(pod.cgroup or "")):
            used_milli -= history.cpu_milli.mean(since_s) or 0
    percent = 100 * max(used_milli, 0) / pool_milli if pool_milli > 0 else 100
    threshold = snapshot.settings.spec.cpu_burst.share_pool_threshold_percent
    state = NodeState.COOLING if percent >= 0.9 * threshold else NodeState.IDLE
    if percent >= threshold:
        state = NodeState.OVERLOAD
    return state, f"the shared pool is {state} at {percent:.0f}% of {pool_milli}m (threshold {threshold}%)"


def refill(bucket: Bucket | None, config: CpuBurst, used_percent: int, now_s: float, container_id: str) -> Bucket:
    capacity = config.cfs_quota_burst_period_seconds * max(config.cfs_quota_burst_percent - 100, 0)
    if bucket is None:  # a change of capacity keeps the tokens, or a pod could refill them by editing its annotation
        # Up to half full, by the container's id, so that replicas do not all run dry at once.
        return Bucket(capacity, capacity * (zlib.crc32(container_id.encode()) / 2**33), now_s)
    gained = 0 if 60 <= used_percent < 100 else (100 - used_percent) * (now_s - bucket.at_s)
    return Bucket(capacity, min(max(bucket.tokens + gained, -capacity), capacity), now_s)


def _used_percent(candidate: Candidate, usage: Usage) -> int:
    """Return the container's use of its limit or, if that is more, the pod's use of a pod-level limit."""
    limits = {candidate.container.cgroups[0]: candidate.limit_milli / candidate.ratio}
    if candidate.pod_cgroup:
        limits[candidate.pod_cgroup] = candidate.pod_limit_milli / candidate.ratio
    return max(int(usage.container_cpu_milli.get(cgroup, base) * 100 / base) for cgroup, base in limits.items())


def rescale(
    snapshot: Snapshot, candidates: Iterable[Candidate], earlier: Mapping[str, Scaling], *, step: bool
) -> dict[str, Scaling]:
    """Return the scalings that are raised or have a limiter. Without `step`, quotas only keep within bounds."""
    state, load = node_state(snapshot) if step else (NodeState.UNKNOWN, "")
    usage, scalings = snapshot.usage, {}
    for candidate in candidates:
        container, config = candidate.container, candidate.config
        cgroup, limit_milli = container.cgroups[0], candidate.limit_milli
        base_us = max(normalized_us(limit_milli, candidate.ratio), MIN_QUOTA_US)
        was = earlier.get(cgroup)
        if was is None or was.base_us != base_us:
            inherited_us = snapshot.inherited.get((cgroup, CPU_QUOTA_US), base_us)
            was = Scaling(base_us, base_us if was else inherited_us)

        factor, cause, bucket = 1.0, "held", was.bucket
        if step:
            if config.cfs_quota_burst_period_seconds < 0:
                bucket = None
            else:
                bucket = refill(bucket, config, _used_percent(candidate, usage), usage.sampled_s, container.id)
            if bucket and bucket.tokens <= 0:
                factor, cause = _DOWN, f"its {config.cfs_quota_burst_period_seconds} s allowance is spent"
            elif state is NodeState.OVERLOAD:
                factor, cause = _DOWN, load
            elif state is NodeState.IDLE and (cgroup in usage.throttled or candidate.pod_cgroup in usage.throttled):
                factor, cause = _UP, f"throttled, and {load}"

        ceiling_us = max(base_us * config.cfs_quota_burst_percent // 100, base_us)
        quota_us = min(max(int(was.quota_us * factor), base_us), ceiling_us)
        targets = was.targets
        if quota_us == base_us:
            targets = ()
        elif quota_us != was.quota_us or len(targets) != len(container.cgroups):
            reason = f"{cause}: {quota_us // 100}m, between its limit {base_us // 100}m and {ceiling_us // 100}m"
            # No status shows a pod-level resize that the kubelet is yet to see, and may never grant.
            most = Fraction(ceiling_us, limit_milli * 100) if candidate.pod_cgroup else None
            targets = tuple(
                Target(each, CPU_QUOTA_US, quota_us, reason, MergeOp.AT_LEAST, max_of_quota=most)
                for each in container.cgroups
            )
        if quota_us != base_us or config.cfs_quota_burst_period_seconds >= 0:
            scalings[cgroup] = Scaling(base_us, quota_us, bucket, targets)
    return scalings
