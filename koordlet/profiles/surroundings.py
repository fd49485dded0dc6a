"""The objects that decide what becomes of a new pod."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct

from koordlet.api.limit_ranges import LimitRange
from koordlet.api.objects import PartialObject, PriorityClass
from koordlet.api.profiles import Profile
from koordlet.api.quotas import ResourceQuota
from koordlet.profiles.faults import first_fault

NAME_LABEL = "kubernetes.io/metadata.name"


class Namespace(Struct, frozen=True):
    labels: Mapping[str, str]
    limit_ranges: list[LimitRange] = []
    quotas: list[ResourceQuota] = []


class Surroundings(Struct, frozen=True):
    profiles: Sequence[Profile] = ()  # the sound ones, in the order in which they apply
    namespaces: Mapping[str, Namespace] = {}
    classes: Mapping[str, PriorityClass] = {}
    tenant_policy: bool = True
    system_namespaces: tuple[str, ...] = ()  # whose pods are never changed

    def profiles_for(self, namespace: str) -> list[Profile]:
        found = self.namespaces.get(namespace)
        if found is None or namespace in self.system_namespaces:
            return []
        return [each for each in self.profiles if each.spec.namespace_selector.matches(found.labels)]

    @classmethod
    def of(
        cls,
        profiles: Iterable[Profile],
        namespaces: Iterable[PartialObject],
        limit_ranges: Iterable[LimitRange],
        quotas: Iterable[ResourceQuota],
        classes: Iterable[PriorityClass],
        *,
        tenant_policy: bool,
        own_namespace: str,
    ) -> "Surroundings":
        """Index the objects. Of two with one name, the later wins."""
        by_name = {each.metadata.name: each for each in profiles}
        listed = (each.metadata for each in namespaces)
        known = {each.name: Namespace({**each.labels, NAME_LABEL: each.name}) for each in listed}
        for limit_range in limit_ranges:
            if found := known.get(limit_range.metadata.namespace):
                found.limit_ranges.append(limit_range)
        for quota in quotas:
            if found := known.get(quota.metadata.namespace):
                found.quotas.append(quota)
        sound = [each for _, each in sorted(by_name.items()) if not first_fault(each.spec)]
        by_class = {each.metadata.name: each for each in classes}
        return cls(sound, known, by_class, tenant_policy, ("kube-system", own_namespace))
