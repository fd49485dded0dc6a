"""Values as Go's flag package reads them."""

import math
import re
from contextlib import suppress

from koordlet.api.errors import InputError, quoted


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
    """`A=true,B=false`."""
    switches = []
    for part in filter(None, map(str.strip, text.split(","))):
        name, equals, value = part.partition("=")
        if not equals:
            raise InputError(f"{quoted(part)} needs =true or =false")
        try:
            switches.append((name.strip(), parse_bool(value.strip())))
        except InputError as error:
            raise InputError(f"{quoted(name)}: {error}") from None
    return switches


def parse_address(text: str) -> tuple[str, int]:
    host, colon, port = text.rpartition(":")
    if not (colon and re.fullmatch("[0-9]{1,5}", port) and int(port) < 65536):
        raise InputError(f"{quoted(text)} is not an address such as :9316 or 127.0.0.1:9316")
    return host.strip("[]"), int(port)
