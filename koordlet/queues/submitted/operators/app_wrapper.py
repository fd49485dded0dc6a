"""An AppWrapper: the pods of the objects that it wraps."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from msgspec.structs import replace

from koordlet.api.errors import InputError, quoted
from koordlet.api.objects import Wire, convert
from koordlet.manifests.parsing import text_of
from koordlet.queues.objects.kueue import Count
from koordlet.queues.objects.templates import Template, TemplateMetadata, WithSpec
from koordlet.queues.pod_sets import PlannedPodSet
from koordlet.queues.submitted.owner import Owner


class _Declared(Wire, frozen=True):
    path: str
    replicas: Count = 1


class _Component(Wire, frozen=True):
    template: dict[str, Any]
    pod_sets: tuple[_Declared, ...] = ()


class _Spec(Wire, frozen=True):
    components: tuple[_Component, ...]


class _Metadata(TemplateMetadata, frozen=True):
    name: str = ""


class _Wrapped(Wire, frozen=True):
    metadata: _Metadata = _Metadata()


def pod_sets(owner: Owner, count: Callable[[Owner], list[PlannedPodSet]]) -> Iterator[PlannedPodSet]:
    """Yield the pod sets under the names that Kueue gives them. `count` reads an object of any kind."""
    found = []
    for i, component in enumerate(owner.read(WithSpec[_Spec]).spec.components):
        try:
            found += _component(owner, component, count)
        except InputError as error:
            raise InputError(f"spec.components[{i}]: {error}") from error
    return (replace(each, name=f"{owner.metadata.name}-{i}") for i, each in enumerate(found))


def _component(
    owner: Owner, component: _Component, count: Callable[[Owner], list[PlannedPodSet]]
) -> list[PlannedPodSet]:
    own = convert(component.template, _Wrapped).metadata
    metadata = replace(owner.metadata, name=own.name, uid="", labels=own.labels, annotations=own.annotations)
    inner = Owner(text_of(component.template.get("kind")), component.template, metadata, owner.find_runtime)
    seen = count(inner)
    declared = [inner.pod_set("", each.replicas, _template_at(component, each.path)) for each in component.pod_sets]
    # A declaration is needed for a kind that we cannot read. It has no way to name pods that an operator adds.
    if declared and (inner.left_out or sum(each.count for each in declared) > sum(each.count for each in seen)):
        return declared
    owner.left_out.extend(f"its {inner.kind} {own.name}: {part}" for part in inner.left_out)
    return seen


def _template_at(component: _Component, path: str) -> Template:
    """Follow a path such as `template.spec.groups[0].template`."""
    value: Any = {"template": component.template}
    try:
        for key, index in re.findall(r"([^.\[\]]+)|\[([0-9]{1,9})\]", path):
            value = value[key or int(index)]
    except (LookupError, TypeError) as error:
        raise InputError(f"podSets: nothing is at {quoted(path)}") from error
    return convert(value, Template)
