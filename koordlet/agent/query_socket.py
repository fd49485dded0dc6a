"""How a command reaches the running agent: one question and one answer, over a socket that only its user may use.

The socket is abstract, so it works on a read-only filesystem, and is seen from `kubectl exec` but not from outside.
"""

import contextlib
import hashlib
import os
import socket
import socketserver
import struct
import threading
from collections.abc import Callable
from pathlib import Path

from koordlet.host.kernel import HostError
from koordlet.telemetry.sockets import is_closed, receive

MAX_QUESTION_BYTES = 4096
TIMEOUT_S = 30
_CLIENT_TIMEOUT_S = 2  # to ask, and again to take the answer; questions are taken one at a time
_CREDENTIALS = struct.Struct("iII")


def listen(state_dir: Path, answer: Callable[[bytes], bytes]) -> socketserver.UnixStreamServer:
    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            if _is_trusted(self.request):
                with contextlib.suppress(OSError):
                    question = receive(self.request, MAX_QUESTION_BYTES, _CLIENT_TIMEOUT_S)
                    if not is_closed(self.request):  # an answer takes the tick's time
                        self.request.settimeout(_CLIENT_TIMEOUT_S)
                        self.request.sendall(answer(question))

    server = socketserver.UnixStreamServer(_address(state_dir), Handler)
    # Never shut down: it ends with the process, and so need not wake to ask whether it should.
    threading.Thread(target=server.serve_forever, args=[3600], name="queries", daemon=True).start()
    return server


def ask(state_dir: Path, question: bytes, timeout_s: float = TIMEOUT_S) -> bytes | None:
    """Return the running agent's answer, or None if no agent runs here."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(timeout_s)
        try:
            connection.connect(_address(state_dir))
            if not _is_trusted(connection):
                return None
            connection.sendall(question)
            connection.shutdown(socket.SHUT_WR)
            with connection.makefile("rb") as reader:
                if answer := reader.read():
                    return answer
            cause = "run this as the agent's user, and see its log"
        except ConnectionRefusedError:
            return None
        except OSError as error:
            cause = error.strerror or f"nothing came for {timeout_s:g} s"
    raise HostError(f"the running agent does not answer: {cause}")


def _address(state_dir: Path) -> str:
    return f"\0koordlet-{hashlib.sha256(bytes(state_dir.resolve())).hexdigest()[:32]}"


def _is_trusted(connection: socket.socket) -> bool:
    """Return whether the peer is root or this user. Anyone may bind or reach an abstract name."""
    _, user, _ = _CREDENTIALS.unpack(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))
    return user in (0, os.geteuid())
