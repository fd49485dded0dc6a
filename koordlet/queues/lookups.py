"""Objects that few inputs need. They are listed only then, so that other users need no right to read them."""

from collections.abc import Iterable

from koordlet.kube.errors import ForbiddenError
from koordlet.kube.listing import Lister
from koordlet.queues import kinds
from koordlet.queues.objects.trainer import RuntimeKey, TrainingRuntime


def of_device_classes(lister: Lister, resources: Iterable[str], warnings: list[str]) -> set[str]:
    """Return those of the resources that a DeviceClass provides."""
    extended = {name for name in resources if "/" in name and not name.startswith("kubernetes.io/")}
    if not extended:
        return set()
    try:
        return {name for each in lister.each(kinds.DEVICE_CLASS) for name in each.resources} & extended
    except ForbiddenError as error:
        warnings.append(f"only the resources that Nodes list are counted, as DeviceClasses cannot be read: {error}")
        return set()


def training_runtime(lister: Lister, key: RuntimeKey) -> TrainingRuntime | None:
    namespace, name = key
    named = lister.each(kinds.TRAINING_RUNTIMES[bool(namespace)], f"metadata.name={name}")
    return next((each for each in named if (each.metadata.namespace, each.metadata.name) == key), None)
