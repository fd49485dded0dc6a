"""A LeaderWorkerSet: `replicas` groups of `size` pods, the first of which may have a template of its own."""

from collections.abc import Iterator
from typing import Annotated

from msgspec import Meta

from koordlet.api.objects import Present, Wire
from koordlet.queues.objects.kueue import Count
from koordlet.queues.objects.templates import Template, WithSpec
from koordlet.queues.pod_sets import PlannedPodSet
from koordlet.queues.submitted.owner import Owner


class _Group(Wire, frozen=True):
    worker_template: Template
    leader_template: Template | None = None
    size: Annotated[int, Meta(ge=1, le=2**31 - 1)] = 1
    volume_claim_templates: tuple[Present, ...] = ()


class _Spec(Wire, frozen=True):
    leader_worker_template: _Group
    replicas: Count = 1


def pod_sets(owner: Owner) -> Iterator[PlannedPodSet]:
    spec = owner.read(WithSpec[_Spec]).spec
    group = spec.leader_worker_template
    roles = [("main", group.size, group.worker_template)]
    if group.leader_template:
        roles = [("leader", 1, group.leader_template), ("worker", group.size - 1, group.worker_template)]
    for name, count, template in roles:
        claiming = template.with_claim() if group.volume_claim_templates else template
        yield owner.pod_set(name, spec.replicas * count, claiming)
