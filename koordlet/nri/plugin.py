"""Holds one connection to the runtime's NRI socket, and makes it again when it breaks."""

import contextlib
import logging
import socket
import sys
import threading
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from koordlet.api.notices import Notice, Reason
from koordlet.model.creation import CreateContainerRequest, Limits
from koordlet.nri.frames import FrameError

log = logging.getLogger(__name__)

_FIRST_RETRY_S, _LAST_RETRY_S = 0.5, 8
_HANDSHAKE_S = 30
_SWITCH_S = 0.0005  # an answer waits this long for a busy tick at each system call; Python's default is 5 ms
_QUIET_FAILURES = 3  # a runtime that restarts is no news


class NriConfig(Struct, frozen=True):
    socket: Path
    name: str = "koordlet_nri"
    index: str = "00"


class Plugin:
    def __init__(self, config: NriConfig, adjust: Callable[[CreateContainerRequest], Limits]) -> None:
        self.connected = False
        self.notices: tuple[Notice, ...] = ()
        self._config, self._adjust = config, adjust
        self._socket: socket.socket | None = None
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="nri", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        self._stopped.set()
        if connection := self._socket:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self._thread.join(1)

    def _run(self) -> None:
        failures, delay_s = 0, 0.0
        while not self._stopped.wait(delay_s):
            try:
                self._serve()
                cause = "the runtime closed the connection"
            except FileNotFoundError:
                cause = ""  # a runtime without NRI: the tick does the job
            except (OSError, FrameError) as error:
                cause = getattr(error, "strerror", None) or str(error)
            if self.connected and not self._stopped.is_set():
                log.info("NRI is disconnected", extra={"fields": {"cause": cause}})
            failures, self.connected = 0 if self.connected else min(failures + 1, 10), False
            message = f"new containers get their limits from the tick alone, as {self._config.socket} fails: {cause}"
            self.notices = (Notice(Reason.NRI_UNAVAILABLE, message),) if cause and failures >= _QUIET_FAILURES else ()
            delay_s = min(_FIRST_RETRY_S * 2**failures, _LAST_RETRY_S)

    def _serve(self) -> None:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(_HANDSHAKE_S)
            self._config.socket.stat()
            from koordlet.nri.session import Session  # protobuf takes memory, and time that the handshake lacks

            session = Session(self._config.name, self._config.index, self._adjust)
            connection.connect(str(self._config.socket))
            self._socket = connection
            connection.sendall(session.greeting())
            while not self._stopped.is_set() and (data := connection.recv(65536)):
                connection.sendall(session.receive(data))
                if session.synchronized and not self.connected:
                    connection.settimeout(None)
                    sys.setswitchinterval(_SWITCH_S)
                    self.connected, self.notices = True, ()
                    log.info("NRI is connected", extra={"fields": {"socket": self._config.socket}})
