"""Merges targets into one value per file.

| Knob   | Rule |
|--------|------|
| any    | Start from the original, and apply the targets in the order of `MergeOp`. |
| quota  | A pod's also gains what its containers' were raised by. An unlimited one is not raised or normalized. |
|        | Under a pod-level limit, it rises by no larger a share than any of theirs. |
| burst  | At most the smaller of our quota and the kubelet's; none under an unlimited quota. |
|        | A pod's is at most the sum of its containers', if any of those is to have one. |
| weight | None while the cgroup is idle. Leaving idle resets it, so whoever makes a cgroup idle answers for it. |
| idle   | On v2, not on a container whose CPUs another has chosen. Its updates write a weight, which idle refuses. |
| CPUs   | At most means the CPUs in both sets or, if there is none, the first. |
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Protocol

from msgspec import Struct

from cgroups import knobs
from cgroups.knobs import CPU_BURST_US, CPU_IDLE, CPU_QUOTA_US, CPU_WEIGHT, CPUS, MAX_QUOTA_US, UNLIMITED, Knob
from koordlet.model.outcome import MergeOp, Target
from koordlet.model.snapshot import Kernel

File = tuple[str, Knob]

_IF_LIMITED = (MergeOp.AT_MOST_IF_LIMITED, MergeOp.CAP_IF_LIMITED)


class Originals(Protocol):
    @property
    def has_pod_level_limit(self) -> bool: ...

    def original(self, cgroup: str, knob: Knob) -> int | None:
        """Return what the file would hold without the agent, or None if there is no such file."""

    def period_us(self, cgroup: str) -> int: ...


class Decision(Struct, frozen=True, gc=False):
    value: int
    policies: tuple[str, ...]
    reason: str
    binds_paused_pod: bool = False
    raised: int = 0  # the part of the value that is owed to a raise
    dormant: bool = False  # the kernel will set this value itself, so it is journalled and not written


def merge(
    targets: Mapping[str, Sequence[Target]], pod: str | None, files: Originals, kernel: Kernel
) -> dict[File, Decision]:
    """Merge the policies' targets for one pod, whose cgroup is `pod`, or for the QoS tiers."""
    by_file: dict[File, list[tuple[str, Target]]] = defaultdict(list)
    for policy, own in targets.items():
        for target in own:
            by_file[target.cgroup, target.knob].append((policy, target))
    decisions = {}
    for (cgroup, knob), asking in by_file.items():
        if (original := files.original(cgroup, knob)) is not None:
            decision = _combine(original, asking, files, kernel)
            if decision.policies:
                decisions[cgroup, knob] = decision

    if pod:
        _raise_pod_quota(pod, decisions, files)
        for cgroup, _ in _of_containers(pod, CPU_IDLE, decisions) if kernel.v2 else ():
            if files.original(cgroup, CPUS):
                del decisions[cgroup, CPU_IDLE]
    # Deepest first, as a pod's burst rests on its containers'.
    of_containers = any(knob is CPU_BURST_US and cgroup != pod for cgroup, knob in by_file)
    for cgroup in sorted((cgroup for cgroup, knob in decisions if knob is CPU_BURST_US), key=len, reverse=True):
        _clamp_burst(cgroup, cgroup == pod and of_containers, decisions, files, kernel)
    for cgroup in [cgroup for cgroup, knob in decisions if knob is CPU_WEIGHT]:
        if _final(cgroup, CPU_IDLE, decisions, files):
            del decisions[cgroup, CPU_WEIGHT]
    for (cgroup, knob), idle in list(decisions.items()):
        if knob is CPU_IDLE and idle.value and files.original(cgroup, CPU_IDLE) == 0:
            weight = knobs.default_weight(v2=kernel.v2)
            decisions[cgroup, CPU_WEIGHT] = Decision(weight, idle.policies, "", dormant=True)
    return decisions


def _combine(original: int, asking: list[tuple[str, Target]], files: Originals, kernel: Kernel) -> Decision:
    if len(asking) == 1 and asking[0][1].op < MergeOp.AT_LEAST:  # as nearly always, and several times quicker
        [(policy, target)] = asking
        value = _applied(target, _wanted(target, files, kernel), original)
        return Decision(value, (policy,), target.reason, target.binds_paused_pod)
    asking.sort(key=lambda pair: pair[1].op)
    value, raised, counted = original, 0, []
    for policy, target in asking:
        before, value = value, _applied(target, _wanted(target, files, kernel), value)
        if target.op >= MergeOp.AT_LEAST:
            raised = max(raised + value - before, 0)
        if target.op < MergeOp.CAP or value != before:  # a cap that does not bite has no part in the value
            counted.append((policy, target))
    policies, reasons = tuple({policy: None for policy, _ in counted}), [target.reason for _, target in counted]
    return Decision(value, policies, "; ".join(reasons), any(target.binds_paused_pod for _, target in counted), raised)


def _applied(target: Target, wanted: int, value: int) -> int:
    if target.op is MergeOp.SET:
        return wanted
    if target.knob is CPUS:
        return (value & wanted or value) if value else wanted  # an empty set stands for the parent's
    if target.op is MergeOp.AT_LEAST:
        return max(value, wanted)
    return value if value == UNLIMITED and target.op in _IF_LIMITED else min(value, wanted)


def _wanted(target: Target, files: Originals, kernel: Kernel) -> int:
    value = in_file_units(target, files, kernel)
    if target.max_of_quota is None:
        return value
    kubelet_us = files.original(target.cgroup, CPU_QUOTA_US)
    if kubelet_us is None or kubelet_us == UNLIMITED:
        return value
    least_us = knobs.MIN_QUOTA_US if target.knob is CPU_QUOTA_US else 0
    return min(value, max(math.ceil(kubelet_us * target.max_of_quota), least_us))


def in_file_units(target: Target, files: Originals, kernel: Kernel) -> int:
    if target.knob is CPU_QUOTA_US:
        return UNLIMITED if target.value == UNLIMITED else knobs.quota_of(target.value, files.period_us(target.cgroup))
    if target.knob is CPU_BURST_US:
        return min(target.value * files.period_us(target.cgroup) // knobs.DEFAULT_PERIOD_US, MAX_QUOTA_US)
    if target.knob is CPU_WEIGHT:
        return knobs.weight_of(target.value, v2=kernel.v2)
    # As the file will read: the kernel takes a huge number of bytes for no limit.
    return target.knob.parse(target.knob.render(min(target.value, UNLIMITED))) if target.knob.step > 1 else target.value


def _final(cgroup: str, knob: Knob, decisions: Mapping[File, Decision], files: Originals) -> int | None:
    decision = decisions.get((cgroup, knob))
    return decision.value if decision else files.original(cgroup, knob)


def _of_containers(pod: str, knob: Knob, decisions: Mapping[File, Decision]) -> Iterable[tuple[str, Decision]]:
    return [(cgroup, d) for (cgroup, k), d in decisions.items() if k is knob and cgroup.rpartition("/")[0] == pod]


def _raise_pod_quota(pod: str, decisions: dict[File, Decision], files: Originals) -> None:
    raised_us, share = 0, Fraction()
    policies: dict[str, None] = {}
    for cgroup, decision in _of_containers(pod, CPU_QUOTA_US, decisions):
        if decision.raised:
            raised_us += decision.raised * files.period_us(pod) // files.period_us(cgroup)
            share = max(share, Fraction(decision.raised, max(decision.value - decision.raised, 1)))
            policies |= dict.fromkeys(decision.policies)
    if raised_us and (quota_us := _final(pod, CPU_QUOTA_US, decisions, files)) not in (None, UNLIMITED):
        assert quota_us is not None
        if files.has_pod_level_limit:  # its containers' quotas may add up to many times its own
            raised_us = min(raised_us, math.ceil(quota_us * share))
        base = "its" if (pod, CPU_QUOTA_US) in decisions else "the kubelet's"
        reason = f"{base} {quota_us} plus {raised_us} that its containers were raised by"
        decisions[pod, CPU_QUOTA_US] = Decision(min(quota_us + raised_us, MAX_QUOTA_US), tuple(policies), reason)


def _clamp_burst(cgroup: str, is_sum: bool, decisions: dict[File, Decision], files: Originals, kernel: Kernel) -> None:
    decision = decisions.pop((cgroup, CPU_BURST_US))
    kubelet_us = files.original(cgroup, CPU_QUOTA_US)
    final_us = _final(cgroup, CPU_QUOTA_US, decisions, files)
    if kubelet_us is None or final_us is None or UNLIMITED in (kubelet_us, final_us):
        return
    burst_us, reason = decision.value, decision.reason
    if is_sum:
        burst_us = min(burst_us, sum(each.value for _, each in _of_containers(cgroup, CPU_BURST_US, decisions)))
        if not burst_us:
            return
    # Above the kubelet's quota, a burst would make the kernel refuse the runtime's next update.
    quota_us = min(kubelet_us, final_us)
    if burst_us > quota_us and not kernel.anolis:
        burst_us, reason = quota_us, f"{reason}; the quota in force is {quota_us}"
    decisions[cgroup, CPU_BURST_US] = Decision(burst_us, decision.policies, reason)
