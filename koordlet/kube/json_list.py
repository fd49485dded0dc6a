"""Splits a list's JSON into its items as it arrives, so that only one is in memory at a time."""

import re
from collections.abc import Iterator

import msgspec
from msgspec import Raw

from koordlet.api.errors import InputError
from koordlet.api.nesting import end_of_nested
from koordlet.api.objects import decode_json
from koordlet.kube.answers import MAX_OBJECT_BYTES, too_large

_NEXT_BYTE = re.compile(rb"\s*(\S)")
# msgspec cannot decode a prefix, but it says how far it had read when it found more than one value.
_TRAILING = re.compile(r"trailing characters \(byte (\d+)\)")
_DECODER = msgspec.json.Decoder(Raw)


class JsonList:
    """Raises InputError unless the chunks make up a whole list."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self.metadata = Raw(b"null")  # known after the last item, as a custom resource's list ends with it
        self._chunks = chunks
        self._unread = bytearray()

    def __iter__(self) -> Iterator[Raw]:
        has_items = False
        for _ in self._members(b"{", b"}"):
            key = decode_json(self._value(), str)
            self._expect(b":")
            has_items |= key == "items"
            if key == "metadata":
                self.metadata = self._value()
            elif key != "items":
                self._value()
            elif self._peek() == b"n":
                decode_json(self._value(), type(None))
            else:
                yield from (self._value() for _ in self._members(b"[", b"]"))
        # Only an answer that is read to its end leaves a connection that can be used again.
        while self._read_more():
            pass
        if self._unread.strip() or not has_items:
            raise InputError("it is not a list")

    def _members(self, opening: bytes, closing: bytes) -> Iterator[None]:
        """Stop before each member of a map or a list, for the caller to read it."""
        self._expect(opening)
        if self._peek() != closing:
            yield
            while self._peek() != closing:
                self._expect(b",")
                yield
        self._expect(closing)

    def _value(self) -> Raw:
        while (end := self._end_of_value()) is None:
            self._need_more()
        value = Raw(self._unread[:end])
        del self._unread[:end]
        return value

    def _end_of_value(self) -> int | None:
        try:
            _DECODER.decode(self._unread)
        except msgspec.DecodeError as error:
            trailing = _TRAILING.search(str(error))
            return int(trailing[1]) - 1 if trailing else None
        except RecursionError:
            return end_of_nested(self._unread)
        return None  # something must follow it, and a number may go on

    def _peek(self) -> bytes:
        while not (match := _NEXT_BYTE.match(self._unread)):
            self._need_more()
        return bytes(match[1])

    def _expect(self, byte: bytes) -> None:
        if self._peek() != byte:
            raise InputError(f"expected {byte.decode()}")
        del self._unread[: self._unread.index(byte) + 1]

    def _need_more(self) -> None:
        if not self._read_more():
            raise InputError("it is cut short or malformed")

    def _read_more(self) -> bool:
        """Double what is unread, so that a large item is scanned only a few times. Return whether there was more."""
        had_bytes = len(self._unread)
        if had_bytes > MAX_OBJECT_BYTES:
            raise too_large("an object", MAX_OBJECT_BYTES)
        for chunk in self._chunks:
            self._unread += chunk
            if len(self._unread) > min(2 * had_bytes, MAX_OBJECT_BYTES):
                break
        return len(self._unread) > had_bytes
