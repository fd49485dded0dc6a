"""The HTTP endpoints: metrics and health."""

import contextlib
import logging
import socket
import threading
from collections.abc import Callable, Iterable, Mapping
from socketserver import TCPServer, ThreadingMixIn
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from msgspec import Struct
from prometheus_client import CollectorRegistry, make_wsgi_app

log = logging.getLogger(__name__)

_CLIENT_TIMEOUT_S = 10
_MOST_CLIENTS = 48  # each has a thread


class Health(Struct, frozen=True):
    """Each is empty if all is well, and otherwise says why not."""

    unhealthy: str
    unready: str


class _Handler(WSGIRequestHandler):
    timeout = _CLIENT_TIMEOUT_S

    def parse_request(self) -> bool:
        parsed = super().parse_request()
        assert isinstance(self.server, _Server)
        self.server.heard_from(self.request)
        return parsed

    def log_message(self, *_args: object) -> None:
        pass


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True
    block_on_close = False
    request_queue_size = 128

    def __init__(self, host: str, port: int) -> None:
        # With no host, listen on IPv4 and IPv6 alike, as Go does.
        everywhere = not host and socket.has_dualstack_ipv6()
        self.address_family = socket.AF_INET6 if everywhere or ":" in host else socket.AF_INET
        self._lock = threading.Lock()
        self._clients: dict[socket.socket, bool] = {}  # oldest first; True once its request has arrived
        super().__init__((host, port), _Handler)

    def server_bind(self) -> None:
        """As the base classes do it, but without their DNS look-up, which can hang on a node that has no DNS yet."""
        if self.address_family == socket.AF_INET6:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        TCPServer.server_bind(self)
        self.server_name, self.server_port = "koordlet", self.server_address[1]
        self.setup_environ()

    def verify_request(self, request: Any, _address: object) -> bool:
        """When full, the oldest idle client makes room, so that idle ones cannot keep a probe out."""
        with self._lock:
            if len(self._clients) >= _MOST_CLIENTS:
                idle = next((client for client, heard in self._clients.items() if not heard), None)
                if idle is None:
                    return False
                del self._clients[idle]
                with contextlib.suppress(OSError):
                    idle.shutdown(socket.SHUT_RDWR)  # its thread wakes, and closes it
            self._clients[request] = False
        return True

    def heard_from(self, client: socket.socket) -> None:
        with self._lock:
            if client in self._clients:
                self._clients[client] = True

    def shutdown_request(self, request: Any) -> None:
        with self._lock:
            self._clients.pop(request, None)
        super().shutdown_request(request)

    def handle_error(self, *_args: object) -> None:
        log.debug("an HTTP request failed", exc_info=True)


def serve(
    address: tuple[str, int],
    registries: Mapping[str, CollectorRegistry],
    health: Callable[[], Health],
    events: WSGIApplication | None = None,
) -> WSGIServer:
    """`registries` are by path."""
    scrapes = {path: make_wsgi_app(registry) for path, registry in registries.items()}
    if events:
        scrapes["/events"] = events

    def route(environ: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        path = environ["PATH_INFO"]
        if path in scrapes:
            body: Iterable[bytes] = scrapes[path](environ, respond)
            return body
        if path in ("/healthz", "/readyz"):
            problem = health().unhealthy if path == "/healthz" else health().unready
            status, text = ("503 Service Unavailable", problem) if problem else ("200 OK", "ok")
        else:
            status, text = "404 Not Found", f"try {', '.join(scrapes)}, /healthz or /readyz"
        respond(status, [("Content-Type", "text/plain; charset=utf-8")])
        return [f"{text}\n".encode(errors="replace")]

    server = _Server(*address)
    server.set_app(route)
    threading.Thread(target=server.serve_forever, name="http", daemon=True).start()
    return server
