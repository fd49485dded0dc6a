"""What a pod's labels and annotations say about evicting it."""

import re
from collections.abc import Mapping

from msgspec import Struct

from koordlet.api import names
from koordlet.api.documents import parse_json
from koordlet.api.errors import InputError, quoted
from koordlet.api.layers import LayerReader
from koordlet.api.notices import Subject, annotation_field
from koordlet.api.objects import Metadata, convert

_MAX_POLICY_BYTES = 4096
_INTEGER = re.compile(r"[+-]?\d{1,10}", flags=re.ASCII)


class EvictionTerms(Struct, frozen=True):
    enabled: bool = False  # admits the pod to the modes that go by priority
    gates: frozenset[str] | None = None  # those that may evict it; None for all
    rank: int = 0  # the lowest goes first
    sub_priority: int | None = None

    def allows(self, gate: str) -> bool:
        return self.gates is None or gate in self.gates


def read_eviction_terms(metadata: Metadata, reader: LayerReader, subject: Subject) -> EvictionTerms:
    def integer(what: str, texts: Mapping[str, str], name: str) -> int | None:
        if name not in texts:
            return None
        if _INTEGER.fullmatch(text := texts[name].strip()) and -(2**31) <= int(text) < 2**31:
            return int(text)
        message = f"{what} {name} is ignored: {quoted(texts[name])} is not a 32-bit integer"
        reader.warn(subject, message, ("metadata", f"{what}s", name))
        return None

    return EvictionTerms(
        enabled=metadata.labels.get(names.EVICTION_ENABLED) == "true",
        gates=_read_gates(metadata, reader, subject),
        rank=integer("annotation", metadata.annotations, names.EVICTION_PRIORITY) or 0,
        sub_priority=integer("label", metadata.labels, names.SUB_PRIORITY),
    )


def _read_gates(metadata: Metadata, reader: LayerReader, subject: Subject) -> frozenset[str] | None:
    """Read the gates that may evict the pod. A broken list allows none, as an eviction cannot be undone."""
    text = metadata.annotations.get(names.EVICTION_POLICY)
    if text is None:
        return None
    try:
        return convert(parse_json(text.strip() or "[]", _MAX_POLICY_BYTES), frozenset[str])
    except InputError as error:
        message = f"annotation {names.EVICTION_POLICY} is broken, so nothing evicts this pod: {error}"
        reader.warn(subject, message, annotation_field(names.EVICTION_POLICY))
        return frozenset()
