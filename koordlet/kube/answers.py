"""Reads the API server's answers, within limits on their size. The limits count bytes after decompression."""

import math
import time
from collections.abc import Generator, Iterator
from contextlib import closing, suppress

import urllib3
from urllib3.connection import HTTPConnection

from koordlet.kube.errors import UnavailableError

MIB = 2**20
# No pod's author can reach this: the server stores at most 2 MiB, and JSON spells a byte with at most six.
MAX_OBJECT_BYTES = 16 * MIB
MAX_LIST_BYTES = 256 * MAX_OBJECT_BYTES  # it only ends a list that never would, as a list is not held in memory
MAX_ERROR_BYTES = MIB
_CHUNK_BYTES = 64 * 1024


def too_large(what: str, max_bytes: int) -> UnavailableError:
    return UnavailableError(f"the API server sent {what} of more than {max_bytes // MIB} MiB, which is the limit")


def chunks_of(response: urllib3.BaseHTTPResponse, max_bytes: float) -> Generator[bytes, None, None]:
    """Yield the body. A connection with some of it unread is closed."""
    read_bytes = 0
    try:
        for chunk in response.stream(_CHUNK_BYTES, decode_content=True):
            read_bytes += len(chunk)
            if read_bytes > max_bytes:
                raise too_large("an answer", int(max_bytes))
            yield chunk
    finally:
        response.close()
        response.release_conn()


class Stream:
    def __init__(self, response: urllib3.BaseHTTPResponse, deadline_s: float) -> None:
        self.silence_s = deadline_s  # the longest wait for more. The reader may shorten it as it goes.
        self.timed_out = False
        self._response = response
        self._ends_at_s = time.monotonic() + deadline_s

    def lines(self) -> Iterator[bytes]:
        """Yield lines until the server ends the watch, the connection breaks or time runs out."""
        begun = bytearray()
        try:
            with closing(chunks_of(self._response, math.inf)) as chunks:
                for chunk in chunks:
                    *ends, rest = chunk.split(b"\n")
                    for end in ends:
                        line, begun = b"".join((begun, end)), bytearray()
                        yield line
                    begun += rest
                    if len(begun) > MAX_OBJECT_BYTES:
                        raise too_large("an event", MAX_OBJECT_BYTES)
                    if (left_s := self._ends_at_s - time.monotonic()) <= 0:
                        return
                    if isinstance(connection := self._response.connection, HTTPConnection) and connection.sock:
                        connection.sock.settimeout(min(left_s, self.silence_s))
            if begun:
                yield bytes(begun)
        except (urllib3.exceptions.HTTPError, OSError) as error:
            self.timed_out = isinstance(error, urllib3.exceptions.ReadTimeoutError)

    def abort(self) -> None:
        """End the stream from any thread. `close()` would wait for the read."""
        with suppress(OSError, RuntimeError, ValueError):  # it has ended already
            self._response.shutdown()
