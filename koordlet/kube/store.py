"""The cached objects of one kind. Each is decoded by itself, so that a bad one affects no other."""

import threading
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

from msgspec import Raw, Struct

from koordlet.api.errors import InputError
from koordlet.api.kinds import Kind
from koordlet.api.notices import Subject
from koordlet.api.nulls import decode_object
from koordlet.api.objects import Identity, keep_if_same
from koordlet.kube.listing import read_identity

V = TypeVar("V")
_Key = tuple[str, str]  # namespace and name


class Unreadable(Struct, frozen=True):
    subject: Subject
    cause: str
    kept: bool  # the store still has its last good version


class Store(Generic[V]):
    """Holds what `transform` returns for each object, unless that is None.

    One thread writes, and any may read. A value that has not changed stays the same Python object.
    `keep_last_good` needs values that have the object's metadata.
    """

    def __init__(
        self, kind: Kind[Any], transform: Callable[[Any], V | None] = lambda each: each, *, keep_last_good: bool = False
    ) -> None:
        self.synced = False  # set once the first list is in
        self._kind, self._transform, self._keep_last_good = kind, transform, keep_last_good
        self._values: dict[_Key, V] = {}
        self._unreadable: dict[_Key, Unreadable] = {}
        self._lock = threading.Lock()

    def values(self) -> list[V]:
        return self.read()[0]

    def get(self, name: str, namespace: str = "") -> V | None:
        return self._values.get((namespace, name))

    def unreadable(self) -> list[Unreadable]:
        with self._lock:
            return list(self._unreadable.values())

    def read(self) -> tuple[list[V], list[Unreadable]]:
        """Return the values and the unreadable objects of one moment."""
        with self._lock:
            return list(self._values.values()), list(self._unreadable.values())

    def replace(self, items: Iterable[Raw]) -> None:
        values, unreadable = {}, {}
        for key, value, failure in map(self._decode, items):
            if value is not None:
                values[key] = value
            if failure:
                unreadable[key] = failure
        with self._lock:
            self._values, self._unreadable = values, unreadable
        self.synced = True

    def put(self, item: Raw) -> bool:
        """Add or update an object, and return whether the store changed."""
        return self._set(*self._decode(item))

    def remove(self, identity: Identity) -> bool:
        """Delete an object, and return whether the store changed."""
        return self._set((identity.namespace, identity.name), None, None)

    def _set(self, key: _Key, value: V | None, failure: Unreadable | None) -> bool:
        if self._values.get(key) is value and self._unreadable.get(key) == failure:
            return False
        with self._lock:
            _assign(self._values, key, value)
            _assign(self._unreadable, key, failure)
        return True

    def _decode(self, item: Raw) -> tuple[_Key, V | None, Unreadable | None]:
        try:
            decoded = decode_object(item, self._kind.schema)
            key = (decoded.metadata.namespace, decoded.metadata.name)
            return key, keep_if_same(self._values.get(key), self._transform(decoded)), None
        except (InputError, RecursionError) as error:  # an untyped field can be too deep to compare
            identity = read_identity(item)
            key = (identity.namespace, identity.name)
            old: Any = self._values.get(key) if self._keep_last_good else None
            if old and old.metadata.uid != identity.uid:
                old = None  # an earlier object of the same name
            return key, old, Unreadable(Subject(self._kind.name, *key, identity.uid), str(error), old is not None)


def _assign(table: dict[_Key, V], key: _Key, value: V | None) -> None:
    if value is None:
        table.pop(key, None)
    else:
        table[key] = value
