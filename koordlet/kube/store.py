"""The cached objects of one kind, decoded one by one so that a bad one spoils only itself."""

from collections.abc import Iterable

from msgspec import Raw, Struct

from koordlet.api.errors import InputError
from koordlet.api.notices import Notice, Reason, Subject
from koordlet.api.objects import Pod, Wire, decode_json
from koordlet.cluster.latest import Object, keep_if_same
from koordlet.cluster.trimming import trimmed


class Identity(Wire, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""


class Header(Wire, frozen=True):
    metadata: Identity


class Entry(Struct, frozen=True):
    good: Object | None  # the last version that could be read
    notice: Notice | None = None


class Store:
    """Only its watcher changes it. `entries` is replaced, never edited, so others may read it at any time."""

    def __init__(self, kind: type[Object]) -> None:
        self._kind = kind
        self.listed = False
        self.entries: dict[tuple[str, str], Entry] = {}

    def replace(self, items: Iterable[Raw]) -> None:
        self.entries = dict(self._read(item) for item in items)
        self.listed = True

    def put(self, item: Raw) -> None:
        key, entry = self._read(item)
        self.entries = {**self.entries, key: entry}

    def remove(self, identity: Identity) -> None:
        gone = (identity.namespace, identity.name)
        self.entries = {key: entry for key, entry in self.entries.items() if key != gone}

    def _read(self, item: Raw) -> tuple[tuple[str, str], Entry]:
        try:
            identity = decode_json(item, Header).metadata
        except InputError:
            identity = Identity()
        key = (identity.namespace, identity.name)
        old = self.entries[key].good if key in self.entries else None
        try:
            new = decode_json(item, self._kind)
            return key, Entry(keep_if_same(old, trimmed(new) if isinstance(new, Pod) else new))
        except (ValueError, RecursionError) as error:
            if old and old.metadata.uid != identity.uid:
                old = None  # an earlier object of the same name
            kind = self._kind.__name__
            subject = Subject(kind, *key, identity.uid) if identity.name else None
            outcome = "its last good version stays in force" if old else "it is left alone"
            message = f"cannot read this {kind}: {error}; {outcome}"
            return key, Entry(old, Notice(Reason.INVALID_OBJECT, message, subject))
