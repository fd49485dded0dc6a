"""Checks what one layer of a node's settings means among the others."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import msgspec
from msgspec.structs import replace

from koordlet.api.annotation_rules import KEY, AnnotationRule
from koordlet.api.configmap import COLOCATION_KEY
from koordlet.api.documents import Document, overlay
from koordlet.api.layers import LayerReader
from koordlet.api.notices import Notice, Reason
from koordlet.api.objects import ConfigMap, Node, NodeSLO, SpecMetadata, convert
from koordlet.api.settings import Settings, read_settings
from koordlet.features import FEATURES
from koordlet.features.common.switches import not_enabled
from koordlet.validation import stand_in
from koordlet.validation.findings import Field, Issue, warning
from koordlet.validation.stand_in import OpenGates

_METADATA = SpecMetadata("stand-in")
_MAX_PATTERNS_COMPARED = 500


def settings_of(
    data: Mapping[str, Document] | None = None, spec: Document | None = None, node: Node = stand_in.NODE
) -> Settings:
    """Return the settings under a ConfigMap's data and a NodeSLO's spec, both already checked."""
    return read_settings(node, NodeSLO(_METADATA, spec), ConfigMap(_METADATA, data or {}), LayerReader({}))


def written_in(settings: Settings) -> Document:
    """Return the only layer of these settings, in the shape that `check_layer` takes."""
    colocation = {k: v for k, v in overlay(*settings.colocation_layers.values()).items() if k != "nodeConfigs"}
    return {**settings.asked, COLOCATION_KEY: colocation}


def check_layer(layer: Document, uses: Sequence[Settings], beneath: Settings, gates: OpenGates) -> Iterator[Issue]:
    """Check a layer in each of its `uses`: the first has nothing above it, and the others have more.

    A setting is ineffective only if it is so in every use. What is wrong `beneath` the layer is not its fault.
    """
    known = _notices_of([beneath], gates)
    yield from (issue_of(notice, layer) for notice in _notices_of(uses, gates) if notice not in known)
    lints = [dict.fromkeys(_lints(layer, settings)) for settings in uses]
    yield from (issue for issue in lints[0] if all(issue in each for each in lints))


def issue_of(notice: Notice, document: Document) -> Issue:
    """Place a feature's notice at its field or a related one, as far as the document has that."""
    fields = (notice.field, *((*notice.field[:-1], key) for key in notice.related))
    field = max((_written_part(each, document) for each in fields), key=len)
    message = notice.text.removeprefix(f"{COLOCATION_KEY}: ")  # the field says so
    keys = frozenset((*notice.field[-1:], *notice.related))
    return Issue("error" if _is_error(notice) else "warning", field, message, keys)


def _is_error(notice: Notice) -> bool:
    """Return whether the setting is wrong on every node. A notice with a `setting` is about one node's abilities."""
    return notice.reason is Reason.INVALID_SETTING and not notice.setting


def _written_part(field: Field, value: Any) -> Field:
    for depth, key in enumerate(field):
        if key not in (range(len(value)) if isinstance(value, list) else value if isinstance(value, Mapping) else ()):
            return field[:depth]
        value = value[key]
    return field


def _notices_of(uses: Sequence[Settings], gates: OpenGates) -> dict[Notice, None]:
    """Return the features' notices, with the errors that would show once a block is enabled and no layer fixes."""

    def notices(settings: Settings) -> dict[Notice, None]:
        return stand_in.notices_on(stand_in.snapshot_of(settings, gates=gates), gates)

    first, *others = (notices(_all_enabled(each)) for each in uses)
    latent = (notice for notice in first if _is_error(notice) and all(notice in each for each in others))
    return dict.fromkeys(latent) | notices(uses[0])


def _all_enabled(settings: Settings) -> Settings:
    def enabled(written: Document, in_force: Document) -> Document:
        inner = {k: enabled(v, in_force.get(k) or {}) for k, v in written.items() if isinstance(v, dict)}
        return {**written, **inner, **({"enable": True} if "enable" in in_force and written else {})}

    spec = enabled(settings.asked, msgspec.to_builtins(settings.spec))
    return replace(settings_of(spec=spec), colocation=replace(settings.colocation, enable=True))


def _lints(layer: Document, settings: Settings) -> Iterator[Issue]:
    """Yield what `layer` itself writes that is valid, but does nothing or works against another setting."""
    for notice in not_enabled(layer, settings):
        yield Issue("warning", notice.field, notice.message, frozenset(notice.related))
    yield from (issue_of(notice, layer) for feature in FEATURES for notice in feature.lint(layer, settings))
    yield from _unused_rules(layer)


def _unused_rules(layer: Document) -> Iterator[Issue]:
    """Yield the patterns that an earlier rule shadows. Each is matched as a name, so only a `*` covers a `*`."""
    rules = convert(layer.get("extensions", {}).get("koordlet", {}).get(KEY, []), tuple[AnnotationRule, ...])
    places = ((position, i) for position, rule in enumerate(rules) for i in range(len(rule.namespaces)))
    for position, i in islice(places, _MAX_PATTERNS_COMPARED):
        pattern = rules[position].namespaces[i]
        if (first := next((j for j in range(position) if rules[j].matches(pattern)), None)) is not None:
            field = ("extensions", "koordlet", KEY, position, "namespaces", i)
            yield warning(field, f"it is never used: rule {first} takes these namespaces first")
