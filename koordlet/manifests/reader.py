"""Reads a file of manifests and unwraps its Lists, for the agent and for every command."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO

from msgspec import Struct
from msgspec.structs import replace

from koordlet.api.errors import InputError, quoted
from koordlet.manifests.parsing import Map, parse, text_of

MAX_FILE_BYTES = 16 * 1024 * 1024
MAX_NESTING = 4  # of Lists within Lists
SUFFIXES = (".yaml", ".yml", ".json")
HIDDEN = (".", "#", "~")  # prefixes of hidden files, and of what editors leave behind


class Item(Struct, frozen=True):
    """One document, or one item of a List."""

    place: str
    listed_kind: str  # Pod in a PodList, whose items need not name their kind
    document: Any  # a Map, unless there is a problem
    problem: str = ""

    @property
    def kind(self) -> str:
        return text_of(self.document.get("kind")) or self.listed_kind


def is_manifest_name(name: str) -> bool:
    return not name.startswith(HIDDEN) and name.lower().endswith(SUFFIXES)


def check_size(size_bytes: int) -> None:
    if size_bytes > MAX_FILE_BYTES:
        raise InputError(f"it is larger than {MAX_FILE_BYTES // 1024**2} MiB")


def read_documents(file: BinaryIO) -> list[Any]:
    check_size(len(data := file.read(MAX_FILE_BYTES + 1)))
    return parse(data)


def unwrap(documents: Iterable[Any], is_list: Callable[[Item], bool], max_depth: int = MAX_NESTING) -> Iterator[Item]:
    """Yield each object that is not empty. `is_list` says whether to open one whose kind ends in `List`."""

    def visit(item: Item, depth: int) -> Iterator[Item]:
        document = item.document
        if document is None or document == {}:
            return
        if not isinstance(document, Map):
            yield replace(item, problem="expected an object with a kind and metadata")
        elif "kind" in document.duplicates:
            yield replace(item, problem="duplicate key 'kind'. Is a `---` line missing between two objects?")
        elif not item.kind:
            yield replace(item, problem="kind is missing")
        elif not (item.kind.endswith("List") and is_list(item)):
            yield item
        elif document.duplicates:
            yield replace(item, problem=f"duplicate key {quoted(document.duplicates[0])}")
        elif not isinstance(children := document.get("items") or [], list):
            yield replace(item, problem="items: expected a list")
        elif depth >= max_depth:
            yield replace(item, problem=f"lists are nested more than {max_depth} deep")
        else:
            for i, child in enumerate(children):
                yield from visit(Item(f"{item.place}, items[{i}]", item.kind.removesuffix("List"), child), depth + 1)

    for number, document in enumerate(documents, 1):
        yield from visit(Item(f"document {number}", "", document), 0)
