"""Lints that many blocks of settings share: one that nothing turns on, and one for a class that has none."""

from collections.abc import Iterator

import msgspec

from koordlet.api.configmap import COLOCATION_KEY
from koordlet.api.documents import Document
from koordlet.api.errors import Field
from koordlet.api.notices import Notice
from koordlet.api.settings import Settings
from koordlet.features.common.origins import CLASSES, ineffective

_ALWAYS_ON = (CLASSES, "systemClass", "memoryQOS")
_SAMPLING_PREFIX = "metric"  # these keys say how the node is sampled, which holds for its NodeMetric too


def not_enabled(layer: Document, settings: Settings) -> Iterator[Notice]:
    """Yield what a layer writes in a block that is off, unless it has turned the block off itself."""
    colocation = msgspec.to_builtins(settings.colocation, enc_hook=dict)
    return _not_enabled(layer, msgspec.to_builtins(settings.spec) | {COLOCATION_KEY: colocation}, ())


def _not_enabled(written: Document, in_force: Document, field: Field) -> Iterator[Notice]:
    if in_force.get("enable") is not False:
        for key, value in written.items():
            if isinstance(value, dict) and isinstance(in_force.get(key), dict):
                yield from _not_enabled(value, in_force[key], (*field, key))
    elif written.get("enable"):
        if field == (COLOCATION_KEY,):
            message = "has no effect without the cluster's enable: nodes can opt out, not in"
            yield ineffective(message, (*field, "enable"))
    elif "enable" not in written and field != _ALWAYS_ON:
        for key in written:
            if not key.startswith(_SAMPLING_PREFIX):
                yield ineffective("has no effect without enable: true", (*field, key), "enable")


def enabled_blocks(layer: Document, settings: Settings, block: str) -> Iterator[tuple[Field, Document]]:
    """Yield what a layer writes in this block of each class, where the block is enabled."""
    for name, blocks in layer.get(CLASSES, {}).items():
        if block in blocks and settings.asked[CLASSES][name][block].get("enable"):
            yield (CLASSES, name, block), blocks[block]


def unread_classes(layer: Document, settings: Settings, block: str, *unread: str) -> Iterator[Notice]:
    for field, _ in enabled_blocks(layer, settings, block):
        if field[1] in unread:
            yield ineffective(f"has no effect: {field[1]} has no {block}", field)
