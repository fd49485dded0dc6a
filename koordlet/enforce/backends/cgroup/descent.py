"""Propagates a target on a QoS tier down to the cgroups below it, as the tree really is.

A pod whose object is yet to arrive, or has gone, is there too, and on v1 its values must lie within the tier's.
"""

from collections.abc import Iterator, Mapping, Sequence

from cgroups.errors import CgroupError
from cgroups.hierarchy import MAX_LEVELS, Hierarchy
from cgroups.knobs import CPU_QUOTA_US, CPUS, UNLIMITED, Knob, quota_of
from koordlet.model.outcome import MergeOp, Target

TIERS_SCOPE = ""
APPLICATIONS_SCOPE = "host applications"
UNDER_THE_TIER = "cgroup v1 allows no quota above the tier's"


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
