"""Checks a pod, or a template for pods."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from koordlet.api import names
from koordlet.api.accounting import every_container
from koordlet.api.annotation_limits import AnnotationLimits, read_pod
from koordlet.api.annotation_rules import LABELS
from koordlet.api.errors import quoted
from koordlet.api.labels import invalid_labels
from koordlet.api.layers import LayerReader
from koordlet.api.objects import Pod, Resources
from koordlet.api.pod_settings import read_annotations
from koordlet.features import FEATURES
from koordlet.model.snapshot import PodView
from koordlet.validation import stand_in
from koordlet.validation.findings import Field, Issue, error, warning
from koordlet.validation.meaning import issue_of, settings_of
from koordlet.validation.reader import CheckingReader
from koordlet.validation.spelling import OF_PODS, meant_resource, misspelt_metadata
from koordlet.validation.stand_in import OpenGates
from koordlet.validation.templates import Template

_MIN_MEMORY_BYTES = 2**20
_BURSTING = {"cpuBurstStrategy": {"policy": "auto"}}  # a pod may leave its policy to the node


def check_pod(template: Template, gates: OpenGates) -> Iterator[Issue]:
    pod, fields = template.pod, template.resources_at
    yield from template.errors
    yield from misspelt_metadata(pod.metadata, OF_PODS)
    yield from (error(notice.field, notice.message) for notice in invalid_labels(pod.metadata))

    if (value := pod.metadata.labels.get(names.BATCH, "never")) != "never":
        message = f"{quoted(value)} has no effect on a pod: only never keeps it on ordinary capacity"
        yield warning(("metadata", "labels", names.BATCH), message)

    reader = CheckingReader()
    view = stand_in.view_of(pod, read_annotations(pod, reader))
    yield from reader.issues
    # Without all its containers, as in a patch, its class is unknown.
    whole = bool(pod.spec.containers) and not template.errors
    found = (*_check_features(view, fields, reader, gates, whole=whole), *(_check_class(view) if whole else ()))
    yield from (issue for issue in found if not reader.rests_on_an_error(issue))
    for container in every_container(pod):
        yield from (issue.under(fields[container.name]) for issue in _check_resources(container.resources))


def _check_features(
    view: PodView, fields: dict[str, Field], reader: CheckingReader, gates: OpenGates, *, whole: bool
) -> Iterator[Issue]:
    snapshot = replace(stand_in.snapshot_of(settings_of(), view, gates=gates), complete=whole)
    layers = {str(field[-1]): layer for field, layer in reader.layers.items()}
    document = {"metadata": {"annotations": {**view.pod.metadata.annotations, **layers}}, "spec": {"containers": []}}
    containers = {field: name for name, field in fields.items()}
    on_any_node = replace(snapshot, settings=settings_of(spec=_BURSTING))
    lints = (notice for feature in FEATURES for notice in feature.lint_pod(on_any_node, view))
    for notice in (*stand_in.notices_on(snapshot, gates), *lints):
        issue = issue_of(notice, document)
        if name := containers.get(notice.field):  # the field says which
            issue = replace(issue, field=notice.field, message=issue.message.removeprefix(f"container {name}: "))
        yield issue if issue.field else replace(issue, field=("metadata", "annotations"))


def _check_class(view: PodView) -> Iterator[Issue]:
    if view.account.labelled_qos not in (None, view.account.qos):
        message = f"has no effect: the pod names a batch resource, so its class is {view.account.qos}"
        yield warning(("metadata", "labels", names.QOS_CLASS), message)


def _check_resources(resources: Resources) -> Iterator[Issue]:
    for kind, amounts in (("requests", resources.requests), ("limits", resources.limits)):
        for name, amount in amounts.items():
            if meant := meant_resource(name):
                yield error((kind, name), f"no node offers this resource; did you mean {meant}?")
            elif name in (names.BATCH_MEMORY, names.MID_MEMORY) and 0 < amount < _MIN_MEMORY_BYTES:
                yield warning((kind, name), f"it counts bytes, and comes to {amount}; write a suffix such as Mi or Gi")


def restrictions_of(pod: Pod, namespace: str, rule_sets: Iterable[AnnotationLimits]) -> Iterator[Issue]:
    pod = replace(pod, metadata=replace(pod.metadata, namespace=namespace))
    for limits in rule_sets:
        for each in read_pod(pod, limits, LayerReader({}))[1].restrictions:
            field = ("metadata", "labels" if each.name in LABELS else "annotations", each.name)
            yield warning(field, f"{each.rule} {each.treatment}s it in namespace {namespace}")
