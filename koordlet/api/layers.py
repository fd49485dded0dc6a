"""Reads layers of settings, and replaces a broken one with its last good version."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from koordlet.api import names
from koordlet.api.documents import Document, parse_json, read_layer
from koordlet.api.errors import Field, InputError, quoted
from koordlet.api.notices import Notice, Reason, Subject, annotation_field
from koordlet.api.objects import Metadata

MAX_ANNOTATION_BYTES = 16 * 1024
Parse = Callable[[], object]  # returns a layer, or raises InputError


class LayerReader:
    """Reads the layers of one object, once. `good` is what to remember for the next reading."""

    def __init__(self, last_good: Mapping[str, Document]) -> None:
        self._last_good = last_good
        self.good: dict[str, Document] = {}
        self.notices: list[Notice] = []

    def read(
        self, subject: Subject, name: str, kind: type, parse: Parse, field: Field, *, any_case: bool = True
    ) -> Document:
        """Read the layer at `field`. Its `name`, such as "annotation a.b/c", is in messages and in `layers.json`."""
        key = f"{subject.kind} {name}"
        try:
            layer = read_layer(parse(), kind, any_case=any_case)
        except InputError as error:
            kept = self.keep(subject.kind, name, kind)
            fallback = "its last good version stays" if key in self.good else "it is ignored"
            self.warn(subject, f"{name} is broken, and {fallback}: {error}", field)
            return kept
        self.notices += [Notice(Reason.UNKNOWN_SETTING, f"{name}: {m}", subject, field=field) for m in layer.ignored]
        self.good[key] = layer.document
        return layer.document

    def keep(self, object_kind: str, name: str, kind: type) -> Document:
        """Return the last good version of a layer that cannot be read now."""
        key = f"{object_kind} {name}"
        if key in self._last_good:
            # It may come from a file that another release wrote. If it no longer fits its type, there is none.
            with suppress(InputError):
                self.good[key] = read_layer(self._last_good[key], kind, any_case=False).document
        return self.good.get(key, {})

    def warn(self, subject: Subject, message: str, field: Field = ()) -> None:
        self.notices.append(Notice(Reason.INVALID_SETTING, message, subject, field=field))


def read_annotation(reader: LayerReader, subject: Subject, metadata: Metadata, name: str, kind: type) -> Document:
    if name not in metadata.annotations:
        return {}
    parse = partial(parse_json, metadata.annotations[name], MAX_ANNOTATION_BYTES)
    return reader.read(subject, f"annotation {name}", kind, parse, annotation_field(name))


def read_pause(reader: LayerReader, subject: Subject, metadata: Metadata) -> bool:
    text = metadata.annotations.get(names.PAUSE, "false")
    if text.strip().lower() not in ("true", "false"):
        message = f'annotation {names.PAUSE} is {quoted(text)} and is ignored: only "true" pauses'
        reader.warn(subject, message, annotation_field(names.PAUSE))
    return text.strip().lower() == "true"
