"""YuniKorn's gangs: the task groups that a pod's annotation declares, each of which starts as placeholder pods."""

from collections.abc import Mapping
from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from koordlet.api.documents import parse_json, read_layer
from koordlet.api.errors import InputError
from koordlet.api.objects import Amounts, Metadata, Resources, Wire, convert
from koordlet.queues.objects import templates
from koordlet.queues.objects.templates import PlannedPod, TemplateContainer, TemplateSpec
from koordlet.queues.pod_sets import PlannedPodSet

SCHEDULER = "yunikorn"
TASK_GROUPS = "yunikorn.apache.org/task-groups"
GROUP_NAME = "yunikorn.apache.org/task-group-name"


class _TaskGroup(Wire, frozen=True):
    name: Annotated[str, Meta(min_length=1)]
    min_member: Annotated[int, Meta(gt=0, le=2**31 - 1)]
    min_resource: Amounts
    labels: Mapping[str, str] = {}
    node_selector: Mapping[str, str] = {}
    tolerations: tuple[templates.Toleration, ...] = ()
    affinity: templates.Affinity = templates.Affinity()
    topology_spread_constraints: tuple[templates.SpreadConstraint, ...] = ()


class _Annotation(Wire, frozen=True):
    task_groups: tuple[_TaskGroup, ...] = ()


def task_groups(pod: PlannedPod) -> list[PlannedPodSet]:
    """Return a pod set for each task group. A pod may name no scheduler, as YuniKorn's webhook fills that in."""
    text = pod.metadata.annotations.get(TASK_GROUPS, "")
    if not text.strip() or pod.spec.scheduler_name not in ("", SCHEDULER):
        return []
    try:
        layer = read_layer({"taskGroups": parse_json(text)}, _Annotation, any_case=True)
        groups = convert(layer.document, _Annotation).task_groups
    except InputError as error:
        raise InputError(f"annotation {TASK_GROUPS}: {error}") from error
    return [PlannedPodSet(each.name, each.min_member, _placeholder(each, pod.metadata.namespace)) for each in groups]


def as_its_scheduler_counts(pod: PlannedPod) -> PlannedPod:
    """Drop the allocated resources of an infeasible resize, as YuniKorn then counts only what is in force."""
    if pod.spec.scheduler_name != SCHEDULER or not any(each.reason == "Infeasible" for each in pod.status.conditions):
        return pod
    containers, init_containers = (
        tuple(replace(status, allocated_resources=Amounts()) for status in group)
        for group in (pod.status.container_statuses, pod.status.init_container_statuses)
    )
    status = replace(pod.status, container_statuses=containers, init_container_statuses=init_containers)
    return replace(pod, status=status)


def _placeholder(group: _TaskGroup, namespace: str) -> PlannedPod:
    spec = TemplateSpec(
        containers=(TemplateContainer("pause", Resources(group.min_resource, group.min_resource)),),
        scheduler_name=SCHEDULER,
        node_selector=group.node_selector,
        tolerations=group.tolerations,
        affinity=group.affinity,
        topology_spread_constraints=group.topology_spread_constraints,
    )
    return PlannedPod(Metadata("", namespace, labels=group.labels), spec)
