"""Where settings come from: which layer set each, and which the operator asked for."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import msgspec
from msgspec import Struct

from koordlet.api.classes import Qos
from koordlet.api.documents import Document
from koordlet.api.errors import Field
from koordlet.api.nodeslo import ClassQos
from koordlet.api.notices import Notice, Reason, annotation_field
from koordlet.api.settings import Settings
from koordlet.model.feature import PodInaction, Request, Setting
from koordlet.model.snapshot import PodView, Snapshot

DEFAULT, ANNOTATION = "default", "pod annotation"
CLASSES, THRESHOLDS = "resourceQOSStrategy", "resourceUsedThresholdWithBE"


def operator_keys(settings: Settings, block: str, managers_defaults: Document) -> set[str]:
    """Return a block's written keys, less the defaults that koord-manager writes into every NodeSLO.

    The manager writes only the NodeSLO, so anywhere else even a default is somebody's choice.
    """
    chosen = {key for name, layer in settings.layers.items() if name != "NodeSLO" for key in layer.get(block, {})}
    written = settings.asked.get(block, {})
    return {key for key, value in written.items() if key in chosen or value != managers_defaults.get(key)}


def class_requests(snapshot: Snapshot, gate: str, block: str, enabled: Callable[[ClassQos], bool]) -> Iterator[Request]:
    settings = snapshot.settings
    classes = {qos.settings_key: settings.of_class(qos) for qos in Qos} | {"cgroupRoot": settings.spec.qos.cgroup_root}
    return (Request(gate, block, (CLASSES, key, block)) for key, each in classes.items() if enabled(each))


def pod_request(gate: str, annotation: str, pod: PodView) -> Request:
    return Request(gate, annotation, annotation_field(annotation), pod)


def annotation_requests(gate: str, name: str, asks: Callable[[PodView], bool]) -> Callable[[Snapshot], list[Request]]:
    return lambda snapshot: [pod_request(gate, name, pod) for pod in snapshot.pods if asks(pod)]


def by_annotation(annotation: str, *, present: bool) -> PodInaction:
    """Explain a feature that only a pod's own annotation asks for."""
    reason = f"no running container of it takes its annotation {annotation}"
    return PodInaction((), reason if present else f"no annotation {annotation} of its own is in force", present)


def by_class(settings: Settings, qos: Qos, block: str, reason: str) -> PodInaction:
    """Explain a feature that a block of the pod's class asks for."""
    values = values_of(settings.of_class(qos))[block]
    values = values if values["enable"] else {"enable": False}
    found = trace(f"{qos.settings_key}.{block}", values, layers_of(settings, CLASSES, qos.settings_key, block), values)
    return PodInaction(found, reason if found[0].value else describe(found[0]), requested=bool(found[0].value))


def thresholds(settings: Settings, *prefixes: str) -> tuple[Setting, ...]:
    config = settings.spec.thresholds
    values = {key: value for key, value in values_of(config).items() if config.enable and key.startswith(prefixes)}
    values = {"enable": config.enable} | values
    return trace(THRESHOLDS, values, layers_of(settings, THRESHOLDS), values)


def describe(setting: Setting) -> str:
    origin = "by default" if setting.layer == DEFAULT else f"in the {setting.layer}"
    return f"{setting.block}.{setting.name} is {str(setting.value).lower()} {origin}"


def trace(block: str, values: Document, layers: Mapping[str, Document], shown: Collection[str]) -> tuple[Setting, ...]:
    """Return what somebody wrote, and the defaults among `shown`, each with the highest layer that holds it."""
    found = []
    for key, value in values.items():
        layer = next((name for name in reversed(list(layers)) if layers[name].get(key) == value), DEFAULT)
        if value is not None and (layer != DEFAULT or key in shown):
            found.append(Setting(block, key, value, layer))
    return tuple(found)


def values_of(config: Struct) -> dict[str, Any]:
    # Through JSON, a tuple becomes the list that a layer has.
    return msgspec.json.decode(msgspec.json.encode(config), type=dict)


def layers_of(settings: Settings, *path: str) -> dict[str, Document]:
    layers = dict(settings.layers)
    for key in path:
        layers = {name: layer.get(key, {}) for name, layer in layers.items()}
    return layers


def ineffective(message: str, field: Field, *related: str) -> Notice:
    """Build a lint: the setting is valid, but does not do what its author will expect."""
    return Notice(Reason.UNSUPPORTED_SETTING, message, severity="warning", field=field, related=related)
