"""Objects that few inputs need. They are listed only then, so that other users need no right to read them."""

from collections.abc import Iterable

from koordlet.api.kinds import BINDING, NAMESPACE, PRIORITY_CLASS, PROFILE, QUOTA
from koordlet.api.limit_ranges import LimitRange
from koordlet.api.names import TENANT_POLICY
from koordlet.kube.errors import ForbiddenError
from koordlet.kube.listing import Lister
from koordlet.profiles.preview import Objects
from koordlet.profiles.surroundings import Surroundings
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


def profiles_in_force(
    lister: Lister, in_file: Objects, limit_ranges: list[LimitRange], warnings: list[str]
) -> Surroundings:
    """Return the cluster's profiles and what bears on them, under those of the file."""
    try:
        profiles = list(lister.each(PROFILE)) if lister.served_version(PROFILE.group, (PROFILE.version,)) else []
        if not (profiles or in_file.profiles):
            return Surroundings()
        namespaces, quotas = list(lister.each(NAMESPACE)), list(lister.each(QUOTA))
        in_cluster = Objects(profiles, namespaces, limit_ranges, quotas, list(lister.each(PRIORITY_CLASS)))
        bindings = lister.each(BINDING, f"metadata.name={TENANT_POLICY}")
        return in_file.over(in_cluster, tenant_policy=any(binding.denies for binding in bindings))
    except ForbiddenError as error:
        warnings.append(f"no colocation profile is applied: {error}")
        return Surroundings()


def training_runtime(lister: Lister, key: RuntimeKey) -> TrainingRuntime | None:
    namespace, name = key
    named = lister.each(kinds.TRAINING_RUNTIMES[bool(namespace)], f"metadata.name={name}")
    return next((each for each in named if (each.metadata.namespace, each.metadata.name) == key), None)
