"""The audit log: a line of JSON for each write and eviction, in upstream's form, and its pages for `/events`."""

import json
import os
import threading
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

import msgspec
from msgspec import Struct

from cgroups.knobs import CPU_QUOTA_US
from koordlet.api.notices import Notice, Reason
from koordlet.model.evictions import Attempt, Verdict
from koordlet.model.writes import Owner, OwnerKind, Result, Write

GATE = "AuditEvents"
FORMAT_VERSION = 1
FILE_BYTES = 2 * 2**20
_MAX_UNWRITTEN = 20_000
_EVICTION, _BATCH_QUOTA, _WRITE, _RESCTRL = 0, 1, 3, 5  # upstream's levels
_TYPES = {OwnerKind.POD: "pod", OwnerKind.NODE: "node"}  # upstream calls the rest groups


class AuditConfig(Struct, frozen=True):
    folder: Path
    verbosity: int = 3
    max_mib: int = 16
    max_per_page: int = 2048


class _Dated(Struct, rename="camel"):
    """The one field that every version's lines have, upstream's included."""

    created_at: str


class UnknownTokenError(Exception):
    pass


class AuditLog:
    """Lines wait in memory until `flush`, so that a slow disk cannot hold up the tick."""

    def __init__(self, config: AuditConfig) -> None:
        self.config = config
        self.notices: tuple[Notice, ...] = ()
        self._live = config.folder / "audit.log"
        self._unwritten: deque[bytes] = deque(maxlen=_MAX_UNWRITTEN)
        self._lock = threading.Lock()

    @property
    def waiting(self) -> bool:
        return bool(self._unwritten)

    def add_writes(self, writes: Iterable[Write]) -> None:
        for write in writes:
            if write.result is Result.DONE and not write.routine:
                message = f"{write.path} from {write.old} to {write.new}: {write.reason}"
                self._add(_level(write), write.owner, write.policy, message)

    def add_evictions(self, attempts: Iterable[Attempt]) -> None:
        for eviction in (attempt.eviction for attempt in attempts if attempt.verdict is Verdict.EVICTED):
            owner = Owner(OwnerKind.POD, eviction.pod.name, eviction.pod.namespace or "default")
            self._add(_EVICTION, owner, eviction.policy, f"evicted: {eviction.reason}")

    def flush(self) -> None:
        """Write the waiting lines. Those that cannot be written wait for the next call."""
        with self._lock:
            try:
                while self._unwritten:
                    if self._append() >= FILE_BYTES:
                        self._rotate()
                self.notices = ()
            except OSError as error:
                message = f"cannot write {self._live}: {error.strerror}"
                remedy = "See to that, or change --audit-log-dir."
                self.notices = (Notice(Reason.AUDIT_UNWRITABLE, message, remedy=remedy),)

    def page(self, size: int, token: str) -> tuple[list[bytes], str]:
        """Return lines, newest first, and the next page's token. A token is a place in a file, so it needs no state."""
        lines: list[bytes] = []
        with self._lock:
            for line, place in self._backwards(token):
                if len(lines) == size:
                    return lines, place
                lines.append(line)
        return lines, ""

    def _add(self, level: int, owner: Owner, reason: str, message: str) -> None:
        if level <= self.config.verbosity or not self.config.verbosity:
            created = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
            texts = {"type": _TYPES.get(owner.kind, "group"), "namespace": owner.namespace, "name": owner.name}
            texts |= {"container": owner.container, "reason": reason, "message": message}
            event = {"createdAt": created, **{k: text for k, text in texts.items() if text}, "version": FORMAT_VERSION}
            line = json.dumps(event, ensure_ascii=False, separators=(",", ":"))
            self._unwritten.append(f"{line}\n".encode(errors="replace"))  # a cgroup's name need not be UTF-8

    def _append(self) -> int:
        """Write until the live file is full, or a write falls short. Return the file's size."""
        self.config.folder.mkdir(parents=True, exist_ok=True)
        with self._live.open("a+b", buffering=0) as file:
            if file.tell() and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n":
                file.write(b"\n")  # end the line that a crash or a full disk has torn
            while self._unwritten and file.tell() < FILE_BYTES:
                line = self._unwritten[0]
                if file.write(line) < len(line):
                    break
                self._unwritten.popleft()
            return file.tell()

    def _rotate(self) -> None:
        stem = f"audit-{datetime.now(UTC):%Y-%m-%d-%H-%M-%S}"
        paths = (self._live.with_name(f"{stem}-{number}.log") for number in count())
        # Files are ordered by their times. After the clock is set back, the newest would be the first to go.
        made_ns = max([self._live.stat().st_mtime_ns, *(path.stat().st_mtime_ns + 10**9 for path in self._rotated())])
        os.utime(self._live, ns=(made_ns, made_ns))
        self._live.rename(next(path for path in paths if not path.exists()))
        for path in self._rotated()[max(self.config.max_mib * 2**20 // FILE_BYTES - 1, 0) :]:
            path.unlink()

    def _rotated(self) -> list[Path]:
        """Return the rotated files, newest first. Names do not sort: upstream's names are in local time."""
        paths = self.config.folder.glob("audit-*-*.log")
        return sorted(paths, key=lambda path: (path.stat().st_mtime_ns, path.name), reverse=True)

    def _backwards(self, token: str) -> Iterator[tuple[bytes, str]]:
        """Yield each whole line, and the token that starts with it."""
        wanted, _, offset = token.partition("-")
        found = not token
        for path in filter(Path.exists, (self._live, *self._rotated())):
            with path.open("rb") as file:
                # A file goes by its first line: rotation changes its name, and a new file may get an old one's inode.
                own = f"{zlib.crc32(file.readline()):08x}"
                if not found and not (own == wanted and offset.isdecimal() and len(offset) < 8):
                    continue
                file.seek(0)
                content, found = file.read(None if found else int(offset)), True
            end = len(content)
            for line in reversed(content.splitlines(keepends=True)):
                if _is_whole(line):
                    yield line.strip(), f"{own}-{end}"
                end -= len(line)
        if not found:
            raise UnknownTokenError


def _is_whole(line: bytes) -> bool:
    try:
        msgspec.json.decode(line.decode(), type=_Dated)
    except (ValueError, RecursionError):
        return False
    return True


def _level(write: Write) -> int:
    if write.owner.kind is OwnerKind.RESCTRL_GROUP:
        return _RESCTRL
    # The besteffort tier is the only one that is given a quota.
    is_quota = write.file in (CPU_QUOTA_US.name, CPU_QUOTA_US.v1_file)
    return _BATCH_QUOTA if is_quota and write.owner.kind is OwnerKind.TIER else _WRITE
