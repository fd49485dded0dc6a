"""The HTTP endpoints: metrics and health."""

import threading
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from wsgiref.simple_server import WSGIServer
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from msgspec import Struct
from prometheus_client import CollectorRegistry, make_wsgi_app

from koordlet.telemetry.access import is_trusted, without_names
from koordlet.telemetry.listener import Listener

_MAX_WAITING = 16  # for a page; fewer than the listener's clients, so that a probe always has room
_REST_FACTOR = 3  # a page competes with the tick for the interpreter, so pages get a quarter of the time at most
_PLAIN = ("Content-Type", "text/plain; charset=utf-8")
_HOW = "ask on loopback, or send the bearer token of --metrics-token-file"


class Health(Struct, frozen=True):
    """The first two are empty if all is well, and otherwise say why not."""

    unhealthy: str
    unready: str
    remarks: tuple[str, ...] = ()  # troubles that a restart would not cure


class _Press:
    """Makes one page at a time."""

    def __init__(self) -> None:
        self._places, self._turn = threading.BoundedSemaphore(_MAX_WAITING), threading.Lock()
        self._rest_until_s = 0.0

    def make(self, page: WSGIApplication, environ: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        if not self._places.acquire(blocking=False):
            return _text(respond, "503 Service Unavailable", f"{_MAX_WAITING} other requests are waiting")
        try:
            with self._turn:
                time.sleep(max(self._rest_until_s - time.monotonic(), 0))
                began_s = time.thread_time()
                body = page(environ, respond)
                self._rest_until_s = time.monotonic() + (time.thread_time() - began_s) * _REST_FACTOR
                return body
        finally:
            self._places.release()


def serve(
    address: tuple[str, int],
    registries: Mapping[str, CollectorRegistry],
    health: Callable[[], Health],
    events: WSGIApplication | None = None,
    token_file: Path | None = None,
) -> WSGIServer:
    """`registries` are by path. A client that is neither on loopback nor has the token is shown no pod's name."""
    pages = {path: make_wsgi_app(registry) for path, registry in registries.items()}
    public_pages = {path: make_wsgi_app(without_names(registry)) for path, registry in registries.items()}
    if events:
        pages["/events"] = events
    press = _Press()

    def route(environ: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        path, trusted = environ["PATH_INFO"], is_trusted(environ, token_file)
        if page := (pages if trusted else public_pages).get(path):
            return press.make(page, environ, respond)
        if path in pages:
            respond("401 Unauthorized", [_PLAIN, ("WWW-Authenticate", "Bearer")])
            return [f"{path} names pods; {_HOW}\n".encode()]
        if path not in ("/healthz", "/readyz"):
            return _text(respond, "404 Not Found", f"try {', '.join(pages)}, /healthz or /readyz")
        now = health()
        problem, remarks = (now.unhealthy, now.remarks) if path == "/healthz" else (now.unready, ())
        if not trusted:
            problem, remarks = problem and f"not ok; for the cause, {_HOW}", ()
        return _text(respond, "503 Service Unavailable" if problem else "200 OK", problem or "ok", *remarks)

    return Listener(address, route)


def _text(respond: StartResponse, status: str, *lines: str) -> list[bytes]:
    respond(status, [_PLAIN])
    return ["".join(f"{line}\n" for line in lines).encode(errors="replace")]
