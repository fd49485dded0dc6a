"""CPUNormalization: on a faster node, a service's CPU limit buys less time."""

import math
from collections.abc import Iterator
from fractions import Fraction

from cgroups.knobs import CPU_QUOTA_US, UNLIMITED
from koordlet.api.accounting import cgroup_limit
from koordlet.api.classes import Qos
from koordlet.api.names import CPU
from koordlet.api.own_pod import is_the_agent
from koordlet.features.common import requirements
from koordlet.model.feature import Feature, Gate, PodInaction, Request, Setting
from koordlet.model.outcome import MergeOp, Outcome, Target
from koordlet.model.snapshot import PodView, Snapshot

GATE = "CPUNormalization"


def decide(snapshot: Snapshot, _state: None) -> Outcome:
    return Outcome(tuple(target for pod in snapshot.pods for target in _quotas(snapshot, pod)))


def ratio_of(snapshot: Snapshot, pod: PodView) -> float:
    """Return the ratio for a pod's limits, or 1 where it does not apply. BatchResource scales batch limits."""
    labelled = pod.account.labelled_qos
    applies = labelled is Qos.LS or (labelled is None and not pod.annotations.placement.cpus)
    return snapshot.settings.normalization_ratio if applies and not pod.account.batch and GATE in snapshot.gates else 1


def normalized_us(limit_milli: int, ratio: float) -> int:
    return limit_milli * 100 if ratio == 1 else math.ceil(limit_milli * 100 / Fraction(str(ratio)))


def _quotas(snapshot: Snapshot, pod: PodView) -> Iterator[Target]:
    ratio = ratio_of(snapshot, pod)
    if ratio == 1 or not pod.cgroup or is_the_agent(pod.pod):
        return
    # Not the spec's limits: those may hold a resize that is never granted.
    limits = {cgroup: pod.limit(each.actuated, CPU) for each in pod.containers for cgroup in each.cgroups}
    # Under a lowered pod quota, v1 would not let the runtime start a container. gVisor sets no quota below the pod's.
    if snapshot.kernel.v2 or pod.guest == pod.cgroup:
        limits[pod.cgroup] = cgroup_limit(pod.pod, CPU, pod.actuated) or 0
    # While a pod-level resize is pending, only the kubelet's quota shows the limit that is in force.
    own = {cgroup for each in pod.containers if each.actuated.limits.get(CPU) for cgroup in each.cgroups}
    unknown = limits.keys() - own if pod.size_unknown and CPU in pod.pod.spec.resources.limits else ()
    divided, op = f"divided by the node's normalization ratio {ratio:g}", MergeOp.AT_MOST_IF_LIMITED
    for cgroup, millicores in limits.items():
        if cgroup in unknown:
            reason = f"the kubelet's quota, {divided}"
            yield Target(cgroup, CPU_QUOTA_US, UNLIMITED, reason, op, max_of_quota=1 / Fraction(str(ratio)))
        elif millicores:
            yield Target(cgroup, CPU_QUOTA_US, normalized_us(millicores, ratio), f"limit {millicores}m, {divided}", op)


def trace(snapshot: Snapshot) -> tuple[Setting, ...]:
    ratio = snapshot.settings.normalization_ratio
    return (Setting("node.koordinator.sh", "cpu-normalization-ratio", ratio, "Node annotation"),) if ratio > 1 else ()


def _explain(snapshot: Snapshot, _pod: PodView) -> PodInaction:
    if not (settings := trace(snapshot)):
        return PodInaction((), "the Node has no normalization ratio above 1")
    reason = "it lowers only the CPU limits of LS pods, and of unlabelled ones without CPUs of their own"
    return PodInaction(settings, reason)


FEATURE = Feature[None](
    name=GATE,
    purpose="scales limits to the CPU's speed",
    gates=(Gate(GATE),),
    decide=decide,
    interval_s=lambda every: every.hooks_s,
    requests=lambda snapshot: [Request(GATE)] if snapshot.settings.normalization_ratio > 1 else [],
    requires=(requirements.cpu_quota(),),
    explain_pod=_explain,
)
