"""An object whose pods are being counted."""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct

from koordlet.api.objects import Metadata, OwnerReference, T, convert
from koordlet.queues.objects.templates import Template
from koordlet.queues.objects.trainer import RuntimeKey, TrainingRuntime
from koordlet.queues.pod_sets import PlannedPodSet

FindRuntime = Callable[[RuntimeKey], TrainingRuntime | None]


class Owner(Struct, frozen=True):
    kind: str
    document: Mapping[str, Any]
    metadata: Metadata
    find_runtime: FindRuntime
    left_out: list[str] = []  # a reader adds whatever it cannot count

    def read(self, schema: type[T]) -> T:
        return convert(self.document, schema)

    def pod_set(self, name: str, count: int, template: Template) -> PlannedPodSet:
        owners = (OwnerReference(self.kind, self.metadata.name, self.metadata.uid),)
        return PlannedPodSet(name, count, template.pod(self.metadata.namespace, owners))
