"""BatchResource: batch and mid resources become cgroup limits, which the kubelet does not set for them."""

import math
from collections.abc import Iterator, Mapping
from fractions import Fraction
from functools import partial

from cgroups.knobs import CPU_QUOTA_US, CPU_WEIGHT, MEMORY_MAX, Knob, shares_of
from koordlet.api import names
from koordlet.api.accounting import aggregate, is_sidecar
from koordlet.api.errors import Field
from koordlet.api.names import BATCH_CPU, BATCH_MEMORY, CPU, MEMORY, MID_CPU, MID_MEMORY, RECLAIMED_RESOURCES
from koordlet.api.notices import Notice, Reason
from koordlet.api.objects import Amounts
from koordlet.api.quantity import short_name, show_amount, show_bytes
from koordlet.features import normalization
from koordlet.features.common import requirements
from koordlet.features.common.per_pod import PerPod, for_each_pod
from koordlet.features.common.pod_rank import read_back, service_in_tier
from koordlet.model.feature import Feature, Gate, Loss, PodInaction, Request, Setting
from koordlet.model.outcome import MergeOp, Outcome, Target
from koordlet.model.snapshot import PodView, Snapshot
from koordlet.model.unnamed_containers import unnamed_containers

GATE = "BatchResource"
_CPU_NAMES = (BATCH_CPU, MID_CPU)
_UNNAMED = "the pod's status is yet to name this container, and the largest limit that it may have is"

_Found = tuple[tuple[Target, ...], tuple[Notice, ...]]
_Divisors = Mapping[str, Fraction | int]  # for each resource that limits one file, what its amount is divided by


def decide(snapshot: Snapshot, earlier: PerPod[_Found] | None) -> Outcome:
    found = for_each_pod(snapshot, earlier, partial(_for_pod, snapshot), snapshot.settings.normalization_ratio)
    targets = tuple(target for own, _ in found for target in own)
    if read_back(snapshot) or service_in_tier(snapshot):
        pods = {pod.cgroup for pod in snapshot.pods}
        targets = tuple(target for target in targets if not (target.knob is CPU_WEIGHT and target.cgroup in pods))
    return Outcome(targets, notices=tuple(notice for _, own in found for notice in own), state=found)


def _for_pod(snapshot: Snapshot, pod: PodView) -> _Found:
    if not pod.account.total.requests.keys() & RECLAIMED_RESOURCES:
        return (), ()
    targets: tuple[Target, ...] = ()
    if cgroup := pod.cgroup:
        targets = (*_weights(pod, cgroup, snapshot), *_quotas(pod, cgroup, snapshot), *_memory_limits(pod, cgroup))
    return targets, tuple(_warnings(pod, snapshot))


def _target(cgroup: str, knob: Knob, value: int, reason: str) -> Target:
    # Nothing stands between a pod's author and this feature, so a limit can only tighten the kubelet's.
    op = MergeOp.SET if knob is CPU_WEIGHT else MergeOp.AT_MOST
    return Target(cgroup, knob, value, reason, op, binds_paused_pod=True)


def _weights(pod: PodView, pod_cgroup: str, snapshot: Snapshot) -> Iterator[Target]:
    requests = [(cgroup, c.resources.requests) for c in pod.containers for cgroup in c.cgroups]
    # Anywhere else, a pod's weight is set against the services', and the scheduler has not charged it for that.
    if pod.tier == snapshot.tiers.best_effort:
        requests.append((pod_cgroup, pod.account.total.requests))
    for cgroup, amounts in requests:
        if asked := {name: amounts[name] for name in _CPU_NAMES if amounts.get(name)}:
            reason = " and ".join(f"{short_name(name)} request {millicores}m" for name, millicores in asked.items())
            yield _target(cgroup, CPU_WEIGHT, shares_of(sum(asked.values())), reason)


def _quotas(pod: PodView, pod_cgroup: str, snapshot: Snapshot) -> Iterator[Target]:
    ratio = Fraction(str(snapshot.settings.normalization_ratio))
    divisors: _Divisors = {BATCH_CPU: ratio, MID_CPU: 1}  # the node's mid-cpu is not multiplied by the ratio either
    scaled = f", divided by the node's normalization ratio {float(ratio):g}" if ratio > 1 else ""
    for container in pod.containers:
        millicores, name = _tightest(container.resources.limits, divisors)
        if millicores:
            note = scaled if name == BATCH_CPU else ""
            reason = f"{short_name(name)} limit {container.resources.limits[name]}m{note}"
            for cgroup in container.cgroups:
                yield _target(cgroup, CPU_QUOTA_US, math.ceil(millicores * 100), reason)

    # The runtime starts a container at the pod-level limit, which v1 would refuse under a lower quota on the pod.
    stays = not snapshot.kernel.v2 and CPU in pod.pod.spec.resources.limits
    if not stays and (total := _pod_limit(pod, divisors, CPU)) is not None:
        if not snapshot.kernel.v2:
            # v1 refuses a child above its parent, and the runtime starts a container at its native limit.
            sizes = (*pod.account.containers.values(), *filter(None, pod.reported.values()))  # both, in mid-resize
            total = max(total, *(Fraction(each.limits.get(CPU, 0)) for each in sizes))
        normalized = " after normalization" if scaled and BATCH_CPU in pod.account.total.limits else ""
        reason = f"its containers' CPU limits come to {math.ceil(total)}m{normalized}"
        yield _target(pod_cgroup, CPU_QUOTA_US, math.ceil(total * 100), reason)
    elif most := _unnamed_container_limit(pod, divisors, CPU):
        reason, quota_us = f"{_UNNAMED} {math.ceil(most)}m", math.ceil(most * 100)
        yield from (Target(each, CPU_QUOTA_US, quota_us, reason, MergeOp.AT_MOST) for each in unnamed_containers(pod))


def _memory_limits(pod: PodView, pod_cgroup: str) -> Iterator[Target]:
    divisors = {BATCH_MEMORY: 1, MID_MEMORY: 1}
    for container in pod.containers:
        limit, name = _tightest(container.resources.limits, divisors)
        for cgroup in container.cgroups if limit else ():
            yield _target(cgroup, MEMORY_MAX, int(limit), f"{short_name(name)} limit {show_bytes(int(limit))}")
    if (total := _pod_limit(pod, divisors, MEMORY)) is not None:
        reason = f"its containers' memory limits come to {show_bytes(int(total))}"
        yield _target(pod_cgroup, MEMORY_MAX, int(total), reason)
    elif most := int(_unnamed_container_limit(pod, divisors, MEMORY)):
        reason = f"{_UNNAMED} {show_bytes(most)}"
        yield from (Target(cgroup, MEMORY_MAX, most, reason, MergeOp.AT_MOST) for cgroup in unnamed_containers(pod))


def _tightest(limits: Amounts, divisors: _Divisors) -> tuple[Fraction, str]:
    """Return the tightest limit and its resource, or 0 if there is none."""
    found = ((Fraction(limits[name], divisor), name) for name, divisor in divisors.items() if limits.get(name))
    return min(found, default=(Fraction(), ""))


def _pod_limit(pod: PodView, divisors: _Divisors, native: str) -> Fraction | None:
    """Sum containers' tightest limits as Kubernetes does. Return None if one has none, or all are native."""
    every = {**divisors, native: 1}
    limits = {name: _tightest(resources.limits, every)[0] for name, resources in pod.account.containers.items()}
    # A sandboxed runtime has no cgroups to limit one by one, so an init container counts only until it has ended.
    ended = _ended_init_containers(pod) if pod.guest else ()
    if not any(map(pod.account.total.limits.get, divisors)) or not all(limits[n] for n in limits if n not in ended):
        return None
    overhead, _ = _tightest(pod.pod.spec.overhead, every)
    return aggregate(pod.pod, lambda container: limits[container.name], Fraction()) + overhead


def _ended_init_containers(pod: PodView) -> set[str]:
    ended = {status.name for status in pod.pod.status.init_container_statuses if status.state.terminated}
    return {each.name for each in pod.pod.spec.init_containers if each.name in ended and not is_sidecar(each)}


def _unnamed_container_limit(pod: PodView, divisors: _Divisors, native: str) -> Fraction:
    """Return the largest limit of the containers that it may be, or 0 if a lasting one has none."""
    if not (unnamed_containers(pod) and any(map(pod.account.total.limits.get, divisors))):
        return Fraction()
    every, spec, running = {**divisors, native: 1}, pod.pod.spec, {container.name for container in pod.containers}
    awaited = {name: each for name, each in pod.account.containers.items() if name not in running}
    limits = {name: _tightest(resources.limits, every)[0] for name, resources in awaited.items()}
    lasting = (*filter(is_sidecar, spec.init_containers), *spec.containers)
    of_lasting = [limits[container.name] for container in lasting if container.name in awaited]
    return max(limits.values()) if of_lasting and all(of_lasting) else Fraction()


def _warnings(pod: PodView, snapshot: Snapshot) -> Iterator[Notice]:
    if pod.tier not in (None, snapshot.tiers.best_effort):
        message = f"it names {'batch' if pod.account.batch else 'mid'} resources, but its native cpu or memory puts it "
        message += "outside the besteffort tier: it is limited, but competes with services by the kubelet's weight"
        field: Field = ("spec", "containers")
        yield Notice(Reason.BATCH_POD_OUTSIDE_BEST_EFFORT, message, pod.subject, severity="warning", field=field)
    for name, resources in pod.account.containers.items():
        for resource in _CPU_NAMES:
            most = max(resources.requests.get(resource, 0), resources.limits.get(resource, 0))
            if 0 < most <= names.PROBABLY_CORES:
                message = f"{short_name(resource)} counts millicores, so {most} is {most / 1000:g} of a core"
                advice = f"for {most} cores write {most * 1000}, and never a suffix m: for 500m write 500"
                message, field = f"container {name}: {message}; {advice}", _resources_field(pod, name)
                yield Notice(Reason.BATCH_CPU_TOO_SMALL, message, pod.subject, severity="warning", field=field)


def _resources_field(pod: PodView, container: str) -> Field:
    lists = {"initContainers": pod.pod.spec.init_containers, "containers": pod.pod.spec.containers}
    found = ((key, i) for key, listed in lists.items() for i, each in enumerate(listed) if each.name == container)
    return ("spec", *next(found), "resources")


def _requests(snapshot: Snapshot) -> Iterator[Request]:
    if snapshot.settings.colocation.enable or any(pod.account.on_reclaimed_resources for pod in snapshot.pods):
        yield Request(GATE)


def _explain(snapshot: Snapshot, pod: PodView) -> PodInaction:
    settings = tuple(
        Setting(f"container {container}", f"{kind}.{short_name(name)}", show_amount(name, amount), "pod spec")
        for container, resources in pod.account.containers.items()
        for kind, amounts in (("requests", resources.requests), ("limits", resources.limits))
        for name, amount in amounts.items()
        if name in RECLAIMED_RESOURCES
    )
    reason = "its batch resources set no limit" if settings else "it names no batch or mid resource"
    return PodInaction(settings + normalization.trace(snapshot), reason)


FEATURE = Feature(
    name=GATE,
    purpose="limits batch pods",
    gates=(Gate(GATE, "beta"),),
    decide=decide,
    interval_s=lambda every: every.hooks_s,
    on_create=lambda snapshot, pod: _for_pod(snapshot, pod)[0],
    needed_to_lend=True,
    requests=_requests,
    requires=(requirements.cpu_quota(lambda _: Loss.PART), requirements.memory_controller(lambda _: Loss.PART)),
    explain_pod=_explain,
)
