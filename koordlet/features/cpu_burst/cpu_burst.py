"""CPUBurst: lets a service run above its CPU limit for a moment (the kernel's burst), or while the node is idle."""

from collections.abc import Iterator, Mapping
from fractions import Fraction
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from cgroups.knobs import CPU_BURST_US
from koordlet.api.accounting import cgroup_limit
from koordlet.api.classes import Qos
from koordlet.api.documents import Document
from koordlet.api.errors import Field
from koordlet.api.names import CPU, CPU_BURST
from koordlet.api.nodeslo import CpuBurst
from koordlet.api.notices import Notice, annotation_field
from koordlet.api.pod_settings import cpu_burst
from koordlet.features import normalization
from koordlet.features.common import origins, requirements
from koordlet.features.common.per_pod import PerPod, for_each_pod
from koordlet.features.cpu_burst import quota_burst
from koordlet.features.cpu_burst.quota_burst import Candidate, Scaling
from koordlet.model import samples
from koordlet.model.feature import Feature, Gate, Loss, PodInaction, Privilege, Request
from koordlet.model.outcome import Outcome, Target
from koordlet.model.snapshot import PodView, Snapshot

GATE, _BLOCK = "CPUBurst", "cpuBurstStrategy"
_WITHOUT_BURST = "Upgrade the kernel, or use the policy cfsQuotaBurstOnly, which does without it."
_STATIC = ("cpuBurstOnly", "auto")
_SCALING = ("cfsQuotaBurstOnly", "auto")
_POLICIES_BY_KEY = {
    "cpuBurstPercent": _STATIC,
    **dict.fromkeys(("cfsQuotaBurstPercent", "cfsQuotaBurstPeriodSeconds", "sharePoolThresholdPercent"), _SCALING),
}
_Found = tuple[tuple[Target, ...], tuple[Candidate, ...]]


class State(Struct, frozen=True):
    revision: int = -1
    found: PerPod[_Found] | None = None
    bursts: tuple[Target, ...] = ()  # these two follow from the objects alone, so they last as long as the revision
    candidates: Mapping[str, Candidate] = {}  # by cgroup
    scalings: Mapping[str, Scaling] = {}
    stepped_s: float | None = None


def needed_samples(snapshot: Snapshot) -> samples.SampleKeys:
    configs = (cpu_burst(snapshot.settings, pod.annotations) for pod in snapshot.pods if _burstable(pod))
    scaling = [config for config in configs if config.policy in _SCALING]
    if not scaling:
        return {samples.NODE}
    limited = any(config.cfs_quota_burst_period_seconds >= 0 for config in scaling)
    needed = {samples.NODE, samples.POD_CPU, samples.THROTTLING, samples.PROCESSORS}
    return needed | {samples.CONTAINER_CPU} if limited else needed


def decide(snapshot: Snapshot, earlier: State | None) -> Outcome:
    state = earlier or State()
    if changed := state.revision != snapshot.revision:
        found = for_each_pod(snapshot, state.found, partial(_for_pod, snapshot), snapshot.settings)
        bursts = tuple(target for own, _ in found for target in own)
        candidates = {each.container.cgroups[0]: each for _, own in found for each in own}
        state = replace(state, revision=snapshot.revision, found=found, bursts=bursts, candidates=candidates)

    # A run that a changed object brought forward is no step: steps come one to an interval, on fresh samples.
    sampled_s, interval_s = snapshot.usage.sampled_s, snapshot.intervals.reconcile_s
    ready, slack_s = snapshot.usage.tried(samples.THROTTLING), snapshot.intervals.collect_s / 2
    step = ready and (state.stepped_s is None or sampled_s - state.stepped_s >= interval_s - slack_s)
    # One that is at its limit and has no limiter stays there until it is throttled.
    moving = state.candidates.keys() if changed else {*state.scalings, *snapshot.usage.throttled}
    due = [c for cgroup, c in state.candidates.items() if cgroup in moving or c.pod_cgroup in moving] if moving else []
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
    scaled = pod.quota_containers if config.policy in _SCALING and not pod.resizing else ()
    ratio = normalization.ratio_of(snapshot, pod)
    pod_limit_milli = pod.pod.spec.resources.limits.get(CPU, 0)
    candidates = tuple(
        Candidate(container, limit_milli, config, ratio, pod.cgroup if pod_limit_milli else None, pod_limit_milli)
        for container in scaled
        if (limit_milli := pod.limit(container.resources, CPU))
    )
    return tuple(_bursts(pod, config, snapshot)) if config.policy in _STATIC else (), candidates


def _bursts(pod: PodView, config: CpuBurst, snapshot: Snapshot) -> Iterator[Target]:
    """Yield bursts clamped to the spec, which a resize changes first. The enforcer clamps them to live quotas."""
    percent = config.cpu_burst_percent if snapshot.kernel.anolis else min(config.cpu_burst_percent, 100)
    clamped = ", clamped to the quota" if percent < config.cpu_burst_percent else ""
    total_us, share = 0, Fraction(percent, 100)
    for container in pod.quota_containers:
        if limit_milli := pod.limit(container.resources, CPU):
            total_us += limit_milli * percent
            reason = f"cpuBurstPercent {config.cpu_burst_percent} of limit {limit_milli}m{clamped}"
            for cgroup in container.cgroups:
                yield Target(cgroup, CPU_BURST_US, limit_milli * percent, reason, max_of_quota=share)
    pod_limit_milli = cgroup_limit(pod.pod, CPU, lambda container: container.resources)
    if pod.cgroup and pod_limit_milli and total_us and not pod.guest:
        reason = "the sum of its containers' bursts"
        if total_us > pod_limit_milli * percent:
            reason = f"cpuBurstPercent {config.cpu_burst_percent} of the pod's limit {pod_limit_milli}m{clamped}"
        yield Target(pod.cgroup, CPU_BURST_US, min(total_us, pod_limit_milli * percent), reason, max_of_quota=share)


def _requests(snapshot: Snapshot) -> Iterator[Request]:
    if snapshot.settings.spec.cpu_burst.policy != "none":
        yield Request(GATE, _BLOCK, (_BLOCK,))
    for pod in snapshot.pods:
        if pod.annotations.cpu_burst and cpu_burst(snapshot.settings, pod.annotations).policy != "none":
            yield origins.pod_request(GATE, CPU_BURST, pod)


def _loss_without_kernel_burst(snapshot: Snapshot) -> Loss:
    settings = snapshot.settings
    asked = {settings.spec.cpu_burst.policy, *(cpu_burst(settings, pod.annotations).policy for pod in snapshot.pods)}
    asked -= {"none"}
    return Loss.ALL if asked == {"cpuBurstOnly"} else Loss.NOTHING if asked == {"cfsQuotaBurstOnly"} else Loss.PART


def _explain(snapshot: Snapshot, pod: PodView) -> PodInaction:
    config = cpu_burst(snapshot.settings, pod.annotations)
    layers = origins.layers_of(snapshot.settings, _BLOCK) | {origins.ANNOTATION: pod.annotations.cpu_burst}
    # A pod cannot set the pool's threshold.
    values = origins.values_of(snapshot.settings.spec.cpu_burst) | origins.values_of(config)
    shown = ("policy", *(key for key, policies in _POLICIES_BY_KEY.items() if config.policy in policies))
    settings = origins.trace(_BLOCK, values, layers, shown)
    if pod.account.batch:
        reason = "batch pods do not burst"
    elif not _burstable(pod):
        reason = f"pods that are labelled {pod.account.labelled_qos} do not burst"
    elif config.policy == "none":
        reason = origins.describe(settings[0])
    elif not any(pod.limit(container.resources, CPU) for container in pod.quota_containers):
        reason = "no running container of it has a CPU limit"
    elif config.policy == "cfsQuotaBurstOnly":
        reason = "a quota is raised only while its container is throttled and the node is idle"
    else:
        reason = "its cgroups have no quota to burst above"
    return PodInaction(settings, reason)


def _lint(written: Document, config: CpuBurst, field: Field) -> Iterator[Notice]:
    if written.get("policy") == "none":  # it was turned off on purpose
        return
    for key, policies in _POLICIES_BY_KEY.items():
        if key in written and config.policy not in policies:
            message = f"has no effect under policy {config.policy}: it needs {' or '.join(policies)}"
            yield origins.ineffective(message, (*field, key), "policy")
        elif key == "cfsQuotaBurstPercent" and written.get(key, 101) <= 100:
            message = "raises no quota: it is a percentage of the CPU limit, so it must be above 100"
            yield origins.ineffective(message, (*field, key))


def _lint_pod(snapshot: Snapshot, pod: PodView) -> Iterator[Notice]:
    written, field = pod.annotations.cpu_burst, annotation_field(CPU_BURST)
    if written:
        yield from _lint(written, cpu_burst(snapshot.settings, pod.annotations), field)
    # A patch may lack the containers, and with them their limits.
    asks = written and written.get("policy") != "none" and snapshot.complete
    if asks and not (_burstable(pod) and any(_bursts(pod, CpuBurst(), snapshot))):
        message = "has no effect: burst needs a cpu limit, and is not for batch pods or those labelled LSE or LSR"
        yield origins.ineffective(message, field)


FEATURE = Feature(
    name=GATE,
    purpose="lets services pass their CPU limit",
    gates=(Gate(GATE, "beta"),),
    decide=decide,
    samples=needed_samples,
    requests=_requests,
    requires=(
        requirements.cgroup_file(CPU_BURST_US, _WITHOUT_BURST, _loss_without_kernel_burst),
        requirements.cpu_quota(),
    ),
    privileges=(Privilege(CPU_BURST, "pass its CPU limit"),),
    explain_pod=_explain,
    lint=lambda layer, settings: _lint(layer.get(_BLOCK, {}), settings.spec.cpu_burst, (_BLOCK,)),
    lint_pod=_lint_pod,
)
