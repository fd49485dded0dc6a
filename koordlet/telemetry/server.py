"""The HTTP endpoints: metrics and health."""

import logging
import socket
import threading
from collections.abc import Callable, Iterable
from socketserver import TCPServer, ThreadingMixIn
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer
from wsgiref.types import StartResponse, WSGIEnvironment

from msgspec import Struct
from prometheus_client import make_wsgi_app

from koordlet.telemetry.metrics import Metrics

log = logging.getLogger(__name__)

_CLIENT_TIMEOUT_S = 10
_MOST_THREADS = 64  # one to a client, and a dozen of our own


class Health(Struct, frozen=True):
    """Each is empty if all is well, and otherwise says why not."""

    unhealthy: str
    unready: str


class _Handler(WSGIRequestHandler):
    timeout = _CLIENT_TIMEOUT_S

    def log_message(self, *_args: object) -> None:
        pass


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True
    block_on_close = False

    def __init__(self, host: str, port: int) -> None:
        # With no host, listen on IPv4 and IPv6 alike, as Go does.
        everywhere = not host and socket.has_dualstack_ipv6()
        self.address_family = socket.AF_INET6 if everywhere or ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)

    def server_bind(self) -> None:
        """As the base classes do it, but without their DNS look-up, which can hang on a node that has no DNS yet."""
        if self.address_family == socket.AF_INET6:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        TCPServer.server_bind(self)
        self.server_name, self.server_port = "koordlet", self.server_address[1]
        self.setup_environ()

    def verify_request(self, *_args: object) -> bool:
        return threading.active_count() < _MOST_THREADS

    def handle_error(self, *_args: object) -> None:
        log.debug("an HTTP request failed", exc_info=True)


def serve(address: tuple[str, int], metrics: Metrics, health: Callable[[], Health]) -> WSGIServer:
    scrapes = {
        "/metrics": make_wsgi_app(metrics.everything),
        "/internal-metrics": make_wsgi_app(metrics.internal),
        "/external-metrics": make_wsgi_app(metrics.external),
    }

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
