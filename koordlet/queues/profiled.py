"""What colocation profiles make of a pod that is yet to be created."""

import msgspec
from msgspec.structs import replace

from koordlet.api.errors import InputError
from koordlet.api.objects import convert
from koordlet.profiles.preview import preview, remarks, spelt, spelt_amounts
from koordlet.profiles.surroundings import Surroundings
from koordlet.queues.objects.templates import PlannedPod


def profiled(created: PlannedPod, around: Surroundings) -> tuple[PlannedPod, list[str]]:
    """Return the pod as the webhook would leave it, and what its author should know."""
    if not around.profiles or not created.spec.containers:
        return created, []
    spec = msgspec.to_builtins(created.spec)
    for key, typed in (("initContainers", created.spec.init_containers), ("containers", created.spec.containers)):
        pairs = zip(spec[key], typed, strict=True)
        spec[key] = [each | {"image": "its own", "resources": spelt(own.resources)} for each, own in pairs]
    spec |= {"overhead": spelt_amounts(created.spec.overhead), "resources": spelt(created.spec.resources)}
    document = {"metadata": msgspec.to_builtins(created.metadata), "spec": spec}
    try:
        admission = preview(document, created.metadata.namespace, around)
    except InputError as error:
        return created, [f"no colocation profile is applied: {error}"]
    moved = created if admission.pod is document else replace(convert(admission.pod, PlannedPod), status=created.status)
    return moved, list(remarks(admission, around))
