"""What `explain` and `validate` say of memory QoS."""

from collections.abc import Iterator

from koordlet.api.classes import Qos
from koordlet.api.documents import Document
from koordlet.api.errors import Field
from koordlet.api.names import MEMORY_QOS
from koordlet.api.nodeslo import MemoryQos
from koordlet.api.notices import Notice, annotation_field
from koordlet.api.objects import convert
from koordlet.api.pod_settings import memory_qos
from koordlet.api.settings import Settings
from koordlet.features.common import origins
from koordlet.features.common.origins import ANNOTATION, CLASSES
from koordlet.model.feature import PodInaction, Setting
from koordlet.model.snapshot import PodView, Snapshot


def explain(snapshot: Snapshot, pod: PodView) -> PodInaction:
    settings, qos, annotated = snapshot.settings, pod.account.settings_class, pod.annotations.memory_qos
    block, layers = f"{qos.settings_key}.memoryQOS", origins.layers_of(settings, CLASSES, qos.settings_key, "memoryQOS")
    if annotated.get("policy", "default") != "default":
        switch = Setting(block, "policy", annotated["policy"], ANNOTATION)
    else:
        enable = settings.asked_of_class(qos, "memoryQOS").get("enable", qos is Qos.SYSTEM)
        [switch] = origins.trace(block, {"enable": enable}, layers, ["enable"])
    if (ask := memory_qos(settings, qos, annotated)) is None:
        return PodInaction((switch,), "its class has no settings" if switch.value is True else origins.describe(switch))
    values = {key: value for key, value in origins.values_of(ask.values).items() if key != "enable"}
    # The class's keys do not count where the annotation has set the class aside.
    layers = {
        name: {key: value for key, value in layer.items() if key in ask.explicit}
        for name, layer in (layers | {ANNOTATION: annotated}).items()
    }
    found = origins.trace(block, values, layers, ("minLimitPercent", "lowLimitPercent", "throttlingPercent"))
    return PodInaction((switch, *found), "its settings and its memory request come to no protection and no throttling")


def lint(layer: Document, settings: Settings) -> Iterator[Notice]:
    for name, blocks in layer.get(CLASSES, {}).items():
        if "memoryQOS" in blocks:
            merged = settings.asked[CLASSES][name]["memoryQOS"]
            yield from _low_below_min(blocks["memoryQOS"], merged, (CLASSES, name, "memoryQOS"))


def lint_pod(_snapshot: Snapshot, pod: PodView) -> Iterator[Notice]:
    return _low_below_min(pod.annotations.memory_qos, pod.annotations.memory_qos, annotation_field(MEMORY_QOS))


def _low_below_min(written: Document, merged: Document, field: Field) -> Iterator[Notice]:
    values = convert(merged, MemoryQos)
    least, low = values.min_limit_percent, values.low_limit_percent
    if 0 < low < least and written.keys() & {"lowLimitPercent", "minLimitPercent"}:
        message = f"lowLimitPercent {low} is below minLimitPercent {least}, and is raised to it"
        yield origins.ineffective(message, (*field, "lowLimitPercent"), "minLimitPercent")
