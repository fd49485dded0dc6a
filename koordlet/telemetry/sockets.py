"""Talks to a client that may stall or hang up."""

import select
import socket
import time
from collections.abc import Callable


def family_of(host: str) -> socket.AddressFamily:
    """With no host, listen on IPv4 and IPv6 alike, as Go does."""
    return socket.AF_INET6 if ":" in host or (not host and socket.has_dualstack_ipv6()) else socket.AF_INET


def receive(
    client: socket.socket, max_bytes: int, timeout_s: float, is_complete: Callable[[bytes], object] = lambda _: False
) -> bytes:
    """Read until end of file, `max_bytes`, or `is_complete` accepts the data.

    Raise TimeoutError after `timeout_s` in total. A socket's own timeout restarts with each byte.
    """
    received, deadline_s = b"", time.monotonic() + timeout_s
    while len(received) < max_bytes and not is_complete(received):
        if (left_s := deadline_s - time.monotonic()) <= 0:
            raise TimeoutError
        client.settimeout(left_s)
        if not (chunk := client.recv(max_bytes - len(received))):
            break
        received += chunk
    return received


def is_closed(client: socket.socket, wait_ms: int = 0) -> bool:
    """Return whether the client is known to have hung up. Over TCP that shows only after something was sent."""
    return _has_event(client, select.POLLHUP, wait_ms)


def has_stopped_sending(client: socket.socket) -> bool:
    return _has_event(client, select.POLLRDHUP, 0)


def _has_event(client: socket.socket, event: int, wait_ms: int) -> bool:
    poll = select.poll()
    poll.register(client, event)
    return bool(poll.poll(wait_ms))
