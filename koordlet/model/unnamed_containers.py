"""Containers that run before their pod's status names them."""

from koordlet.api.names import RECLAIMED_BY_NATIVE
from koordlet.model.snapshot import PodView


def unnamed_containers(pod: PodView) -> tuple[str, ...]:
    """Return the cgroups that the status does not name, less the first, which is the sandbox's."""
    if pod.guest:
        return ()
    return tuple(cgroup for cgroup in pod.sandboxes[1:] if not cgroup.startswith(f"{pod.sandboxes[0]}/"))


def starts_unbounded(pod: PodView) -> bool:
    """Return whether a container without a limit leaves the pod's cgroup without one, to bound the others."""
    account = pod.account
    return not pod.guest and any(
        not any(map(resources.limits.get, (native, *reclaimed)))
        for native, reclaimed in RECLAIMED_BY_NATIVE.items()
        if any(map(account.total.limits.get, reclaimed))
        for resources in account.containers.values()
    )
