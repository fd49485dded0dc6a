"""Durations in Go's syntax, such as `1m30s`."""

import re

from koordlet.api.errors import InputError, quoted

_UNITS_S = {"ns": 1e-9, "us": 1e-6, "\u00b5s": 1e-6, "\u03bcs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_PART = re.compile(rf"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_UNITS_S)})")
_MAX_DURATION_S = 2**63 / 1e9
_MAX_CHARS = 256  # the regex engine keeps backtracking state for each part


def parse_duration_s(text: str) -> float:
    unsigned = text[1:] if text.startswith(("+", "-")) else text
    if len(text) > _MAX_CHARS or not re.fullmatch(f"0|(?:{_PART.pattern})+", unsigned):
        raise InputError(f"{quoted(text)} is not a duration such as 500ms, 10s or 1m30s")
    seconds: float = sum(float(number) * _UNITS_S[unit] for number, unit in _PART.findall(unsigned))
    if seconds > _MAX_DURATION_S:
        raise InputError(f"{quoted(text)} is out of range")
    return -seconds if text.startswith("-") else seconds


def render_duration(seconds: int) -> str:
    """Format a duration as Go does."""
    minutes, seconds = divmod(seconds, 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h" * bool(hours) + f"{minutes}m" * bool(hours or minutes) + f"{seconds}s"
