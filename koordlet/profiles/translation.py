"""Turns a pod's `cpu` and `memory` into batch or mid resources, with a limit on every container."""

from collections.abc import Mapping

from msgspec import Struct

from koordlet.api.accounting import every_container
from koordlet.api.errors import InputError
from koordlet.api.names import BATCH_CPU, BATCH_MEMORY, CPU, MEMORY, MID_CPU, MID_MEMORY
from koordlet.api.objects import Container, Pod
from koordlet.api.quantity import show_amount, spelt_amount
from koordlet.profiles.patches import Json

Tier = Mapping[str, str]  # the reclaimed resource for each native one
BATCH: Tier = {CPU: BATCH_CPU, MEMORY: BATCH_MEMORY}
MID: Tier = {CPU: MID_CPU, MEMORY: MID_MEMORY}

_MIN_CPU_LIMIT_MILLI = 10  # the kernel enforces no less, and the kubelet rounds up alike


class _Size(Struct, frozen=True):
    request: int
    limit: int  # 0 for none


def translated(document: Json, pod: Pod, tier: Tier, *, moved_already: bool) -> tuple[Json, list[str]]:
    """Return the pod on the tier's resources, and each memory limit that was added. Raise InputError without a bound.

    A container that names nothing gets the pod's largest limit. That could starve the main container, so it holds only
    for init containers, and for those that another webhook adds to a pod that is `moved_already`.
    """
    sizes = {(each.name, native): _size(each, native, tier[native]) for each in every_container(pod) for native in tier}
    if not any(size.request or size.limit for size in sizes.values()):
        return document, []
    most = {native: max(_bound(sizes[each.name, native]) for each in pod.spec.containers) for native in tier}
    spec, added = dict(document["spec"]), []
    for key in ("initContainers", "containers"):
        containers = []
        for container in spec.get(key) or ():
            name, resources = container["name"], dict(container.get("resources") or {})
            requests, limits = (dict(resources.get(kind) or {}) for kind in ("requests", "limits"))
            for native, reclaimed in tier.items():
                size = sizes[name, native]
                limit = _bound(size) or (most[native] if moved_already or key == "initContainers" else 0)
                if not limit:
                    raise InputError(f"container {name} has no {native} request or limit, so nothing would bound it")
                if native == MEMORY and not size.limit:
                    added.append(f"{show_amount(native, limit)} for container {name}")
                limit = max(limit, _MIN_CPU_LIMIT_MILLI) if native == CPU else limit
                for amounts, amount in ((requests, size.request), (limits, limit)):
                    amounts.pop(native, None)
                    amounts[reclaimed] = spelt_amount(reclaimed, amount)
            containers.append(container | {"resources": resources | {"requests": requests, "limits": limits}})
        spec |= {key: containers} if containers else {}
    return document | {"spec": spec}, added


def _size(container: Container, native: str, reclaimed: str) -> _Size:
    """A reclaimed amount wins. The native one beside it is a LimitRange's, which the API server fills in twice."""
    requests, limits = container.resources.requests, container.resources.limits
    name = reclaimed if reclaimed in requests or reclaimed in limits else native
    return _Size(requests.get(name, limits.get(name, 0)), limits.get(name, 0))


def _bound(size: _Size) -> int:
    return size.limit or size.request
