"""Reads the files and folders that `koordlet validate` is given."""

import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct

from koordlet.api.errors import InputError
from koordlet.manifests.manifest_file import is_agent_list
from koordlet.manifests.parsing import Map
from koordlet.manifests.reader import HIDDEN, SUFFIXES, Item, is_manifest_name, read_documents, unwrap
from koordlet.validation.findings import Issue, error, warning

STANDARD_INPUT = "-"
_UNRENDERED = warning((), "a chart's templates are passed over; pipe `helm template` to `koordlet validate -`")


class File(Struct, frozen=True):
    name: str
    items: tuple[Item, ...] = ()
    issue: Issue | None = None  # why it is not read


def read_files(arguments: Sequence[str]) -> Iterator[File]:
    seen: set[str] = set()
    for argument in arguments:
        is_folder = argument != STANDARD_INPUT and os.path.isdir(argument)
        skipped: list[File] = []
        paths = list(_walk(argument, skipped)) if is_folder else [argument]
        yield from skipped
        found = bool(skipped) or not is_folder
        for path in paths:
            if (real := os.path.realpath(path)) in seen:
                found = True
            else:
                seen.add(real)
                yield (file := _read_file(path, named=not is_folder))
                found = found or bool(file.items or file.issue)
        if not found:
            yield _failed(argument, f"the folder holds no file that ends in {', '.join(SUFFIXES)} and is a manifest")


def _failed(path: str, problem: str) -> File:
    return File(path, issue=error((), problem))


def _walk(top: str, skipped: list[File]) -> Iterator[str]:
    def unlisted(problem: OSError) -> None:
        skipped.append(_failed(str(problem.filename), f"cannot read it: {problem.strerror}"))

    for folder, folders, files in os.walk(top, onerror=unlisted):
        folders[:] = sorted(name for name in folders if not name.startswith(HIDDEN))
        if "Chart.yaml" in files and "templates" in folders:
            folders.remove("templates")
            skipped.append(File(os.path.join(folder, "templates"), issue=_UNRENDERED))
        for name in sorted(files):
            path = os.path.join(folder, name)
            # A pipe would never end. A dangling link is worth an error.
            readable = os.path.isfile(path) or not os.path.exists(path)
            if readable and is_manifest_name(name):
                yield path


def _read_file(path: str, *, named: bool) -> File:
    try:
        if path == STANDARD_INPUT:
            documents = read_documents(sys.stdin.buffer)
        else:
            with open(path, "rb") as file:
                documents = read_documents(file)
    except OSError as problem:
        return _failed(path, f"cannot read it: {problem.strerror}")
    except InputError as problem:
        return _failed(path, str(problem))
    if path == STANDARD_INPUT and not any(documents):
        return _failed(path, "it is empty; did the command before the pipe fail?")
    return File(path, tuple(item for item in unwrap(documents, _is_list) if named or _is_manifest(item.document)))


def _is_list(item: Item) -> bool:
    """Return whether to open a List. One of any kind may hold pod templates."""
    return isinstance(item.document.get("items"), list) or is_agent_list(item)


def _is_manifest(document: Any) -> bool:
    """Return whether a document is an object. A folder may also hold a chart's values, a dashboard or a JSON patch."""
    return isinstance(document, Map) and ("metadata" in document or {"apiVersion", "kind"} <= document.keys())
