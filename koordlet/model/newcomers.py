"""Containers that run before their pod's status names them."""

from koordlet.api.names import BATCH_CPU, BATCH_MEMORY, CPU, MEMORY, MID_CPU, MID_MEMORY
from koordlet.model.snapshot import PodView

_LIMITS = ((CPU, BATCH_CPU, MID_CPU), (MEMORY, BATCH_MEMORY, MID_MEMORY))


def newcomers(pod: PodView) -> tuple[str, ...]:
    """Of the cgroups that the status does not name, the first is the sandbox's."""
    return tuple(cgroup for cgroup in pod.sandboxes[1:] if not cgroup.startswith(f"{pod.sandboxes[0]}/"))


def starts_unbounded(pod: PodView) -> bool:
    """Whether an init container without a limit keeps the pod's cgroup from bounding a new container."""
    return pod.account.on_reclaimed_resources and any(
        not any(map(container.resources.limits.get, names))
        for container in pod.pod.spec.init_containers
        for names in _LIMITS
    )
