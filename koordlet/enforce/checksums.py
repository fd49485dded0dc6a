"""Checksums for stored JSON objects. One is the object's last field, which a reader that knows of none passes over."""

import zlib

KEY = b',"crc":"'
SEAL_BYTES = len(KEY) + len(b'01234567"}')
_MAX_MENDED_BYTES = 1024  # up to 100,000 guesses, so other damage passes for one bad byte once in 40,000 times
_PRINTABLE = range(0x20, 0x7F)


def sealed(record: bytes) -> bytes:
    """Return a JSON object that has at least one field, with its checksum."""
    return b'%s%s%08x"}' % (record[:-1], KEY, zlib.crc32(record[:-1]))


def is_intact(record: bytes) -> bool:
    return record == sealed(record[:-SEAL_BYTES] + b"}")


def mended(record: bytes) -> bytes | None:
    """Return the record as it was stored, if it is short and at most one byte of it is wrong."""
    if not SEAL_BYTES < len(record) <= _MAX_MENDED_BYTES:
        return None
    fields, seal = bytearray(record[:-SEAL_BYTES]), record[-SEAL_BYTES:]
    resealed = sealed(bytes(fields) + b"}")
    if sum(one != other for one, other in zip(resealed, record, strict=True)) <= 1:
        return resealed
    try:
        checksum = int(seal.removeprefix(KEY).removesuffix(b'"}'), 16)
    except ValueError:
        return None
    for position, stored in enumerate(record[:-SEAL_BYTES]):
        for byte in _PRINTABLE:
            fields[position] = byte
            if zlib.crc32(fields) == checksum:
                return bytes(fields) + seal
        fields[position] = stored
    return None
