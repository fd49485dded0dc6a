"""Where a host application's cgroup is."""

import posixpath

from koordlet.api.nodeslo import HostApplication
from koordlet.model.snapshot import Snapshot, Tiers

_DEFAULT_PARENTS = {
    "LSE": "host-latency-sensitive",
    "LSR": "host-latency-sensitive",
    "LS": "host-latency-sensitive",
    "BE": "host-best-effort",
}


def cgroup_of(application: HostApplication, tiers: Tiers) -> str:
    """Return an application's cgroup, or "" (as for the root) if it cannot have one."""
    path = application.cgroup_path
    if path is None:
        base, below = "", (_DEFAULT_PARENTS.get(application.qos, ""), application.name)
    else:
        bases = {"Kubepods": tiers.root, "KubepodsBurstable": tiers.burstable, "KubepodsBesteffort": tiers.best_effort}
        base, below = bases.get(path.base, ""), (path.parent_dir, path.relative_path)
    if "\0" in "".join(below):  # no path has one
        return ""
    # Normalised from the top, so that `..` cannot climb out of the base.
    return (base + posixpath.normpath("/" + "/".join(below).lstrip("/"))).strip("/")


def own_cgroups(snapshot: Snapshot) -> dict[str, HostApplication]:
    """Return the applications whose cgroup may be written: not the root, a tier or a pod's."""
    tiers = snapshot.tiers
    found = {cgroup_of(each, tiers): each for each in snapshot.settings.spec.host_applications}
    taken = (tiers.burstable, tiers.best_effort, *(cgroup for pod in snapshot.pods if found for cgroup in pod.owners))
    return {
        cgroup: application
        for cgroup, application in found.items()
        if cgroup and not any(f"{other}/".startswith(f"{cgroup}/") for other in taken)
    }
