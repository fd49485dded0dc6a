"""The objects in one manifest file."""

import difflib
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from koordlet.api.configmap import CONFIG_KEYS
from koordlet.api.errors import InputError, quoted
from koordlet.api.names import CONFIG_MAP, NAMESPACE
from koordlet.api.objects import ConfigMap, Node, NodeSLO, Pod, convert, object_key
from koordlet.cluster.latest import Object
from koordlet.manifests.parsing import Map, parse, shown, text_of, tidy

_KINDS: dict[str, type[Object]] = {"Node": Node, "Pod": Pod, "NodeSLO": NodeSLO, "ConfigMap": ConfigMap}
_MAX_LIST_DEPTH = 4
_SLO_GROUP = "slo.koordinator.sh"
_BODIES = {"NodeSLO": "spec", "ConfigMap": "data"}  # an object may lack these, so a slip would pass for an empty one
_OTHER_FIELDS = frozenset(("apiVersion", "kind", "metadata", "status", "binaryData", "immutable"))
MAX_PROBLEMS = 50  # that are named, for a file and for the folder
NO_NODE = "/"  # no node has this name


class Key(Struct, frozen=True):
    kind: str
    name: str  # a pod's has its namespace in front

    def __str__(self) -> str:
        return f"{self.kind} {shown(self.name)}"


class Found(Struct, frozen=True):
    key: Key
    node_name: str  # whose it is; empty if it is any node's, and NO_NODE if it is misnamed
    good: Object | None
    problem: str = ""


class Contents(Struct, frozen=True):
    found: tuple[Found, ...] = ()
    problems: tuple[str, ...] = ()  # parts of the file that could be any object
    blank: bool = False  # no bytes at all, as in the midst of a rewrite


def read_contents(data: bytes) -> Contents:
    try:
        documents = parse(data)
    except InputError as error:
        return Contents(problems=(str(error),))
    found: list[Found] = []
    problems: list[str] = []
    for i, document in enumerate(documents, 1):
        for part in read_document(document, f"document {i}", "", 0):
            if isinstance(part, Found):
                found.append(part)
            elif len(problems) < MAX_PROBLEMS:
                problems.append(part)
    return Contents(tuple(found), tuple(problems), blank=not data)


def read_document(document: Any, place: str, listed_kind: str, depth: int) -> Iterator[Found | str]:
    """Each object of ours in a document, or what is wrong with a part that cannot be identified."""
    if document is None or document == {}:
        return
    if not isinstance(document, Map):
        yield f"{place}: expected an object with a kind and metadata"
        return
    kind = text_of(document.get("kind")) or listed_kind
    group = text_of(document.get("apiVersion")).rpartition("/")[0]
    meant = _nearest_kind(kind)
    if "kind" in document.duplicates:
        yield f"{place}: duplicate key 'kind'. Is a `---` line missing between two objects?"
    elif not kind:
        yield f"{place}: kind is missing"
    elif not (kind.isascii() and kind.replace("-", "").isalnum()):
        yield f"{place}: kind is {quoted(kind)}, which is not the name of a kind"
    elif group and group != _SLO_GROUP and not kind.lower().startswith("nodeslo"):
        if kind in _KINDS and "." not in group:  # other projects have a kind Node too, but their groups have a dot
            yield f"{place}: apiVersion is {quoted(text_of(document['apiVersion']))}, but that of a {kind} is v1"
    elif kind.endswith("List") and kind.removesuffix("List") in ("", *_KINDS):
        yield from _read_list(document, place, kind.removesuffix("List"), depth)
    elif kind == meant:
        yield from _read_object(document, place, kind)
    elif meant:
        yield f"{place}: kind is {quoted(kind)}; did you mean {meant}?"


def _nearest_kind(kind: str) -> str | None:
    names = {name.lower(): name for name in _KINDS}
    return next((names[near] for near in difflib.get_close_matches(kind[:100].lower(), names, 1, 0.85)), None)


def _read_list(document: Map, place: str, listed_kind: str, depth: int) -> Iterator[Found | str]:
    items = document.get("items") or []
    if document.duplicates:
        yield f"{place}: duplicate key {quoted(document.duplicates[0])}"
    elif not isinstance(items, list):
        yield f"{place}: items: expected a list"
    elif depth >= _MAX_LIST_DEPTH:
        yield f"{place}: lists are nested more than {_MAX_LIST_DEPTH} deep"
    else:
        for i, item in enumerate(items):
            yield from read_document(item, f"{place}, items[{i}]", listed_kind, depth + 1)


def _read_object(document: Map, place: str, kind: str) -> Iterator[Found | str]:
    name, namespace = (_peek(document, "metadata", field) for field in ("name", "namespace"))
    if not name:
        yield f"{place}: {kind}: metadata.name is missing"
        return
    if kind == "ConfigMap" and (name != CONFIG_MAP or namespace not in ("", NAMESPACE)):
        data = document.get("data")
        if name == CONFIG_MAP or (isinstance(data, Map) and not CONFIG_KEYS.isdisjoint(data)):
            yield Found(Key(kind, f"{namespace}/{name}".removeprefix("/")), NO_NODE, None)
        return
    key = Key(kind, object_key(namespace, name) if kind == "Pod" else name)
    node_name = {"Pod": _peek(document, "spec", "nodeName"), "ConfigMap": ""}.get(kind, name)
    try:
        _check_body(document, kind)
        yield Found(key, node_name, convert(tidy(document), _KINDS[kind]))
    except InputError as error:
        yield Found(key, node_name, None, str(error))


def stray_keys(document: Map, kind: str) -> list[str]:
    """Those beside a NodeSLO's spec or a ConfigMap's data."""
    return sorted(document.keys() - _OTHER_FIELDS - {_BODIES[kind]}) if kind in _BODIES else []


def _check_body(document: Map, kind: str) -> None:
    body = _BODIES.get(kind)
    if body and not document.get(body) and (strays := stray_keys(document, kind)):
        raise InputError(f"it has no {body}, but an unknown key {quoted(strays[0])}; check spelling and indentation")


def _peek(document: Map, part: str, field: str) -> str:
    inner = document.get(part)
    return text_of(inner.get(field)) if isinstance(inner, Map) else ""
