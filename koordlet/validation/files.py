"""From the command's arguments to the documents in them."""

import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

from msgspec import Struct

from koordlet.api.errors import InputError
from koordlet.cluster.folder import MAX_FILE_BYTES
from koordlet.cluster.parsing import Map, parse, text_of

STANDARD_INPUT = "-"
_SUFFIXES = (".yaml", ".yml", ".json")
_HIDDEN = (".", "#", "~")  # also what editors leave behind
_MOST_LIST_DEPTH = 4


class Item(Struct, frozen=True):
    """One document, or one item of a List."""

    place: str
    listed_kind: str
    document: Any


class File(Struct, frozen=True):
    name: str
    items: tuple[Item, ...] = ()
    problem: str = ""


def read_files(arguments: Sequence[str]) -> Iterator[File]:
    seen: set[str] = set()
    for argument in arguments:
        is_folder = argument != STANDARD_INPUT and os.path.isdir(argument)
        unlisted: list[OSError] = []
        paths = list(_walk(argument, unlisted)) if is_folder else [argument]
        yield from (File(str(each.filename), problem=f"cannot read it: {each.strerror}") for each in unlisted)
        if not paths and not unlisted:
            yield File(argument, problem=f"the folder holds no file that ends in {', '.join(_SUFFIXES)}")
        for path in paths:
            if (real := os.path.realpath(path)) not in seen:
                seen.add(real)
                yield _read_file(path, named=not is_folder)


def _walk(top: str, unlisted: list[OSError]) -> Iterator[str]:
    for folder, folders, files in os.walk(top, onerror=unlisted.append):
        folders[:] = sorted(name for name in folders if not name.startswith(_HIDDEN))
        for name in sorted(files):
            path = os.path.join(folder, name)
            # A pipe would never end. A dangling link is worth an error.
            readable = os.path.isfile(path) or not os.path.exists(path)
            if readable and name.lower().endswith(_SUFFIXES) and not name.startswith(_HIDDEN):
                yield path


def _read_file(path: str, *, named: bool) -> File:
    try:
        if path == STANDARD_INPUT:
            documents = _parse(sys.stdin.buffer)
        else:
            with open(path, "rb") as file:
                documents = _parse(file)
    except OSError as error:
        return File(path, problem=f"cannot read it: {error.strerror}")
    except InputError as error:
        return File(path, problem=str(error))
    if path == STANDARD_INPUT and not any(documents):
        return File(path, problem="it is empty; did the command before the pipe fail?")
    items = (item for i, document in enumerate(documents, 1) for item in _items(document, f"document {i}", "", 0))
    return File(path, tuple(item for item in items if named or _is_manifest(item.document)))


def _parse(file: BinaryIO) -> list[Any]:
    if len(data := file.read(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
        raise InputError(f"it is larger than {MAX_FILE_BYTES // 1024**2} MiB")
    return parse(data)


def _items(document: Any, place: str, listed_kind: str, depth: int) -> Iterator[Item]:
    """Lists of any kind are opened. A damaged one is handed on whole, for the agent's reader to say what is wrong."""
    kind = text_of(document.get("kind")) if isinstance(document, Map) and not document.duplicates else ""
    if kind.endswith("List") and isinstance(document.get("items"), list) and depth < _MOST_LIST_DEPTH:
        for i, item in enumerate(document["items"]):
            yield from _items(item, f"{place}, items[{i}]", kind.removesuffix("List"), depth + 1)
    else:
        yield Item(place, listed_kind, document)


def _is_manifest(document: Any) -> bool:
    """A folder may also hold a chart's values, a dashboard or a JSON patch."""
    return isinstance(document, Map) and ("metadata" in document or {"apiVersion", "kind"} <= document.keys())
