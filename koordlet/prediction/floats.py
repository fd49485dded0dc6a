"""Rows of 32-bit floats, kept in a bytearray: 4 bytes each, and msgspec stores them as they are."""

import math

FLOAT_BYTES = 4


def zeros(count: int) -> bytearray:
    return bytearray(count * FLOAT_BYTES)


def floats(row: bytearray) -> "memoryview[float]":
    return memoryview(row).cast("f")


def check_row(row: bytearray, min_count: int, max_count: int) -> None:
    """Raise ValueError if a row from a checkpoint has a wrong length or an impossible value."""
    count, rest = divmod(len(row), FLOAT_BYTES)
    if rest or not min_count <= count <= max_count:
        raise ValueError(f"a row has {len(row)} bytes")
    if not math.isfinite(sum(floats(row))) or min(floats(row), default=0) < 0:
        raise ValueError("a row holds a value that is negative or not a number")
