"""Where a host application's cgroup is."""

import posixpath

from koordlet.api.nodeslo import HostApplication
from koordlet.model.snapshot import Tiers

_DEFAULT_PARENTS = {
    "LSE": "host-latency-sensitive",
    "LSR": "host-latency-sensitive",
    "LS": "host-latency-sensitive",
    "BE": "host-best-effort",
}


def cgroup_of(application: HostApplication, tiers: Tiers) -> str:
    path = application.cgroup_path
    if path is None:
        base, below = "", (_DEFAULT_PARENTS.get(application.qos, ""), application.name)
    else:
        bases = {"Kubepods": tiers.root, "KubepodsBurstable": tiers.burstable, "KubepodsBesteffort": tiers.best_effort}
        base, below = bases.get(path.base, ""), (path.parent_dir, path.relative_path)
    # Normalised from the top, so that `..` cannot climb out of the base.
    return (base + posixpath.normpath("/" + "/".join(below).lstrip("/"))).strip("/")
