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
from koordlet.telemetry.listener import Listener, has_hung_up

_MAX_WAITING = 16  # below the listener's client limit, so that a probe is always admitted
_PAUSE_FACTOR = 3  # rendering competes with the tick for the GIL, so it gets at most a quarter of the time
_HANG_UP_CHECK_S = 0.25
PLAIN_TEXT = ("Content-Type", "text/plain; charset=utf-8")
_ACCESS_HINT = "ask on loopback, or send the bearer token of --metrics-token-file"


class Health(Struct, frozen=True):
    unhealthy: str  # why /healthz fails, or empty
    unready: str  # why /readyz fails, or empty
    remarks: tuple[str, ...] = ()  # problems that a restart would not fix


class _Throttle:
    """Renders one page at a time, and pauses after each. A client that hangs up while it waits gets none."""

    def __init__(self) -> None:
        self._waiting_slots, self._lock = threading.BoundedSemaphore(_MAX_WAITING), threading.Lock()
        self._paused_until_s = 0.0

    def render(self, page: WSGIApplication, environ: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        if not self._waiting_slots.acquire(blocking=False):
            return respond_text(respond, "503 Service Unavailable", f"{_MAX_WAITING} other requests are waiting")
        try:
            while not has_hung_up(environ):
                if self._lock.acquire(timeout=_HANG_UP_CHECK_S):
                    try:
                        time.sleep(max(self._paused_until_s - time.monotonic(), 0))
                        if not has_hung_up(environ):
                            return self._timed(page, environ, respond)
                    finally:
                        self._lock.release()
            return respond_text(respond, "499 Client Closed Request")
        finally:
            self._waiting_slots.release()

    def _timed(self, page: WSGIApplication, environ: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        started_s = time.thread_time()
        body = page(environ, respond)
        self._paused_until_s = time.monotonic() + (time.thread_time() - started_s) * _PAUSE_FACTOR
        return body


def serve(
    address: tuple[str, int],
    registries: Mapping[str, CollectorRegistry],
    health: Callable[[], Health],
    events: WSGIApplication | None = None,
    token_file: Path | None = None,
) -> WSGIServer:
    """Serve each registry at its path. Only a client on loopback, or one with the token, sees pod names."""
    pages = {path: make_wsgi_app(registry) for path, registry in registries.items()}
    public_pages = {path: make_wsgi_app(without_names(registry)) for path, registry in registries.items()}
    if events:
        pages["/events"] = events
    throttle = _Throttle()

    def route(environ: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        path, trusted = environ["PATH_INFO"], is_trusted(environ, token_file)
        if page := (pages if trusted else public_pages).get(path):
            return throttle.render(page, environ, respond)
        if path in pages:
            respond("401 Unauthorized", [PLAIN_TEXT, ("WWW-Authenticate", "Bearer")])
            return [f"{path} names pods; {_ACCESS_HINT}\n".encode()]
        if path not in ("/healthz", "/readyz"):
            return respond_text(respond, "404 Not Found", f"try {', '.join(pages)}, /healthz or /readyz")
        now = health()
        problem, remarks = (now.unhealthy, now.remarks) if path == "/healthz" else (now.unready, ())
        if not trusted:
            problem, remarks = problem and f"not ok; for the cause, {_ACCESS_HINT}", ()
        return respond_text(respond, "503 Service Unavailable" if problem else "200 OK", problem or "ok", *remarks)

    return Listener(address, route)


def respond_text(respond: StartResponse, status: str, *lines: str) -> list[bytes]:
    respond(status, [PLAIN_TEXT])
    return ["".join(f"{line}\n" for line in lines).encode(errors="replace")]
