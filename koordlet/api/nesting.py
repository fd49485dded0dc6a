"""JSON that is nested deeper than a recursive parser can follow, as a pod's author can make its managedFields."""

import re
from collections.abc import Iterator

from koordlet.api.errors import InputError

KEPT_DEPTH = 100  # no field that we read lies deeper
MAX_DEPTH = 20_000  # the API server accepts 10,000

_STRING_OR_BRACKET = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*+"?|([\[{])|([\]}])', re.DOTALL)


def end_of_nested(data: bytes | bytearray) -> int | None:
    """Return where the map or list at the start ends, or None if it is not complete."""
    return next((bracket.end() for bracket, _, depth in _brackets(data) if not depth), None)


def shallow(data: bytes) -> bytes:
    """Put null in place of whatever lies deeper than KEPT_DEPTH."""
    kept, start = [], 0
    for bracket, opens, depth in _brackets(data):
        if depth == KEPT_DEPTH and opens:
            kept.append(data[start : bracket.start()])
            start = len(data)
        elif depth == KEPT_DEPTH - 1 and not opens:
            start = bracket.end()
    return b"null".join((*kept, data[start:]))


def _brackets(data: bytes | bytearray) -> Iterator[tuple[re.Match[bytes], bool, int]]:
    """Yield each bracket outside a string, whether it opens, and the depth behind it."""
    depth = 0
    for match in _STRING_OR_BRACKET.finditer(data):
        if match.lastindex:
            opens = match.lastindex == 1
            depth += 1 if opens else -1
            if depth > MAX_DEPTH:
                raise InputError("it is nested too deep")
            yield match, opens, depth
