"""Propagates a target on a QoS tier or a container down to the cgroups below it, as the tree really is.

A pod whose object is yet to arrive, or has gone, is there too, and on v1 its values must lie within the tier's.
So must those of the cgroups that systemd or Docker makes inside a container lie within the container's.
"""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from cgroups import knobs
from cgroups.errors import CgroupError
from cgroups.hierarchy import MAX_LEVELS, Hierarchy
from cgroups.knobs import CPU_QUOTA_US, CPUS, UNLIMITED, Knob, quota_of
from koordlet.model.outcome import MergeOp, Target
from koordlet.model.snapshot import Kernel, PodView

TIERS_SCOPE = ""
APPLICATIONS_SCOPE = "host applications"
UNDER_THE_TIER = "cgroup v1 allows no quota above the tier's"
PROTECTIONS = (knobs.MEMORY_MIN, knobs.MEMORY_LOW)


def descending(targets: Mapping[str, Sequence[Target]], *, v2: bool) -> list[tuple[str, Target]]:
    """Return the tiers' targets that descend, with their policies. v2 accepts a quota above the parent's."""
    return [(policy, t) for policy, own in targets.items() for t in own if t.descends and (t.knob is CPUS or not v2)]


def reach(tree: Hierarchy, scope: str, knob: Knob) -> Iterator[str]:
    """Yield the cgroups to write in a pod. On v2 what lies below a container follows it without being written."""
    return tree.subtree(scope, knob.controller, 1 if tree.v2 else MAX_LEVELS)


def may_meet_cap(tree: Hierarchy, scope: str, cap_us: int) -> bool:
    """Return whether a limited quota in the scope may reach a cap of so many µs per 100 ms."""
    try:
        quotas_us = ((cgroup, tree.read(cgroup, CPU_QUOTA_US)) for cgroup in reach(tree, scope, CPU_QUOTA_US))
        return any(
            quota_us is None or quota_of(cap_us, tree.period_us(cgroup)) <= quota_us
            for cgroup, quota_us in quotas_us
            if quota_us != UNLIMITED
        )
    except CgroupError:
        return True


def with_descended(
    tree: Hierarchy, scope: str, targets: Mapping[str, Sequence[Target]], from_tiers: Sequence[tuple[str, Target]]
) -> Mapping[str, Sequence[Target]]:
    combined = dict(targets)
    for policy, target in from_tiers:
        if scope.rpartition("/")[0] == target.cgroup:
            quota = target.knob is CPU_QUOTA_US
            op = MergeOp.CAP_IF_LIMITED if quota else target.op
            reason = UNDER_THE_TIER if quota else "as its tier"
            below = [Target(each, target.knob, target.value, reason, op) for each in reach(tree, scope, target.knob)]
            combined[policy] = [*combined.get(policy, ()), *below]
    return combined


def with_nested(
    tree: Hierarchy, kernel: Kernel, pod: PodView, targets: Mapping[str, Sequence[Target]]
) -> Mapping[str, Sequence[Target]]:
    """Add targets for the cgroups inside the pod's containers, where the kernel does not pass a value down itself."""
    innermost = {container.cgroups[-1] for container in pod.host_containers}
    if pod.guest and pod.cgroup:
        innermost.add(pod.cgroup)  # Kata gives its sandbox a quota of its own
    combined = dict(targets)
    for policy, own in targets.items():
        taken, added = {(target.cgroup, target.knob) for target in own}, []
        for target in own:
            if target.cgroup in innermost and (op := _op_inside(target, kernel)):
                nested = tree.subtree(target.cgroup, target.knob.controller)
                new = [replace(target, cgroup=each, op=op) for each in nested if (each, target.knob) not in taken]
                taken.update((each.cgroup, each.knob) for each in new)
                added += new
        combined[policy] = [*own, *added]
    return combined


def _op_inside(target: Target, kernel: Kernel) -> MergeOp | None:
    """Return how a container's target applies inside it. What was chosen there stands, as far as it fits."""
    knob = target.knob
    if knob is knobs.CPU_GROUP_IDENTITY:
        return target.op
    if kernel.v2:
        return MergeOp.AT_LEAST if knob in PROTECTIONS and not kernel.recursive_protection else None
    if knob is CPU_QUOTA_US and target.value != UNLIMITED and not target.loosens:
        return MergeOp.CAP_IF_LIMITED
    return MergeOp.AT_MOST if knob is CPUS else None
