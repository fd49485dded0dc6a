"""Fetches a pod's page of metrics: by plain HTTP, without credentials, proxies, redirects or compression."""

import io
import socket
import time
from contextlib import closing, suppress
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPResponse
from ipaddress import ip_address
from typing import Any, cast

from koordlet.api.errors import InputError, quoted

TIMEOUT_S = 1
MAX_ANSWER_BYTES = 2 * 2**20
_HEADERS = {"Accept": "text/plain; version=0.0.4", "User-Agent": "koordlet"}


class _BoundedReader(io.RawIOBase):
    """Bounds a whole answer. A socket's timeout bounds only silence, and http.client believes the sizes it is told."""

    def __init__(self, source: socket.socket, deadline_s: float) -> None:
        self._source, self._deadline_s, self._left_bytes = source, deadline_s, MAX_ANSWER_BYTES

    def makefile(self, _mode: str) -> io.BufferedReader:
        return io.BufferedReader(self)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if (left_s := self._deadline_s - time.monotonic()) <= 0:
            raise TimeoutError
        self._source.settimeout(left_s)
        self._left_bytes -= (size := self._source.recv_into(buffer))
        if self._left_bytes < 0:
            raise InputError(f"its page has over {MAX_ANSWER_BYTES >> 20} MiB")
        return size


def fetch(address: str, port: int, path: str) -> bytes:
    """Return the page, or raise InputError."""
    deadline_s = time.monotonic() + TIMEOUT_S
    try:
        with closing(HTTPConnection(pod_address(address), port, timeout=TIMEOUT_S)) as connection:
            connection.request("GET", path, headers=_HEADERS)
            with HTTPResponse(cast(socket.socket, _BoundedReader(connection.sock, deadline_s))) as response:
                return _body(response)
    except TimeoutError as error:
        raise InputError(f"it gave no whole answer in {TIMEOUT_S} s") from error
    except (OSError, HTTPException) as error:
        raise InputError(getattr(error, "strerror", None) or "its answer is not plain HTTP, or is cut short") from error


def _body(response: HTTPResponse) -> bytes:
    response.begin()
    if response.status != HTTPStatus.OK:
        raise InputError(f"it answered {response.status}")
    page = bytearray()
    while piece := response.read1(2**16):
        page += piece
    if response.length:
        raise HTTPException
    return bytes(page)


def pod_address(text: str) -> str:
    """Return the address if a pod can have it. A name would be looked up, and link-local ones hold clouds' secrets."""
    with suppress(ValueError):
        address = ip_address(text)
        address = getattr(address, "ipv4_mapped", None) or address
        if not (address.is_link_local or address.is_multicast or address.is_unspecified):
            return str(address)
    raise InputError(f"{quoted(text)} is no pod's address")
