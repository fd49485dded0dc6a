"""YAML and JSON to plain documents, within limits.

It takes two steps. `parse` keeps what a loader would lose: a scalar's spelling (`1.10`) and duplicate keys.
`tidy` then checks one object, so that a mistake in it affects no other.
"""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import yaml

from koordlet.api.documents import deeper_than
from koordlet.api.errors import InputError, quoted

MAX_DEPTH = 64
MAX_VALUES = 500_000
MAX_ALIASED_BYTES = 2 * 1024 * 1024
_VALUE_BYTES = 8  # what a value weighs beside its text

_TOO_DEEP = f"nested more than {MAX_DEPTH} deep"
_TOO_MANY = f"more than {MAX_VALUES} values; split the file"
_STRAY_CHARACTER = "a tab, `, @ or % cannot stand here. Indent with spaces, and quote a value that starts with one."
_TEXT_KEYS = frozenset(("name", "namespace", "uid", "nodeName"))
_TEXT_MAPS = frozenset(("labels", "annotations"))
_NULLS = frozenset(("", "~", "null", "Null", "NULL"))
# YAML 1.1, as kubectl reads it.
_TRUE = re.compile("true|True|TRUE|yes|Yes|YES|on|On|ON")
_FALSE = re.compile("false|False|FALSE|no|No|NO|off|Off|OFF")
_OCTAL = re.compile(r"[-+]?0[0-7]{1,30}")
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9_]{0,30}|0x[0-9a-fA-F]{1,30})")
_FLOAT = re.compile(r"[-+]?([0-9]{1,30}(\.[0-9]{0,30})?|\.[0-9]{1,30})([eE][-+]?[0-9]{1,2})?")


class Unquoted(str):
    """A scalar as it was spelled. Where it stands decides whether it is text."""

    __slots__ = ()


class Map(dict[str, Any]):
    __slots__ = ("duplicates",)

    def __init__(self, pairs: Iterable[tuple[str, Any]]) -> None:
        self.duplicates: tuple[str, ...] = ()
        for key, value in pairs:
            if key in self and len(self.duplicates) < 8:
                self.duplicates += (key,)
            self[key] = value

    def part(self, *keys: str) -> "Map":
        """Return the map at this path, or an empty one if there is none."""
        found: object = self
        for key in keys:
            found = found.get(key) if isinstance(found, Map) else None
        return found if isinstance(found, Map) else Map(())


def parse(data: bytes) -> list[Any]:
    """Parse a file into documents that are safe to walk by recursion."""
    # The JSON parser cannot be stopped halfway, and each value follows a comma or a bracket.
    if max(data.count(b","), data.count(b"[") + data.count(b"{")) > MAX_VALUES:
        raise InputError(_TOO_MANY)
    documents = _load(data)
    if any(deeper_than(document, MAX_DEPTH) for document in documents):  # as JSON, or through aliases
        raise InputError(_TOO_DEEP)
    return documents


def _load(data: bytes) -> list[Any]:
    """Load JSON, or else YAML. Both libraries detect the encoding."""
    try:
        # JSON first: it is far quicker, and YAML refuses the way it escapes an emoji.
        return [json.loads(data, object_pairs_hook=Map, parse_float=Unquoted)]
    except RecursionError as error:
        raise InputError(_TOO_DEEP) from error
    except ValueError:
        pass
    try:
        return list(_YamlReader(data).documents())
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""
        problem = f"{error.problem} {error.context or ''}".rstrip()
        raise InputError(place + (_STRAY_CHARACTER if "cannot start any token" in problem else problem)) from error
    except (yaml.YAMLError, UnicodeError) as error:
        raise InputError(f"it is not UTF-8 or UTF-16 text: {str(error).splitlines()[0]}") from error


def tidy(value: Any, place: str = "") -> Any:
    """Convert to plain Python values without nulls. Names, labels and annotations are always text."""
    if isinstance(value, list):
        return [tidy(item, f"{place}[{i}]") for i, item in enumerate(value) if item is not None]
    if not isinstance(value, Map):
        return _typed(value) if isinstance(value, Unquoted) else _checked(value, place)
    if value.duplicates:
        raise InputError(f"{place}: duplicate key {quoted(value.duplicates[0])}".removeprefix(": "))
    all_text = place.removeprefix("metadata.") in _TEXT_MAPS
    tidied = {}
    for key, item in value.items():
        if item is None:
            continue
        inner = f"{place}.{shown(key)}" if place else shown(key)
        if isinstance(item, Map | list):
            if all_text:
                raise InputError(f"{inner}: expected text; put the value in single quotes")
        elif all_text or key in _TEXT_KEYS:
            item = text_of(item)
        tidied[_checked(key, place)] = tidy(item, inner)
    return tidied


def text_of(scalar: object) -> str:
    """Return a scalar as if it had been quoted, and "" for anything else."""
    if isinstance(scalar, str):
        return str(scalar)
    return json.dumps(scalar) if isinstance(scalar, int | float) else ""


def shown(name: str) -> str:
    """Format a name for a message, quoting it only if it is odd."""
    return name if name.isprintable() and len(name) <= 253 else quoted(name)


def _typed(scalar: Unquoted) -> object:
    if _TRUE.fullmatch(scalar) or _FALSE.fullmatch(scalar):
        return bool(_TRUE.fullmatch(scalar))
    if _OCTAL.fullmatch(scalar):
        return int(scalar, 8)
    if _INTEGER.fullmatch(scalar):
        return int(scalar.replace("_", ""), 0)
    return float(scalar) if _FLOAT.fullmatch(scalar) else str(scalar)


def _checked(scalar: Any, place: str) -> Any:
    if isinstance(scalar, str) and not scalar.isascii():
        with suppress(UnicodeEncodeError):
            return scalar.encode().decode()
        raise InputError(f"{place}: {quoted(scalar)} is not valid Unicode")
    return scalar


class _YamlReader:
    """Builds from the parser's events, so that a limit stops the work as soon as it is passed."""

    def __init__(self, data: bytes) -> None:
        self._events: Iterator[Any] = yaml.parse(data, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._values = self._bytes = self._aliased_bytes = 0

    def documents(self) -> Iterator[Any]:
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                yield self._value(next(self._events), 0)

    def _value(self, event: Any, depth: int) -> Any:
        self._values += 1
        if self._values > MAX_VALUES:
            raise _at(event, _TOO_MANY)
        if depth > MAX_DEPTH:
            raise _at(event, _TOO_DEEP)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        bytes_before = self._bytes
        self._bytes += _VALUE_BYTES
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            self._bytes += len(event.value)
            is_text = not event.implicit[0] and (event.tag or ":str").endswith(":str")
            value = event.value if is_text else None if event.value in _NULLS else Unquoted(event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._children(depth)
        else:
            value = self._map(event, self._children(depth))
        if event.anchor:
            self._anchors[event.anchor] = (value, self._bytes - bytes_before)
        return value

    def _children(self, depth: int) -> list[Any]:
        children = []
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            children.append(self._value(event, depth + 1))
        return children

    def _map(self, event: Any, children: list[Any]) -> Map:
        if any(isinstance(key, Map | list) for key in children[::2]):
            raise _at(event, "a key is not text. Is this a template that has not been rendered?")
        built = Map(zip(map(text_of, children[::2]), children[1::2], strict=True))
        merged = built.pop("<<", [])
        for other in merged if isinstance(merged, list) else [merged]:
            if not isinstance(other, Map):
                raise _at(event, "only maps can be merged with <<")
            for key, value in other.items():
                built.setdefault(key, value)
        return built

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise _at(event, f"the alias {quoted(event.anchor)} has no complete anchor before it")
        value, size_bytes = self._anchors[event.anchor]
        self._bytes += size_bytes
        self._aliased_bytes += size_bytes
        if self._aliased_bytes > MAX_ALIASED_BYTES:
            raise _at(event, f"aliases expand to more than {MAX_ALIASED_BYTES // 1024**2} MiB")
        return value


def _at(event: Any, problem: str) -> InputError:
    return InputError(f"line {event.start_mark.line + 1}: {problem}")
