"""Parses flag values as Go's flag package does."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from koordlet.api.errors import InputError, quoted


@contextmanager
def prefix_errors(name: str) -> Iterator[None]:
    """Name the flag or key in any InputError."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def parse_bool(text: str) -> bool:
    if text in ("1", "t", "T", "true", "TRUE", "True"):
        return True
    if text in ("0", "f", "F", "false", "FALSE", "False"):
        return False
    raise InputError(f"{quoted(text)} is not true or false")


def parse_int(text: str) -> int:
    try:
        value = int(text, 8) if re.fullmatch(r"[+-]?0[0-9]+", text) else int(text, 0)
    except ValueError:
        raise InputError(f"{quoted(text)} is not a whole number") from None
    if abs(value) >= 2**63:
        raise InputError(f"{quoted(text)} is out of range")
    return value


def parse_float(text: str) -> float:
    with suppress(ValueError):
        if math.isfinite(value := float(text)):
            return value
    raise InputError(f"{quoted(text)} is not a number")


def parse_switches(text: str) -> list[tuple[str, bool]]:
    """Parse a list such as `A=true,B=false`."""
    switches = []
    for part in filter(None, map(str.strip, text.split(","))):
        name, equals, value = part.partition("=")
        if not equals:
            raise InputError(f"{quoted(part)} needs =true or =false")
        with prefix_errors(quoted(name)):
            switches.append((name.strip(), parse_bool(value.strip())))
    return switches


def parse_address(text: str) -> tuple[str, int]:
    host, colon, port = text.rpartition(":")
    if not (colon and re.fullmatch("[0-9]{1,5}", port) and int(port) < 65536):
        raise InputError(f"{quoted(text)} is not an address such as :9316 or 127.0.0.1:9316")
    return host.strip("[]"), int(port)
