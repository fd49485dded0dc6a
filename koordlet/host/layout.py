"""Finds the kubelet's cgroups by looking at the tree.

Every path comes from a directory listing and none from a pod's text, so no name or annotation can lead outside.
"""

import contextlib
import re
from collections.abc import Collection, Iterator, Mapping

from msgspec import Struct

from cgroups.errors import UnreadableError
from cgroups.hierarchy import Hierarchy
from koordlet.model.snapshot import Tiers

_MAX_ROOT_DEPTH = 4  # a kubelet's cgroup root may add up to three levels

_ROOT = re.compile(r"kubepods|(.*-)?kubepods\.slice")
_POD = re.compile(r"pod(?P<plain>.+)|.*kubepods(?:-burstable|-besteffort)?-pod(?P<escaped>.+)\.slice")
_CONTAINER = re.compile(r"(?:cri-containerd-|crio-|docker-)?(?P<id>.+?)(?:\.scope)?")
_MONITOR_PREFIX = "crio-conmon-"
_CRUN_CHILD = "container"

Listing = Mapping[str, Mapping[str, int]]  # by tier, the names and inodes of its children


class PodFolder(Struct, frozen=True, gc=False):
    cgroup: str
    inode: int


def find_tiers(tree: Hierarchy, uids: Collection[str]) -> Tiers | None:
    """Find the QoS tiers. A node that changed its driver has two pod roots: the live one has the pods."""

    def pod_counts(tiers: Tiers) -> tuple[int, int]:
        found = pods_in(list_tiers(tree, tiers))
        return sum(uid in found for uid in uids), len(found)

    return max(map(_tiers_under, _pod_roots(tree, "", 1)), key=pod_counts, default=None)


def list_tiers(tree: Hierarchy, tiers: Tiers) -> Listing:
    return {tier: tree.children(tier) for tier in (tiers.root, tiers.burstable, tiers.best_effort)}


def pods_in(listing: Listing) -> dict[str, PodFolder]:
    """Return the pods' folders, by the UID in their names."""
    found = {}
    for tier, children in listing.items():
        for name, inode in children.items():
            if match := _POD.fullmatch(name):
                found[match["plain"] or match["escaped"].replace("_", "-")] = PodFolder(f"{tier}/{name}", inode)
    return found


def find_containers(tree: Hierarchy, pod_cgroup: str) -> dict[str, tuple[str, ...]]:
    """Return the cgroups of each container and sandbox, by bare id."""
    found: dict[str, tuple[str, ...]] = {}
    for name in sorted(tree.children(pod_cgroup)):
        match = _CONTAINER.fullmatch(name)
        if match and not name.startswith(_MONITOR_PREFIX):
            outer = f"{pod_cgroup}/{name}"
            inner = f"{outer}/{_CRUN_CHILD}"
            found[match["id"]] = (outer, inner) if tree.inode(inner) else (outer,)
    return found


def _pod_roots(tree: Hierarchy, cgroup: str, depth: int) -> Iterator[str]:
    for name in sorted(tree.children(cgroup)):
        path = f"{cgroup}/{name}".lstrip("/")
        if _ROOT.fullmatch(name):
            yield path
        elif depth < _MAX_ROOT_DEPTH and not name.endswith((".scope", ".service")):
            with contextlib.suppress(UnreadableError):  # somebody's private cgroup
                yield from _pod_roots(tree, path, depth + 1)


def _tiers_under(root: str) -> Tiers:
    name = root.rpartition("/")[2]
    # A slice repeats its parent's name, which carries the kubelet's cgroup root down the tree.
    pattern = f"{name.removesuffix('.slice')}-{{}}.slice" if name.endswith(".slice") else "{}"
    return Tiers(root, f"{root}/{pattern.format('burstable')}", f"{root}/{pattern.format('besteffort')}")
