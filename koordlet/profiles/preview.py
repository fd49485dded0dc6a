"""Applies profiles to a template, as the API server and the webhook would to its pods."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from koordlet.api import kinds, names
from koordlet.api.accounting import defaulted
from koordlet.api.limit_ranges import LimitRange, with_defaults
from koordlet.api.objects import Amounts, Metadata, PartialObject, PriorityClass, Resources, convert
from koordlet.api.own_pod import SYSTEM_CRITICAL_PRIORITY
from koordlet.api.profiles import SHIPPED, Profile
from koordlet.api.quantity import spelt_amount
from koordlet.api.quotas import ResourceQuota
from koordlet.profiles.admission import Admission, admit, read_pod
from koordlet.profiles.patches import Json
from koordlet.profiles.surroundings import Surroundings

KINDS: Mapping[str, kinds.Kind[Any]] = {
    kind.name: kind for kind in (kinds.PROFILE, kinds.NAMESPACE, kinds.LIMIT_RANGE, kinds.QUOTA, kinds.PRIORITY_CLASS)
}
_USUAL_PRIORITIES = {
    "koord-batch": -100,
    "koord-free": 3000,
    "koord-mid": 7000,
    "koord-prod": 9000,
    **dict.fromkeys(("system-cluster-critical", "system-node-critical"), SYSTEM_CRITICAL_PRIORITY),
}


class Objects(Struct):
    """What a file or a cluster has of the objects that bear on profiles."""

    profiles: list[Profile] = []
    namespaces: list[PartialObject] = []
    limit_ranges: list[LimitRange] = []
    quotas: list[ResourceQuota] = []
    classes: list[PriorityClass] = []

    def add(self, kind: str, document: object) -> None:
        """Keep an object of one of the KINDS, or raise InputError."""
        lists: tuple[list[Any], ...] = (self.profiles, self.namespaces, self.limit_ranges, self.quotas, self.classes)
        dict(zip(KINDS, lists, strict=True))[kind].append(convert(document, KINDS[kind].schema))

    def over(self, below: "Objects", *, tenant_policy: bool) -> Surroundings:
        return Surroundings.of(
            [*below.profiles, *self.profiles],
            [*below.namespaces, *self.namespaces],
            [*self.limit_ranges, *below.limit_ranges],
            [*self.quotas, *below.quotas],
            [*below.classes, *self.classes],
            tenant_policy=tenant_policy,
            own_namespace=names.NAMESPACE,
        )

    def as_installed(self, namespaces: Collection[str]) -> Surroundings:
        """Assume the chart's profile and policy, and that a namespace or a class that is not here is no obstacle."""
        named = {each.spec.priority_class_name: 0 for each in self.profiles if each.spec.priority_class_name}
        assumed = Objects(
            [SHIPPED],
            [PartialObject(Metadata(name, labels={names.BATCH: "allowed"})) for name in namespaces],
            classes=[PriorityClass(Metadata(name), value) for name, value in (named | _USUAL_PRIORITIES).items()],
        )
        return self.over(assumed, tenant_policy=True)


def preview(document: Json, namespace: str, around: Surroundings) -> Admission:
    """Take a pod or a template that has no defaults yet. Any profile that may win its draw does."""
    if not around.profiles_for(namespace):
        return Admission(document)
    found = around.namespaces[namespace]
    pod, spec = read_pod(document), dict(document["spec"])
    defaults = [i for each in found.limit_ranges for i in each.spec.limits if i.type == "Container"]
    for key, typed in (("initContainers", pod.spec.init_containers), ("containers", pod.spec.containers)):
        spec[key] = [
            each | {"resources": spelt(with_defaults(defaulted(own.resources), defaults))}
            for each, own in zip(spec.get(key, ()), typed, strict=True)
        ]
    if named := around.classes.get(pod.spec.priority_class_name):
        spec["priority"] = named.value
    admission = admit(document | {"spec": spec}, namespace, around, lambda _: 0)
    return admission if admission.profiles and not admission.obstacle else replace(admission, pod=document)


def remarks(admission: Admission, around: Surroundings) -> Iterator[str]:
    if admission.warning:
        yield admission.warning
    for profile in () if admission.obstacle else around.profiles:
        if profile.metadata.name in admission.profiles and profile.spec.percent != 100:
            yield f"profile {profile.metadata.name} applies to only {profile.spec.percent}% of these pods"


def spelt(resources: Resources) -> Json:
    return {"requests": spelt_amounts(resources.requests), "limits": spelt_amounts(resources.limits)}


def spelt_amounts(amounts: Amounts) -> dict[str, str]:
    return {name: spelt_amount(name, amount) for name, amount in amounts.items()}
