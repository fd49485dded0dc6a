"""Picks out and decodes the agent's objects in one manifest file."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from koordlet.api import kinds
from koordlet.api.configmap import CONFIG_KEYS
from koordlet.api.documents import did_you_mean
from koordlet.api.errors import InputError, quoted
from koordlet.api.names import CONFIG_MAP, NAMESPACE
from koordlet.api.objects import Pod, Wire, convert, object_key
from koordlet.api.trimming import trimmed
from koordlet.manifests.parsing import Map, parse, shown, text_of, tidy
from koordlet.manifests.reader import Item, unwrap

_KINDS = (kinds.NODE.name, kinds.POD.name, kinds.NODE_SLO.name, kinds.CONFIG_MAP.name)
_BODIES = {"NodeSLO": "spec", "ConfigMap": "data"}  # an object may lack these, so a typo would pass for an empty one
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
    good: Wire | None
    problem: str = ""


class Contents(Struct, frozen=True):
    found: tuple[Found, ...] = ()
    problems: tuple[str, ...] = ()  # parts of the file that could be any object
    blank: bool = False  # nothing but white space, as in the midst of a rewrite
    ended: bool = False  # it holds only pods that have ended


def read_contents(data: bytes) -> Contents:
    try:
        documents = parse(data)
    except InputError as error:
        return Contents(problems=(str(error),))
    found: list[Found] = []
    problems: list[str] = []
    for item in unwrap(documents, is_agent_list):
        for part in read_document(item):
            if isinstance(part, Found):
                found.append(replace(part, good=part.good and trimmed(part.good)))
            elif len(problems) < MAX_PROBLEMS:
                problems.append(f"{item.place}: {part}")
    ended = bool(found) and not problems and all(isinstance(each.good, Pod) and not each.good.active for each in found)
    return Contents(tuple(found), tuple(problems), blank=not data.strip(), ended=ended)


def is_agent_list(item: Item) -> bool:
    """Return whether a List may hold objects that the agent reads."""
    return item.kind.removesuffix("List") in ("", *_KINDS) and not _foreign_group(item)


def read_document(item: Item) -> Iterator[Found | str]:
    """Yield the object if the agent reads its kind, or the problem if it cannot be identified."""
    if item.problem:
        yield item.problem
    elif not ((kind := item.kind).isascii() and kind.replace("-", "").isalnum()):
        yield f"kind is {quoted(kind)}, which is not the name of a kind"
    elif group := _foreign_group(item):
        if kind in _KINDS and "." not in group:  # other projects have a kind Node too, but their groups have a dot
            yield f"apiVersion is {quoted(text_of(item.document['apiVersion']))}, but that of a {kind} is v1"
    elif kind in _KINDS:
        yield from _read_object(item.document, kind)
    elif hint := did_you_mean(kind, _KINDS, 0.85):
        yield f"kind is {quoted(kind)}{hint}"


def _foreign_group(item: Item) -> str:
    """Return the item's API group, unless the agent reads from it."""
    group = text_of(item.document.get("apiVersion")).rpartition("/")[0]
    return "" if group == kinds.NODE_SLO.group or item.kind.lower().startswith("nodeslo") else group


def _read_object(document: Map, kind: str) -> Iterator[Found | str]:
    name, namespace = (text_of(document.part("metadata").get(field)) for field in ("name", "namespace"))
    if not name:
        yield f"{kind}: metadata.name is missing"
        return
    if kind == "ConfigMap" and (name != CONFIG_MAP or namespace not in ("", NAMESPACE)):
        if name == CONFIG_MAP or not CONFIG_KEYS.isdisjoint(document.part("data")):
            yield Found(Key(kind, f"{namespace}/{name}".removeprefix("/")), NO_NODE, None)
        return
    key = Key(kind, object_key(namespace, name) if kind == "Pod" else name)
    node_name = {"Pod": text_of(document.part("spec").get("nodeName")), "ConfigMap": ""}.get(kind, name)
    try:
        _check_body(document, kind)
        yield Found(key, node_name, convert(tidy(document), kinds.BY_NAME[kind].schema))
    except InputError as error:
        yield Found(key, node_name, None, str(error))


def stray_keys(document: Map, kind: str) -> list[str]:
    """Return the unknown keys beside a NodeSLO's spec or a ConfigMap's data."""
    return sorted(document.keys() - _OTHER_FIELDS - {_BODIES[kind]}) if kind in _BODIES else []


def _check_body(document: Map, kind: str) -> None:
    body = _BODIES.get(kind)
    if body and not document.get(body) and (strays := stray_keys(document, kind)):
        raise InputError(f"it has no {body}, but an unknown key {quoted(strays[0])}; check spelling and indentation")
