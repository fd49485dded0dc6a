"""Reads layers of settings, and stands in for a broken one with its last good version."""

from collections.abc import Callable, Mapping

from koordlet.api.documents import Document, Layer
from koordlet.api.errors import InputError
from koordlet.api.notices import Notice, Subject


class LayerReader:
    """For one reading of one object's layers. `good` is what to remember for the next reading."""

    def __init__(self, last_good: Mapping[str, Document]) -> None:
        self._last_good = last_good
        self.good: dict[str, Document] = {}
        self.notices: list[Notice] = []

    def read(self, subject: Subject, name: str, parse: Callable[[], Layer]) -> Document:
        """`name` is the part of the subject that holds the layer, such as "annotation a.b/c"."""
        key = f"{subject.kind} {name}"
        try:
            layer = parse()
        except InputError as error:
            fallback = "its last good version stays" if key in self._last_good else "it is ignored"
            self.warn(subject, f"{name} is broken, and {fallback}: {error}")
            return self.keep(subject.kind, name)
        self.notices += [Notice("UnknownSetting", f"{name}: {remark}", subject) for remark in layer.ignored]
        self.good[key] = layer.document
        return layer.document

    def keep(self, kind: str, name: str) -> Document:
        """The last good version of a layer that cannot be read now."""
        key = f"{kind} {name}"
        if key in self._last_good:
            self.good[key] = self._last_good[key]
        return self.good.get(key, {})

    def warn(self, subject: Subject, message: str) -> None:
        self.notices.append(Notice("InvalidSetting", message, subject))
