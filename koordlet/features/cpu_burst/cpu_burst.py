"""CPUBurst: lets a service run above its CPU limit for a moment (the kernel's burst), or while the node is idle."""

from collections.abc import Iterator, Mapping
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from cgroups.knobs import CPU_BURST_US
from koordlet.api.accounting import cgroup_limit
from koordlet.api.classes import Qos
from koordlet.api.names import CPU
from koordlet.api.nodeslo import CpuBurst
from koordlet.api.pod_settings import cpu_burst
from koordlet.features import normalization
from koordlet.features.common.per_pod import PerPod, for_each_pod
from koordlet.features.cpu_burst import quota_burst
from koordlet.features.cpu_burst.quota_burst import Candidate, Scaling
from koordlet.model.outcome import Outcome, Target
from koordlet.model.snapshot import PodView, Snapshot
from koordlet.model.usage import Sample

_STATIC = ("cpuBurstOnly", "auto")
_SCALING = ("cfsQuotaBurstOnly", "auto")


_Found = tuple[tuple[Target, ...], tuple[Candidate, ...]]


class State(Struct, frozen=True):
    revision: int = -1
    found: PerPod[_Found] | None = None
    bursts: tuple[Target, ...] = ()  # these two follow from the objects alone, so they last as long as the revision
    candidates: Mapping[str, Candidate] = {}  # by cgroup
    scalings: Mapping[str, Scaling] = {}
    stepped_s: float | None = None


def needs(snapshot: Snapshot) -> Sample:
    configs = (cpu_burst(snapshot.settings, pod.annotations) for pod in snapshot.pods if _burstable(pod))
    scaling = [config for config in configs if config.policy in _SCALING]
    if not scaling:
        return Sample.NODE
    limited = any(config.cfs_quota_burst_period_seconds >= 0 for config in scaling)
    return Sample.NODE | Sample.POD_CPU | Sample.THROTTLING | (Sample.CONTAINER_CPU if limited else Sample.NOTHING)


def decide(snapshot: Snapshot, earlier: State | None) -> Outcome:
    state = earlier or State()
    if changed := state.revision != snapshot.revision:
        found = for_each_pod(snapshot, state.found, partial(_for_pod, snapshot))
        bursts = tuple(target for own, _ in found for target in own)
        candidates = {each.container.cgroups[0]: each for _, own in found for each in own}
        state = replace(state, revision=snapshot.revision, found=found, bursts=bursts, candidates=candidates)

    # A run that a changed object brought forward is no step: steps come one to an interval, on fresh samples.
    sampled_s, interval_s = snapshot.usage.sampled_s, snapshot.intervals.reconcile_s
    ready = snapshot.usage.tried(Sample.THROTTLING)
    step = ready and (
        state.stepped_s is None or sampled_s - state.stepped_s >= interval_s - snapshot.intervals.collect_s / 2
    )
    # One that is at its limit and has no limiter stays there until it is throttled.
    moving = state.candidates.keys() if changed else {*state.scalings, *snapshot.usage.throttled}
    due = [state.candidates[cgroup] for cgroup in moving if cgroup in state.candidates]
    scalings = quota_burst.rescale(snapshot, due, state.scalings, step=step and bool(due))
    raises = tuple(target for cgroup in sorted(scalings) for target in scalings[cgroup].targets)
    return Outcome(
        state.bursts + raises if raises else state.bursts,
        state=replace(state, scalings=scalings, stepped_s=sampled_s if step else state.stepped_s),
        waiting=bool(state.candidates) and not ready,
    )


def _burstable(pod: PodView) -> bool:
    return not pod.account.batch and pod.account.labelled_qos not in (Qos.LSE, Qos.LSR)


def _for_pod(snapshot: Snapshot, pod: PodView) -> _Found:
    if not _burstable(pod):
        return (), ()
    config = cpu_burst(snapshot.settings, pod.annotations)
    # On v1 a raised container makes the kernel refuse the pod's new quota, so step aside for a resize.
    scaled = pod.containers if config.policy in _SCALING and not pod.resizing else ()
    candidates = tuple(
        Candidate(container, config, normalization.ratio_of(snapshot, pod))
        for container in scaled
        if container.lasting and container.resources.limits.get(CPU)
    )
    return tuple(_bursts(pod, config, snapshot)) if config.policy in _STATIC else (), candidates


def _bursts(pod: PodView, config: CpuBurst, snapshot: Snapshot) -> Iterator[Target]:
    """Clamped to the spec, which a resize changes first. The enforcer clamps them to the quotas in the files."""
    percent = config.cpu_burst_percent if snapshot.kernel.anolis else min(config.cpu_burst_percent, 100)
    clamped = ", clamped to the quota" if percent < config.cpu_burst_percent else ""
    total_us = 0
    for container in pod.containers:
        if container.lasting and (limit_milli := container.resources.limits.get(CPU)):
            total_us += limit_milli * percent
            reason = f"cpuBurstPercent {config.cpu_burst_percent} of limit {limit_milli}m{clamped}"
            yield from (Target(cgroup, CPU_BURST_US, limit_milli * percent, reason) for cgroup in container.cgroups)
    pod_limit_milli = cgroup_limit(pod.pod, CPU, lambda container: container.resources)
    if pod.cgroup and pod_limit_milli and total_us:
        burst_us = total_us if snapshot.kernel.anolis else min(total_us, pod_limit_milli * 100)
        yield Target(pod.cgroup, CPU_BURST_US, burst_us, "the sum of its containers' bursts")
