"""Reading from a client that may stall."""

import socket
import time
from collections.abc import Callable


def receive(
    client: socket.socket, max_bytes: int, within_s: float, whole: Callable[[bytes], object] = lambda _: False
) -> bytes:
    """Until the client has no more to say, or what came is `whole`, or is `most_bytes` long.

    Raises TimeoutError after `within_s` in all. A socket's own timeout starts afresh with each byte.
    """
    received, by_s = b"", time.monotonic() + within_s
    while len(received) < max_bytes and not whole(received):
        if (left_s := by_s - time.monotonic()) <= 0:
            raise TimeoutError
        client.settimeout(left_s)
        if not (chunk := client.recv(max_bytes - len(received))):
            break
        received += chunk
    return received
