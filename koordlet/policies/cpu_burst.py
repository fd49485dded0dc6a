"""CPUBurst: lets a service run above its CPU limit for a moment (the kernel's burst), or while the node is idle."""

from collections.abc import Iterator, Mapping

from msgspec import Struct

from cgroups.knobs import CPU_BURST_US
from koordlet.api.accounting import cgroup_limit
from koordlet.api.classes import Qos
from koordlet.api.names import CPU
from koordlet.api.nodeslo import CpuBurst
from koordlet.api.pod_settings import cpu_burst
from koordlet.model.snapshot import PodView, Snapshot
from koordlet.model.usage import Sample
from koordlet.model.wishes import Outcome, Wish
from koordlet.policies import normalization, quota_burst
from koordlet.policies.quota_burst import Candidate, Scaling

_STATIC = ("cpuBurstOnly", "auto")
_SCALING = ("cfsQuotaBurstOnly", "auto")


class State(Struct, frozen=True):
    revision: int = -1
    bursts: tuple[Wish, ...] = ()  # these two follow from the objects alone, so they last as long as the revision
    candidates: tuple[Candidate, ...] = ()
    scalings: Mapping[str, Scaling] = {}
    stepped_s: float | None = None


def needs(snapshot: Snapshot) -> Sample:
    scaling = [config for _, config in _burstable(snapshot) if config.policy in _SCALING]
    if not scaling:
        return Sample.NODE
    limited = any(config.cfs_quota_burst_period_seconds >= 0 for config in scaling)
    return Sample.NODE | Sample.POD_CPU | Sample.THROTTLING | (Sample.CONTAINER_CPU if limited else Sample.NOTHING)


def decide(snapshot: Snapshot, earlier: State | None) -> Outcome:
    state = earlier or State()
    bursts, candidates = state.bursts, state.candidates
    if state.revision != snapshot.revision:
        pods = list(_burstable(snapshot))
        bursts = tuple(
            wish for pod, config in pods if config.policy in _STATIC for wish in _bursts(pod, config, snapshot)
        )
        candidates = tuple(
            Candidate(container, config, normalization.ratio_of(snapshot, pod))
            for pod, config in pods
            # On v1 a raised container makes the kernel refuse the pod's new quota, so step aside for a resize.
            if config.policy in _SCALING and not pod.resizing
            for container in pod.containers
            if container.lasting and container.resources.limits.get(CPU)
        )

    # A run that a changed object brought forward is no step: steps come one to an interval, on fresh samples.
    sampled_s, interval_s = snapshot.usage.sampled_s, snapshot.intervals.reconcile_s
    ready = snapshot.usage.tried(Sample.THROTTLING)
    step = ready and (
        state.stepped_s is None or sampled_s - state.stepped_s >= interval_s - snapshot.intervals.collect_s / 2
    )
    scalings = quota_burst.rescale(snapshot, candidates, state.scalings, step=step)
    raises = tuple(wish for scaling in scalings.values() for wish in scaling.wishes)
    return Outcome(
        bursts + raises,
        state=State(snapshot.revision, bursts, candidates, scalings, sampled_s if step else state.stepped_s),
        waiting=bool(candidates) and not ready,
    )


def _burstable(snapshot: Snapshot) -> Iterator[tuple[PodView, CpuBurst]]:
    for pod in snapshot.pods:
        if not pod.account.batch and pod.account.labelled_qos not in (Qos.LSE, Qos.LSR):
            yield pod, cpu_burst(snapshot.settings, pod.annotations)


def _bursts(pod: PodView, config: CpuBurst, snapshot: Snapshot) -> Iterator[Wish]:
    """Clamped to the spec, which a resize changes first. The enforcer clamps them to the quotas in the files."""
    percent = config.cpu_burst_percent if snapshot.kernel.anolis else min(config.cpu_burst_percent, 100)
    clamped = ", clamped to the quota" if percent < config.cpu_burst_percent else ""
    total_us = 0
    for container in pod.containers:
        if container.lasting and (limit_milli := container.resources.limits.get(CPU)):
            total_us += limit_milli * percent
            reason = f"cpuBurstPercent {config.cpu_burst_percent} of limit {limit_milli}m{clamped}"
            yield from (Wish(cgroup, CPU_BURST_US, limit_milli * percent, reason) for cgroup in container.cgroups)
    pod_limit_milli = cgroup_limit(pod.pod, CPU, lambda container: container.resources)
    if pod.cgroup and pod_limit_milli and total_us:
        burst_us = total_us if snapshot.kernel.anolis else min(total_us, pod_limit_milli * 100)
        yield Wish(pod.cgroup, CPU_BURST_US, burst_us, "the sum of its containers' bursts")
