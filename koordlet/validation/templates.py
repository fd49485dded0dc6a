"""Finds the pod templates in any kind of object, and reads them part by part, so that one mistake hides no other."""

from collections.abc import Iterator

from koordlet.api.errors import InputError
from koordlet.api.objects import Amounts, Container, Metadata, Pod, PodSpec, Resources
from koordlet.api.quantity import parse_amount
from koordlet.manifests.parsing import MAX_DEPTH, Map, text_of, tidy
from koordlet.validation.findings import Field, Issue, error, warning
from koordlet.validation.spelling import OF_PODS


def find_templates(value: object, field: Field = ()) -> Iterator[tuple[Field, Map]]:
    """Yield whatever has containers. In a patch, a template may have only its metadata."""
    if len(field) > MAX_DEPTH or not isinstance(value, Map | list):
        return
    if isinstance(value, Map) and isinstance(value.part("spec").get("containers"), list):
        yield field, value
        return
    items = value.items() if isinstance(value, Map) else enumerate(value)
    inner = [found for key, item in items for found in find_templates(item, (*field, key))]
    if not inner and field[-1:] == ("template",) and isinstance(value, Map) and "metadata" in value:
        yield field, value
    yield from inner


def misplaced(owner: Map, templates: list[Map]) -> Iterator[Issue]:
    """Warn of labels and annotations that are on a Deployment, say, and not on its pods."""
    for place, ours in (("labels", OF_PODS.labels), ("annotations", OF_PODS.annotations)):
        for name in sorted(ours.intersection(owner.part("metadata", place))):
            if not any(name in template.part("metadata", place) for template in templates):
                yield warning(("metadata", place, name), "has no effect here: it belongs on the pod template")


class Template:
    """A pod template, reduced to the fields that the agent reads."""

    def __init__(self, document: Map) -> None:
        self.errors: list[Issue] = []
        self.resources_at: dict[str, Field] = {}  # by container
        metadata, spec = (self._map(document.get(key), (key,)) for key in ("metadata", "spec"))
        labels, annotations = (self._texts(metadata.get(key), ("metadata", key)) for key in ("labels", "annotations"))
        self.pod = Pod(
            Metadata("stand-in", uid="stand-in", labels=labels, annotations=annotations),
            PodSpec(
                containers=tuple(self._containers(spec, "containers")),
                init_containers=tuple(self._containers(spec, "initContainers")),
                host_network=spec.get("hostNetwork") is True,
                resources=self._resources(spec.get("resources"), ("spec", "resources")),
            ),
        )

    def _map(self, value: object, field: Field) -> Map:
        if isinstance(value, Map):
            self.errors += (error((*field, key), "duplicate key") for key in value.duplicates)
            return value
        if value is not None:
            self.errors.append(error(field, "expected a map"))
        return Map(())

    def _texts(self, value: object, field: Field) -> dict[str, str]:
        texts = {}
        for name, text in self._map(value, field).items():
            if isinstance(text, Map | list):
                self.errors.append(error((*field, name), "expected text; put the value in single quotes"))
            elif text is not None:
                texts[name] = text_of(text)
        return texts

    def _containers(self, spec: Map, key: str) -> Iterator[Container]:
        for i, value in enumerate(spec[key] if isinstance(spec.get(key), list) else ()):
            container = self._map(value, ("spec", key, i))
            name = text_of(container.get("name")) or f"{key}[{i}]"
            field = self.resources_at[name] = ("spec", key, i, "resources")
            resources = self._resources(container.get("resources"), field)
            yield Container(name, resources, text_of(container.get("restartPolicy")))

    def _resources(self, value: object, field: Field) -> Resources:
        lists, read = self._map(value, field), {"requests": Amounts(), "limits": Amounts()}
        for kind, amounts in read.items():
            for name, quantity in self._map(lists.get(kind), (*field, kind)).items():
                try:
                    amounts[name] = parse_amount(name, tidy(quantity) or 0)
                except InputError as problem:
                    self.errors.append(error((*field, kind, name), str(problem)))
        return Resources(read["requests"], read["limits"])
