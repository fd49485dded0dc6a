"""What `explain` and `validate` say of memory QoS."""

from collections.abc import Iterator

from cgroups.knobs import MEMORY_WMARK_RATIO
from koordlet.api.classes import Qos
from koordlet.api.documents import Document
from koordlet.api.errors import Field
from koordlet.api.names import BATCH_MEMORY, MEMORY, MEMORY_QOS
from koordlet.api.nodeslo import MemoryQos
from koordlet.api.notices import Notice, annotation_field
from koordlet.api.objects import convert
from koordlet.api.pod_settings import memory_qos
from koordlet.api.settings import Settings
from koordlet.features.common import origins
from koordlet.features.common.origins import ANNOTATION, CLASSES
from koordlet.features.common.switches import unread_classes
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
    yield from unread_classes(layer, settings, "memoryQOS", "cgroupRoot")
    for name, blocks in layer.get(CLASSES, {}).items():
        if "memoryQOS" in blocks:
            merged = settings.asked[CLASSES][name]["memoryQOS"]
            if merged.get("enable") is not False:
                yield from _overridden(blocks["memoryQOS"], merged, (CLASSES, name, "memoryQOS"))


def lint_pod(snapshot: Snapshot, pod: PodView) -> Iterator[Notice]:
    written, field = pod.annotations.memory_qos, annotation_field(MEMORY_QOS)
    if not written or written.get("policy") == "none":
        return
    yield from _overridden(written, written, field)
    asked = {key for key, value in written.items() if value} - {"policy", "enable"}
    if written.get("enable") is False or written.keys() == {"enable"}:
        yield origins.ineffective("has no effect on a pod: write policy auto or none", (*field, "enable"))
    if written.get("policy") == "auto" and not asked and MEMORY_WMARK_RATIO not in snapshot.kernel.knobs:
        message = "auto has only defaults that need an Anolis kernel: set a protection or throttlingPercent"
        yield origins.ineffective(message, (*field, "policy"))
    if snapshot.complete and not any(map(pod.account.total.requests.get, (MEMORY, BATCH_MEMORY))):
        for key in sorted(asked & {"minLimitPercent", "lowLimitPercent"}):
            yield origins.ineffective("has no effect without a memory request", (*field, key))


def _overridden(written: Document, merged: Document, field: Field) -> Iterator[Notice]:
    values = convert(merged, MemoryQos)
    least, low = values.min_limit_percent, values.low_limit_percent
    if 0 < low < least and written.keys() & {"lowLimitPercent", "minLimitPercent"}:
        message = f"lowLimitPercent {low} is below minLimitPercent {least}, and is raised to it"
        yield origins.ineffective(message, (*field, "lowLimitPercent"), "minLimitPercent")
    sizes = merged.keys() & {"pageCacheLimitSize", "pageCacheLimitPercent"}
    if "pageCacheLimitPercent" in written and "pageCacheLimitSize" in sizes:
        yield origins.ineffective("has no effect beside pageCacheLimitSize", (*field, "pageCacheLimitPercent"))
    if written.get("pageCacheReclaimSync") and not sizes:
        yield origins.ineffective("has no effect without a limit on the page cache", (*field, "pageCacheReclaimSync"))
