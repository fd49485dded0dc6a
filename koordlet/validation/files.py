"""From the command's arguments to the documents in them."""

import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

from msgspec import Struct

from koordlet.api.errors import InputError
from koordlet.manifests.folder import MAX_FILE_BYTES
from koordlet.manifests.parsing import Map, parse, text_of
from koordlet.validation.findings import Remark, error, warning

STANDARD_INPUT = "-"
_SUFFIXES = (".yaml", ".yml", ".json")
_HIDDEN = (".", "#", "~")  # also what editors leave behind
_MAX_LIST_DEPTH = 4
_UNRENDERED = warning((), "a chart's templates are passed over; pipe `helm template` to `koordlet validate -`")


class Item(Struct, frozen=True):
    """One document, or one item of a List."""

    place: str
    listed_kind: str
    document: Any


class File(Struct, frozen=True):
    name: str
    items: tuple[Item, ...] = ()
    remark: Remark | None = None  # why it is not read


def read_files(arguments: Sequence[str]) -> Iterator[File]:
    seen: set[str] = set()
    for argument in arguments:
        is_folder = argument != STANDARD_INPUT and os.path.isdir(argument)
        passed_over: list[File] = []
        paths = list(_walk(argument, passed_over)) if is_folder else [argument]
        yield from passed_over
        found = bool(passed_over) or not is_folder
        for path in paths:
            if (real := os.path.realpath(path)) in seen:
                found = True
            else:
                seen.add(real)
                yield (file := _read_file(path, named=not is_folder))
                found = found or bool(file.items or file.remark)
        if not found:
            yield _failed(argument, f"the folder holds no file that ends in {', '.join(_SUFFIXES)} and is a manifest")


def _failed(path: str, problem: str) -> File:
    return File(path, remark=error((), problem))


def _walk(top: str, passed_over: list[File]) -> Iterator[str]:
    def unlisted(problem: OSError) -> None:
        passed_over.append(_failed(str(problem.filename), f"cannot read it: {problem.strerror}"))

    for folder, folders, files in os.walk(top, onerror=unlisted):
        folders[:] = sorted(name for name in folders if not name.startswith(_HIDDEN))
        if "Chart.yaml" in files and "templates" in folders:
            folders.remove("templates")
            passed_over.append(File(os.path.join(folder, "templates"), remark=_UNRENDERED))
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
    except OSError as problem:
        return _failed(path, f"cannot read it: {problem.strerror}")
    except InputError as problem:
        return _failed(path, str(problem))
    if path == STANDARD_INPUT and not any(documents):
        return _failed(path, "it is empty; did the command before the pipe fail?")
    items = (item for i, document in enumerate(documents, 1) for item in _items(document, f"document {i}", "", 0))
    return File(path, tuple(item for item in items if named or _is_manifest(item.document)))


def _parse(file: BinaryIO) -> list[Any]:
    if len(data := file.read(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
        raise InputError(f"it is larger than {MAX_FILE_BYTES // 1024**2} MiB")
    return parse(data)


def _items(document: Any, place: str, listed_kind: str, depth: int) -> Iterator[Item]:
    """Lists of any kind are opened. A damaged one is handed on whole, for the agent's reader to say what is wrong."""
    kind = text_of(document.get("kind")) if isinstance(document, Map) and not document.duplicates else ""
    if kind.endswith("List") and isinstance(document.get("items"), list) and depth < _MAX_LIST_DEPTH:
        for i, item in enumerate(document["items"]):
            yield from _items(item, f"{place}, items[{i}]", kind.removesuffix("List"), depth + 1)
    else:
        yield Item(place, listed_kind, document)


def _is_manifest(document: Any) -> bool:
    """A folder may also hold a chart's values, a dashboard or a JSON patch."""
    return isinstance(document, Map) and ("metadata" in document or {"apiVersion", "kind"} <= document.keys())
