"""The lines of a journal's file, and what can be saved of damaged ones.

Every line has a checksum. The header says how many bytes follow it, and is updated in place after each append. So a
file that was cut is shorter than that, and one whose last append was torn is longer. Earlier releases wrote neither.
"""

import re
from collections.abc import Iterable, Iterator
from typing import TypeVar

import msgspec
from msgspec import Struct

from koordlet.enforce import checksums

FORMAT_VERSION = 1
_RECORD_START = re.compile(rb'(?=\{"(?:version|scope)":)')  # never within a string, where a quote is escaped
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_MAX_MENDS = 4  # each is a search
_MAX_DAMAGED_DIGITS = 4  # the ids of two boots differ in nearly all

Record = TypeVar("Record")


class LaterFormatError(Exception):
    pass


class _Version(Struct):
    version: int


class _Header(Struct, frozen=True, rename="camel"):
    version: int
    boot_id: str
    size: str = ""  # in bytes, with leading zeros, so that the header keeps its length
    lossy: bool = False  # entries were lost to damage earlier in this boot


class Contents(Struct, frozen=True):
    records: list[bytes] = []
    damaged: bool = False
    lost: bool = False  # the damage may have cost entries
    lost_before: bool = False
    of_this_boot: bool = True  # False where the header does not say


def header_line(boot_id: str, size_bytes: int, *, lossy: bool) -> bytes:
    return lines_of([_Header(FORMAT_VERSION, boot_id, f"{size_bytes:012}", lossy)])


def lines_of(records: Iterable[Struct]) -> bytes:
    return b"".join([checksums.sealed(msgspec.json.encode(record)) + b"\n" for record in records])


def decoded(record: bytes, kind: type[Record]) -> Record | None:
    try:
        return msgspec.json.decode(record, type=kind)
    except (ValueError, RecursionError):
        return None


def read(content: bytes, boot_id: str) -> Contents:
    """Return this boot's entries, undecoded."""
    verified = next(_verified(content), b"")
    header = decoded(verified, _Header)
    first = verified if header else content.partition(b"\n")[0]
    if (stated := decoded(first, _Version)) and stated.version > FORMAT_VERSION:
        raise LaterFormatError(stated.version)
    if header is None or not header.size.isdecimal():
        return _without_verified_header(content, decoded(first, _Header), boot_id)
    if header.boot_id != boot_id:
        return Contents()
    start = len(first) + 1
    end = start + int(header.size)
    records = list(_verified(content[start:end]))
    whole = b"".join(record + b"\n" for record in (first, *records))
    if len(whole) != end:
        return Contents(list(_verified(content[start:])), damaged=True, lost=True)
    # What follows the last newline is a torn append: the write that it announced was never made.
    appended = content[end:].split(b"\n")[:-1]
    return Contents(records + appended, damaged=not content.startswith(whole), lost_before=header.lossy)


def _without_verified_header(content: bytes, header: _Header | None, boot_id: str) -> Contents:
    """Read a file from an earlier release, or one whose header is beyond mending."""
    if header and _is_another_boot(header.boot_id, boot_id):
        return Contents()
    known = header is not None and header.boot_id == boot_id
    if checksums.KEY in content or (header and header.size):
        records, whole = list(_verified(content)), False
    else:
        # A newline may be the damaged byte, so a record ends at its last brace.
        lines = (line for piece in _RECORD_START.split(content) for line in piece.splitlines())
        records = [line[: line.rfind(b"}") + 1] for line in lines]
        whole = known and content.endswith(b"\n")  # without a size, a torn append cannot be told from a cut
    entries = [record for record in records if not record.startswith(b'{"version"')]
    return Contents(entries, damaged=not whole, lost=not whole, of_this_boot=known)


def _is_another_boot(stored: str, boot_id: str) -> bool:
    differences = sum(one != other for one, other in zip(stored, boot_id.ljust(len(stored)), strict=False))
    return bool(_UUID.fullmatch(stored)) and differences > _MAX_DAMAGED_DIGITS


def _verified(content: bytes) -> Iterator[bytes]:
    """Yield the records that match their checksums, or can be made to. A newline may be the damaged byte."""
    mends_left = _MAX_MENDS
    for piece in _RECORD_START.split(content):
        record, rest = piece[: piece.find(checksums.KEY) + checksums.SEAL_BYTES], piece
        if checksums.is_intact(record):
            yield record
            rest = piece[len(record) + 1 :]  # the next record, if its start is damaged
        if mends_left and rest.endswith(b"\n"):
            mends_left -= 1
            if mended := checksums.mended(rest[:-1]):
                yield mended
