"""Serves the webhooks over HTTPS, on a thread of their own."""

import asyncio
import hmac
import socket
import ssl
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Protocol

from aiohttp import web

from koordlet.api.errors import InputError, printable
from koordlet.controller.metrics import Metrics
from koordlet.controller.webhook.reviews import HEAD_BYTES, Request, UnreadablePodError, encode_answer, read_review
from koordlet.kube.answers import MAX_OBJECT_BYTES, MIB
from koordlet.profiles.patches import Json
from koordlet.telemetry.sockets import family_of

_LARGE_BYTES, _LARGE_WAIT_S = 256 * 1024, 0.5
_BODY_TIMEOUT_S = 10
_IDLE_S = 120  # longer than the API server keeps a connection, so that it never sends on one that is closing


class Webhook(Protocol):
    async def review(self, request: Request, pod: Json) -> Json: ...
    def unreadable(self, error: Exception) -> Json: ...


def serve_webhooks(
    address: tuple[str, int],
    tls: ssl.SSLContext,
    webhooks: Mapping[str, Webhook],
    secret_paths: Callable[[], Iterable[str]],
    metrics: Metrics,
) -> int:
    """Serve each webhook below its route, at those of the paths that are registered now. Return the port."""

    large = asyncio.Lock()

    async def handle(request: web.Request) -> web.Response:
        given, route = request.path.encode(errors="replace"), request.path.rpartition("/")[0]
        if not any(hmac.compare_digest(given, path.encode()) for path in secret_paths()):
            raise web.HTTPNotFound(text="only the API server calls here, at the path in its webhook configuration\n")
        if request.method != "POST":
            raise web.HTTPMethodNotAllowed(request.method, ["POST"])
        if request.content_type != "application/json":
            raise web.HTTPUnsupportedMediaType(text="an AdmissionReview is application/json\n")
        if (size := request.content_length or 0) > MAX_OBJECT_BYTES:
            text = f"the limit is {MAX_OBJECT_BYTES // MIB} MiB\n"
            raise web.HTTPRequestEntityTooLarge(MAX_OBJECT_BYTES, size, text=text)
        with metrics.answers.labels(route.lstrip("/")).time():
            try:
                review, pod = await (_read_large(request, large) if size > _LARGE_BYTES else _read_small(request))
                answer = encode_answer(review.uid, await webhooks[route].review(review, pod))
            except InputError as error:
                if not (isinstance(error, UnreadablePodError) and error.uid):
                    text = printable(f"this is no AdmissionReview of a pod: {error}")
                    raise web.HTTPBadRequest(text=f"{text}\n") from None
                answer = encode_answer(error.uid, webhooks[route].unreadable(error))
            return web.Response(body=answer, content_type="application/json")

    family = family_of(address[0])
    listener = socket.create_server(address, family=family, dualstack_ipv6=family == socket.AF_INET6 and not address[0])
    application = web.Application(client_max_size=MAX_OBJECT_BYTES)
    application.router.add_route("*", "/{path:.*}", handle)

    def run() -> None:
        web.run_app(
            application,
            sock=listener,
            ssl_context=tls,
            keepalive_timeout=_IDLE_S,
            handle_signals=False,
            access_log=None,
            print=None,
        )

    threading.Thread(target=run, name="webhooks", daemon=True).start()
    return int(listener.getsockname()[1])


async def _read_small(request: web.Request) -> tuple[Request, Json]:
    return read_review(await asyncio.wait_for(request.read(), _BODY_TIMEOUT_S))


async def _read_large(request: web.Request, turn: asyncio.Lock) -> tuple[Request, Json]:
    """Take one at a time, and on another thread, so that they hold up no usual pod and cannot fill the memory."""
    try:
        await asyncio.wait_for(turn.acquire(), _LARGE_WAIT_S)
    except TimeoutError:
        head = await asyncio.wait_for(request.content.readexactly(HEAD_BYTES), _BODY_TIMEOUT_S)
        raise UnreadablePodError(f"too many pods of over {_LARGE_BYTES // 1024} KiB come at once", head) from None
    try:
        return await asyncio.to_thread(read_review, await asyncio.wait_for(request.read(), _BODY_TIMEOUT_S))
    finally:
        turn.release()
