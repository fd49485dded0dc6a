"""Serves the audit log at `/events`, as upstream does."""

from collections.abc import Iterable
from urllib.parse import parse_qsl
from wsgiref.types import StartResponse, WSGIEnvironment

import msgspec

from koordlet.telemetry.audit import AuditLog, UnknownTokenError
from koordlet.telemetry.server import PLAIN_TEXT, respond_text

_DEFAULT_SIZE = 256


def events_page(audit: AuditLog, environ: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
    query, max_size = dict(parse_qsl(environ.get("QUERY_STRING", ""))), audit.config.max_per_page
    size = query.get("size", str(min(_DEFAULT_SIZE, max_size)))
    if not (size.isdecimal() and len(size) < 10 and 0 < int(size) <= max_size):
        return respond_text(respond, "400 Bad Request", f"size must be from 1 to {max_size}")
    try:
        lines, token = audit.page(int(size), query.get("pageToken", ""))
    except UnknownTokenError:
        message = "unknown pageToken: its file has been rotated away; start again without one"
        return respond_text(respond, "409 Conflict", message)
    except OSError as error:
        return respond_text(respond, "500 Internal Server Error", f"cannot read the audit log: {error.strerror}")
    if "application/json" in environ.get("HTTP_ACCEPT", ""):
        respond("200 OK", [("Content-Type", "application/json; charset=utf-8")])
        return [msgspec.json.encode({"NextPageToken": token, "Events": [msgspec.Raw(line) for line in lines]})]
    respond("200 OK", [PLAIN_TEXT, *([("Next-Page-Token", token)] if token else [])])
    return [b"".join(line + b"\n" for line in lines)]
