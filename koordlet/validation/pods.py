"""Checks a pod, or a template for pods."""

from collections.abc import Iterator

from msgspec.structs import replace

from koordlet.api import names
from koordlet.api.accounting import every_container
from koordlet.api.classes import Priority, Qos
from koordlet.api.nodeslo import CpuBurst, MemoryQos
from koordlet.api.objects import Resources, convert
from koordlet.api.pod_settings import PodAnnotations, read_annotations
from koordlet.features.cpu_burst import cpu_burst
from koordlet.features.eviction import ranking
from koordlet.model.snapshot import PodView
from koordlet.validation import stand_in
from koordlet.validation.findings import Field, Remark, error, warning
from koordlet.validation.idle import crossed_protections, idle_burst
from koordlet.validation.meaning import field_named_in, settings_of
from koordlet.validation.reader import CheckingReader, none_of
from koordlet.validation.spelling import OF_PODS, meant_resource, misspelt_metadata
from koordlet.validation.templates import Template

_LABEL_VALUES = {
    names.QOS_CLASS: tuple(Qos),
    names.PRIORITY_CLASS: tuple(Priority),
    names.EVICTION_ENABLED: ("true", "false"),
}
_MIN_MEMORY_BYTES = 2**20
_ANNOTATIONS: Field = ("metadata", "annotations")


def check_pod(template: Template, gates: frozenset[str] | None) -> Iterator[Remark]:
    pod, fields = template.pod, template.resources_at
    yield from template.errors
    yield from misspelt_metadata(pod.metadata, OF_PODS)
    for name, words in _LABEL_VALUES.items():
        if (value := pod.metadata.labels.get(name, words[0])) not in words:
            yield error(("metadata", "labels", name), none_of(value, words))

    reader = CheckingReader()
    view = stand_in.view_of(pod, read_annotations(pod, reader))
    yield from reader.remarks
    # Without all its containers, as in a patch, its class is anybody's guess.
    whole = bool(pod.spec.containers) and not template.errors
    found = (*_of_policies(view, fields, reader, gates), *_of_annotations(view), *(_of_whole(view) if whole else ()))
    yield from (remark for remark in found if not reader.follows_from_an_error(remark))
    for container in every_container(pod):
        yield from (remark.under(fields[container.name]) for remark in _of_resources(container.resources))


def _of_policies(
    view: PodView, fields: dict[str, Field], reader: CheckingReader, gates: frozenset[str] | None
) -> Iterator[Remark]:
    settings = settings_of()
    annotations = {str(field[-1]): layer for field, layer in reader.layers.items()}
    for message, severity in stand_in.remarks_on(settings, view, gates=gates).items():
        container = message.partition(": ")[0].removeprefix("container ")
        named = [name for name in annotations if name.rpartition("/")[2] in message.replace("Strategy", " ")]
        if container in fields:
            yield Remark(severity, fields[container], message.partition(": ")[2])
        elif named:
            yield Remark(severity, (*_ANNOTATIONS, named[0], *field_named_in(message, annotations[named[0]])), message)
        else:
            yield Remark(severity, ("spec", "containers") if "besteffort" in message else _ANNOTATIONS, message)


def _of_annotations(view: PodView) -> Iterator[Remark]:
    annotations = view.annotations
    if "policy" in annotations.cpu_burst:  # else the node's policy decides
        for remark in idle_burst(annotations.cpu_burst, convert(annotations.cpu_burst, CpuBurst)):
            yield remark.under((*_ANNOTATIONS, names.CPU_BURST))
    for remark in crossed_protections(annotations.memory_qos, convert(annotations.memory_qos, MemoryQos)):
        yield remark.under((*_ANNOTATIONS, names.MEMORY_QOS))
    if (cpu_qos := annotations.placement.cpu_qos) and cpu_qos.group_identity and not cpu_qos.enable:
        yield warning((*_ANNOTATIONS, names.CPU_QOS, "groupIdentity"), "has no effect without enable: true")
    for gate in sorted((annotations.eviction.gates or frozenset()).difference(ranking.GATES)):
        yield error((*_ANNOTATIONS, names.EVICTION_POLICY), none_of(gate, tuple(sorted(ranking.GATES))))


def _of_whole(view: PodView) -> Iterator[Remark]:
    annotations, account = view.annotations, view.account
    if account.labelled_qos not in (None, account.qos):
        message = f"has no effect: the pod names a batch resource, so its class is {account.qos}"
        yield warning(("metadata", "labels", names.QOS_CLASS), message)
    if annotations.cpu_burst and annotations.cpu_burst.get("policy") != "none" and not _can_burst(view):
        message = "has no effect: burst needs a cpu limit, and is not for batch pods or those labelled LSE or LSR"
        yield warning((*_ANNOTATIONS, names.CPU_BURST), message)


def _can_burst(view: PodView) -> bool:
    asking = replace(view, annotations=PodAnnotations(cpu_burst={"policy": "cpuBurstOnly"}))
    return bool(cpu_burst.decide(stand_in.snapshot_of(settings_of(), asking), None).targets)


def _of_resources(resources: Resources) -> Iterator[Remark]:
    for kind, amounts in (("requests", resources.requests), ("limits", resources.limits)):
        for name, amount in amounts.items():
            if meant := meant_resource(name):
                yield error((kind, name), f"no node offers this resource; did you mean {meant}?")
            elif name in (names.BATCH_MEMORY, names.MID_MEMORY) and 0 < amount < _MIN_MEMORY_BYTES:
                yield warning((kind, name), f"it counts bytes, and comes to {amount}; write a suffix such as Mi or Gi")
