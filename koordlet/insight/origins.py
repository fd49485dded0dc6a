"""Which layer each setting in force came from."""

from collections.abc import Collection, Mapping
from typing import Any

import msgspec
from msgspec import Struct

from koordlet.api.classes import Qos
from koordlet.api.colocation import Colocation
from koordlet.api.documents import Document
from koordlet.api.pod_settings import cpu_burst, memory_qos
from koordlet.api.settings import Settings
from koordlet.insight.documents import Setting
from koordlet.model.snapshot import PodView, Snapshot

DEFAULT, ANNOTATION = "default", "pod annotation"
LENDING = "default, as the node lends"
_THRESHOLDS = "resourceUsedThresholdWithBE"
_FROM_NODE_METRIC = (
    *("metricAggregateDurationSeconds", "metricReportIntervalSeconds"),
    *("metricAggregatePolicy", "metricMemoryCollectPolicy"),
)

Found = tuple[Setting, ...]


def of_burst(settings: Settings, pod: PodView) -> Found:
    layers = _layers(settings, "cpuBurstStrategy") | {ANNOTATION: pod.annotations.cpu_burst}
    config, shown = cpu_burst(settings, pod.annotations), ["policy"]
    if config.policy in ("cpuBurstOnly", "auto"):
        shown += ["cpuBurstPercent"]
    if config.policy in ("cfsQuotaBurstOnly", "auto"):
        shown += ["cfsQuotaBurstPercent", "cfsQuotaBurstPeriodSeconds", "sharePoolThresholdPercent"]
    # A pod cannot set the pool's threshold.
    values = _values(settings.spec.cpu_burst) | _values(config)
    return _traced("cpuBurstStrategy", values, layers, shown)


def of_memory_qos(settings: Settings, pod: PodView) -> Found:
    qos, annotated = pod.account.settings_class, pod.annotations.memory_qos
    block = f"{qos.settings_key}.memoryQOS"
    layers = _layers(settings, "resourceQOSStrategy", qos.settings_key, "memoryQOS")
    if "policy" in annotated and annotated["policy"] != "default":
        switch: Found = (Setting(block, "policy", annotated["policy"], ANNOTATION),)
    else:
        enable = settings.asked_of_class(qos, "memoryQOS").get("enable", qos is Qos.SYSTEM)
        switch = _traced(block, {"enable": enable}, layers, ["enable"])
    if (ask := memory_qos(settings, qos, annotated)) is None:
        return switch
    values = {key: value for key, value in _values(ask.values).items() if key != "enable"}
    # The class's keys do not count where the annotation has set the class aside.
    layers = {name: _only(layer, ask.explicit) for name, layer in (layers | {ANNOTATION: annotated}).items()}
    return switch + _traced(block, values, layers, ("minLimitPercent", "lowLimitPercent", "throttlingPercent"))


def of_class(settings: Settings, qos: Qos, block: str) -> Found:
    values = _values(settings.of_class(qos))[block]
    values = values if values["enable"] else {"enable": False}
    layers = _layers(settings, "resourceQOSStrategy", qos.settings_key, block)
    return _traced(f"{qos.settings_key}.{block}", values, layers, values)


def of_suppression(settings: Settings) -> Found:
    config = settings.spec.thresholds
    values = {key: value for key, value in _values(config).items() if config.enable and key.startswith("cpuSuppress")}
    values = {"enable": config.enable} | values
    return _traced(_THRESHOLDS, values, _layers(settings, _THRESHOLDS), values)


def of_guard(snapshot: Snapshot, resource: str) -> Found:
    """Unless it is written, `enable` follows whether the node lends."""
    config = snapshot.settings.own.pressure_guard
    own = ("memory",) if resource == "memory" else ("cpu", "idle") if config.enable else ("idle",)
    layers = _layers(snapshot.settings, "extensions", "koordlet", "pressureGuard")
    values = {key: value for key, value in _values(config).items() if snapshot.guarded and key.startswith(own)}
    if config.enable is None:
        switch = Setting("pressureGuard", "enable", snapshot.guarded, LENDING if snapshot.guarded else DEFAULT)
        return (switch, *_traced("pressureGuard", values, layers, values))
    values = {"enable": config.enable} | values
    return _traced("pressureGuard", values, layers, values)


def of_eviction(settings: Settings, resource: str) -> Found:
    config = settings.spec.thresholds
    own = (f"{resource}Evict", f"{resource}Allocatable", "evict", "allocatable")
    values = {"enable": config.enable}
    values |= {key: value for key, value in _values(config).items() if config.enable and key.startswith(own)}
    return _traced(_THRESHOLDS, values, _layers(settings, _THRESHOLDS), values)


def of_capacity(settings: Settings) -> Found:
    values = _values(settings.colocation) if settings.colocation.enable else {"enable": False}
    # A NodeMetric is no layer, but what is in force and is neither a default nor in a layer is its doing.
    defaults = _values(Colocation())
    reported = {key: values[key] for key in _FROM_NODE_METRIC if values.get(key, defaults[key]) != defaults[key]}
    shown = (
        *("enable", "cpuReclaimThresholdPercent", "memoryReclaimThresholdPercent"),
        *("cpuCalculatePolicy", "memoryCalculatePolicy", "metricAggregateDurationSeconds"),
    )
    return _traced("colocation-config", values, {"NodeMetric": reported, **settings.colocation_layers}, shown)


def of_normalization(settings: Settings) -> Found:
    ratio = settings.normalization_ratio
    return (Setting("node.koordinator.sh", "cpu-normalization-ratio", ratio, "Node annotation"),) if ratio > 1 else ()


def said(setting: Setting) -> str:
    origin = "by default" if setting.layer == DEFAULT else f"in the {setting.layer}"
    return f"{setting.block}.{setting.name} is {str(setting.value).lower()} {origin}"


def _traced(block: str, values: Document, layers: Mapping[str, Document], shown: Collection[str]) -> Found:
    """What somebody wrote, and the defaults among `shown`. Of the layers that hold a value, the highest has it."""
    found = []
    for key, value in values.items():
        layer = next((name for name in reversed(list(layers)) if layers[name].get(key) == value), DEFAULT)
        if value is not None and (layer != DEFAULT or key in shown):
            found.append(Setting(block, key, value, layer))
    return tuple(found)


def _values(config: Struct) -> dict[str, Any]:
    """Through JSON, so that a tuple is the list that a layer has."""
    return msgspec.json.decode(msgspec.json.encode(config), type=dict)


def _layers(settings: Settings, *path: str) -> dict[str, Document]:
    layers = dict(settings.layers)
    for key in path:
        layers = {name: layer.get(key, {}) for name, layer in layers.items()}
    return layers


def _only(layer: Document, keys: Collection[str]) -> Document:
    return {key: value for key, value in layer.items() if key in keys}
