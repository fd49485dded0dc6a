"""What one layer of a node's settings means among the others."""

import re
from collections.abc import Iterator, Mapping, Sequence

import msgspec
from msgspec.structs import replace

from koordlet.api.configmap import COLOCATION_KEY
from koordlet.api.documents import Document, overlay
from koordlet.api.layers import LayerReader
from koordlet.api.objects import ConfigMap, Node, NodeSLO, SpecMetadata
from koordlet.api.settings import Settings, read_settings
from koordlet.validation import stand_in
from koordlet.validation.findings import Field, Remark, Severity
from koordlet.validation.idle import idle_settings

_METADATA = SpecMetadata("stand-in")


def settings_of(
    data: Mapping[str, Document] | None = None, spec: Document | None = None, node: Node = stand_in.NODE
) -> Settings:
    """Under a ConfigMap's data and a NodeSLO's spec, both already checked."""
    return read_settings(node, NodeSLO(_METADATA, spec), ConfigMap(_METADATA, data or {}), LayerReader({}))


def written_in(settings: Settings) -> Document:
    """For settings that are made of one layer: that layer, in the shape that `judge_layer` takes."""
    colocation = {k: v for k, v in overlay(*settings.colocation_layers.values()).items() if k != "nodeConfigs"}
    return {**settings.asked, COLOCATION_KEY: colocation}


def judge_layer(
    layer: Document, uses: Sequence[Settings], beneath: Settings, gates: frozenset[str] | None
) -> Iterator[Remark]:
    """`uses` are the settings that the layer is part of: the first with nothing above it, the others with more.

    A setting is idle only if it is so in every use. What is wrong `beneath` the layer is not its fault.
    """
    said, known = _said_of(uses, gates), _said_of([beneath], gates)
    for message, severity in said.items():
        if message not in known:
            yield Remark(severity, field_named_in(message, layer), message.removeprefix(f"{COLOCATION_KEY}: "))
    idle = [dict.fromkeys(idle_settings(layer, settings)) for settings in uses]
    yield from (remark for remark in idle[0] if all(remark in each for each in idle))


def field_named_in(message: str, document: Document) -> Field:
    """Of the document's fields, the one that a policy's message is most likely about."""
    words = re.findall(r"[\w-]+", message)
    position = {word: i for i, word in reversed(list(enumerate(words)))}

    def likeness(candidate: tuple[Field, Document]) -> tuple[int, ...]:
        field, parent = candidate
        key = str(field[-1])
        # Its own value tells classes apart, and a name beside it the items of a list.
        values_named = sum(repr(value) in message for value in (parent[key], parent.get("name")) if value)
        return sum(part in position for part in field), values_named, len(field), -position[key]

    candidates = [(field, parent) for field, parent in _fields(document, ()) if field[-1] in position]
    return max(candidates, key=likeness)[0] if candidates else ()


def _said_of(uses: Sequence[Settings], gates: frozenset[str] | None) -> dict[str, Severity]:
    """With the errors that would show once a block is enabled, unless a layer above mends them."""
    latent = [stand_in.remarks_on(_all_enabled(settings), gates=gates) for settings in uses]
    errors = {m: severity for m, severity in latent[0].items() if all(each.get(m) == "error" for each in latent)}
    return errors | stand_in.remarks_on(uses[0], gates=gates)


def _all_enabled(settings: Settings) -> Settings:
    def enabled(written: Document, in_force: Document) -> Document:
        inner = {k: enabled(v, in_force.get(k) or {}) for k, v in written.items() if isinstance(v, dict)}
        return {**written, **inner, **({"enable": True} if "enable" in in_force and written else {})}

    spec = enabled(settings.asked, msgspec.to_builtins(settings.spec))
    return replace(settings_of(spec=spec), colocation=replace(settings.colocation, enable=True))


def _fields(value: object, field: Field) -> Iterator[tuple[Field, Document]]:
    """Each key's field, and the map that it is in."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield (*field, key), value
            yield from _fields(item, (*field, key))
    elif isinstance(value, list):
        for i, item in enumerate(value):
            yield from _fields(item, (*field, i))
