"""Multiplexes two ttrpc connections over one socket. Frame boundaries are independent of message boundaries."""

import struct
from collections.abc import Iterator

from msgspec import Struct

PLUGIN, RUNTIME = 1, 2  # each connection is named for the side that serves it
REQUEST, RESPONSE = 1, 2
MAX_MESSAGE_BYTES = 4 * 2**20
_MAX_SENT_BYTES = 4096  # a larger frame overruns the runtime's buffer
_MUX = struct.Struct(">II")
_TTRPC = struct.Struct(">IIBB")


class FrameError(Exception):
    """The peer broke the protocol or refused the plugin, so the connection must be closed."""


class Frame(Struct, frozen=True):
    connection: int
    stream: int
    kind: int
    payload: bytes


def encode(frame: Frame) -> bytes:
    message = _TTRPC.pack(len(frame.payload), frame.stream, frame.kind, 0) + frame.payload
    parts = (message[start : start + _MAX_SENT_BYTES] for start in range(0, len(message), _MAX_SENT_BYTES))
    return b"".join(_MUX.pack(frame.connection, len(part)) + part for part in parts)


class Decoder:
    def __init__(self) -> None:
        self._unread = bytearray()
        self._connections = {PLUGIN: bytearray(), RUNTIME: bytearray()}

    def feed(self, data: bytes) -> Iterator[Frame]:
        self._unread += data
        while len(self._unread) >= _MUX.size:
            connection, length = _MUX.unpack_from(self._unread)
            if connection not in self._connections or length > MAX_MESSAGE_BYTES + _TTRPC.size:
                raise FrameError(f"a frame of {length} bytes for connection {connection}")
            if (part := _take(self._unread, _MUX.size, length)) is None:
                return
            self._connections[connection] += part
            yield from self._messages(connection)

    def _messages(self, connection: int) -> Iterator[Frame]:
        unread = self._connections[connection]
        while len(unread) >= _TTRPC.size:
            length, stream, kind, _flags = _TTRPC.unpack_from(unread)
            if length > MAX_MESSAGE_BYTES:
                raise FrameError(f"a message of {length} bytes; the limit is {MAX_MESSAGE_BYTES}")
            if (payload := _take(unread, _TTRPC.size, length)) is None:
                return
            yield Frame(connection, stream, kind, payload)


def _take(unread: bytearray, header_bytes: int, length: int) -> bytes | None:
    end = header_bytes + length
    if len(unread) < end:
        return None
    body = bytes(unread[header_bytes:end])
    del unread[:end]
    return body
