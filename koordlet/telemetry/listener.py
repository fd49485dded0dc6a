"""An HTTP server whose threads, descriptors and memory are bounded, however its clients stall."""

import contextlib
import io
import logging
import socket
import threading
from collections.abc import Iterable
from enum import Enum, auto
from http import HTTPStatus
from socketserver import TCPServer, ThreadingMixIn
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from koordlet.telemetry.sockets import family_of, has_stopped_sending, is_closed, receive

log = logging.getLogger(__name__)

_CLIENT_TIMEOUT_S = 10  # for sending the request, and again for reading the response
_MAX_CLIENTS = 48  # each has a thread
_MAX_WRITING = 4  # each holds a response in memory
_SMALL_BYTES = 4096  # fits any socket's buffer, so sending it never blocks
_MAX_REQUEST_BYTES = 32 * 1024
_RESET_WAIT_MS = 100  # for a round trip to the client
_CLIENT, _RESPONSE = "koordlet.client", "koordlet.response"


class _Stage(Enum):
    READING = auto()
    HANDLING = auto()
    WRITING = auto()


def _is_complete(request: bytes) -> bool:
    return b"\n\r\n" in request or b"\n\n" in request


class _Response(io.BufferedIOBase):
    """The stream to a client, which can also tell whether the client is still there to read it."""

    def __init__(self, client: socket.socket) -> None:
        self._client, self._sent_early = client, b""

    def write(self, data: Any) -> int:
        self._client.sendall(memoryview(data)[len(self._sent_early) :])
        self._sent_early = b""
        return len(data)

    def has_hung_up(self) -> bool:
        if self._sent_early or not has_stopped_sending(self._client):
            return is_closed(self._client)
        # One that has closed only its own half, as nc does, looks the same. The other answers any data with a reset.
        self._sent_early = b"H"  # of HTTP, with which every response begins
        with contextlib.suppress(OSError):
            self._client.sendall(self._sent_early)
        return is_closed(self._client, _RESET_WAIT_MS)


def has_hung_up(environ: WSGIEnvironment) -> bool:
    response: _Response = environ[_RESPONSE]
    return response.has_hung_up()


class _Handler(WSGIRequestHandler):
    server: "Listener"

    def handle(self) -> None:
        request = receive(self.connection, _MAX_REQUEST_BYTES, _CLIENT_TIMEOUT_S, _is_complete)
        self.connection.settimeout(_CLIENT_TIMEOUT_S)
        if _is_complete(request):
            self.server.advance(self.connection, _Stage.HANDLING)
            self.rfile.close()
            self.rfile, self.wfile = io.BytesIO(request), _Response(self.connection)
            super().handle()
        elif len(request) == _MAX_REQUEST_BYTES:
            self.requestline = self.request_version = self.command = ""
            self.send_error(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE)

    def get_environ(self) -> WSGIEnvironment:
        return super().get_environ() | {_CLIENT: self.connection, _RESPONSE: self.wfile}

    def get_stderr(self) -> io.StringIO:
        return io.StringIO()  # or the base class would print a traceback for each client that times out

    def log_message(self, *_args: object) -> None:
        pass


class Listener(ThreadingMixIn, WSGIServer):
    """A WSGI server that starts serving, on its own thread, when it is created."""

    daemon_threads = True
    block_on_close = False
    request_queue_size = 128

    def __init__(self, address: tuple[str, int], application: WSGIApplication) -> None:
        self.address_family = family_of(address[0])
        self._application = application
        self._lock = threading.Lock()
        self._clients: dict[socket.socket, _Stage] = {}  # ordered by when each entered its stage
        self._thread_slots = threading.Semaphore(_MAX_CLIENTS)
        super().__init__(address, _Handler)
        self.set_app(self._handle)
        threading.Thread(target=self.serve_forever, args=[3600], name="http", daemon=True).start()

    def server_bind(self) -> None:
        """Bind without the base classes' DNS lookup, which can hang on a node that has no DNS yet."""
        if self.address_family == socket.AF_INET6:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        TCPServer.server_bind(self)
        self.server_name, self.server_port = "koordlet", self.server_address[1]
        self.setup_environ()

    def shutdown(self) -> None:
        self.socket.shutdown(socket.SHUT_RDWR)  # this wakes the loop, so that it need not poll
        super().shutdown()

    def verify_request(self, request: Any, _address: object) -> bool:
        """Admit a client. At the limit, disconnect the oldest idle one, so that idle clients cannot block a probe."""
        with self._lock:
            if len(self._clients) >= _MAX_CLIENTS and not self._disconnect_oldest(_Stage.READING):
                return False
            self._clients[request] = _Stage.READING
        return True

    def process_request(self, request: Any, client_address: Any) -> None:
        self._thread_slots.acquire()  # a disconnected client keeps its thread for a moment
        try:
            super().process_request(request, client_address)
        except RuntimeError:  # no thread could be started
            self._thread_slots.release()
            raise

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        try:
            super().process_request_thread(request, client_address)
        finally:
            self._thread_slots.release()

    def advance(self, client: socket.socket, stage: _Stage) -> None:
        with self._lock:
            if self._clients.pop(client, None):
                if stage is _Stage.WRITING and list(self._clients.values()).count(stage) >= _MAX_WRITING:
                    self._disconnect_oldest(stage)
                self._clients[client] = stage

    def shutdown_request(self, request: Any) -> None:
        with self._lock:
            self._clients.pop(request, None)
        super().shutdown_request(request)

    def handle_error(self, *_args: object) -> None:
        log.debug("an HTTP request failed", exc_info=True)

    def _handle(self, environ: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        try:
            body = b"".join(self._application(environ, respond))
        except Exception:
            log.exception("an HTTP handler failed")
            raise
        if len(body) > _SMALL_BYTES:
            self.advance(environ[_CLIENT], _Stage.WRITING)
        return [body]

    def _disconnect_oldest(self, stage: _Stage) -> bool:
        oldest = next((client for client, its_stage in self._clients.items() if its_stage is stage), None)
        if oldest is not None:
            del self._clients[oldest]
            with contextlib.suppress(OSError):
                oldest.shutdown(socket.SHUT_RDWR)  # its thread wakes, and closes it
        return oldest is not None
