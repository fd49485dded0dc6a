"""The audit log: a line of JSON for each write and eviction, in upstream's form, and its pages for `/events`."""

import os
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from msgspec import Struct

from koordlet.api.notices import Notice
from koordlet.model.evictions import Attempt, Verdict
from koordlet.model.writes import Result, Write

FORMAT_VERSION = 1
FILE_BYTES = 2 * 2**20
_MOST_UNWRITTEN = 20_000
_EVICTION, _BATCH_QUOTA, _WRITE, _RESCTRL = 0, 1, 3, 5  # upstream's levels


class AuditConfig(Struct, frozen=True):
    folder: Path
    verbosity: int = 3
    most_mib: int = 16
    most_per_page: int = 2048


class Event(Struct, frozen=True, rename="camel", omit_defaults=True):
    created_at: datetime
    type: str = ""
    namespace: str = ""
    name: str = ""
    container: str = ""
    reason: str = ""
    message: str = ""
    version: int = 0  # upstream's lines have none


class UnknownTokenError(Exception):
    pass


class AuditLog:
    """Events wait in memory until `flush`, so that a slow disk cannot hold up the tick."""

    def __init__(self, config: AuditConfig) -> None:
        self.config = config
        self.notices: tuple[Notice, ...] = ()
        self._live = config.folder / "audit.log"
        self._unwritten: deque[Event] = deque(maxlen=_MOST_UNWRITTEN)
        self._lock = threading.Lock()

    def add_writes(self, writes: Iterable[Write]) -> None:
        for write in writes:
            if write.result is Result.DONE and not write.routine:
                namespace, slash, rest = write.owner.removesuffix(" (sandbox)").partition("/")
                names = ("pod", namespace, *rest.partition("/")[::2]) if slash else ("group", "", write.owner, "")
                message = f"{write.path} from {write.old} to {write.new}: {write.reason}"
                self._add(_level(write), Event(datetime.now(UTC), *names, write.policy, message, FORMAT_VERSION))

    def add_evictions(self, attempts: Iterable[Attempt]) -> None:
        for eviction in (attempt.eviction for attempt in attempts if attempt.verdict is Verdict.EVICTED):
            names, message = ("pod", eviction.pod.namespace, eviction.pod.name, ""), f"evicted: {eviction.reason}"
            self._add(_EVICTION, Event(datetime.now(UTC), *names, eviction.policy, message, FORMAT_VERSION))

    def flush(self) -> None:
        """What cannot be written is tried again."""
        with self._lock:
            try:
                while self._unwritten:
                    self._fill_one_file()
                self.notices = ()
            except OSError as error:
                message = f"cannot write {self._live}: {error.strerror}. Point --audit-log-dir at a writable folder."
                self.notices = (Notice("AuditUnwritable", message),)

    def page(self, size: int, token: str) -> tuple[list[Event], str]:
        """Newest first, and the next page's token. A token names a place in a file, so readers cost nothing."""
        events: list[Event] = []
        with self._lock:
            for event, place in self._backwards(token):
                if len(events) == size:
                    return events, place
                events.append(event)
        return events, ""

    def _add(self, level: int, event: Event) -> None:
        if level <= self.config.verbosity or not self.config.verbosity:
            self._unwritten.append(event)

    def _fill_one_file(self) -> None:
        self.config.folder.mkdir(parents=True, exist_ok=True)
        with self._live.open("a+b") as file:
            room = FILE_BYTES - file.tell()
            torn = bool(file.tell()) and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n"
            lines = []
            for event in self._unwritten.copy():
                if room <= 0:
                    break
                lines.append(msgspec.json.encode(event) + b"\n")
                room -= len(lines[-1])
            file.write(b"\n" * torn + b"".join(lines))
        for _ in lines:
            self._unwritten.popleft()
        if room <= 0:
            stem = f"audit-{datetime.now(UTC):%Y-%m-%d-%H-%M-%S}"
            self._live.rename(self._live.with_name(f"{stem}-{_next_number(self.config.folder, stem)}.log"))
            for path in self._rotated()[max(self.config.most_mib * 2**20 // FILE_BYTES - 1, 0) :]:
                path.unlink()

    def _rotated(self) -> list[Path]:
        """Newest first."""
        paths = self.config.folder.glob("audit-*-*.log")
        return sorted(paths, key=lambda path: (path.stem.rpartition("-")[0], len(path.name), path.name), reverse=True)

    def _backwards(self, token: str) -> Iterator[tuple[Event, str]]:
        """Each event, and the token that starts with it. A rotated file keeps its inode."""
        inode, _, offset = token.partition("-")
        found = not token
        for path in filter(Path.exists, (self._live, *self._rotated())):
            own = str(path.stat().st_ino)
            if found or (own == inode and offset.isdecimal() and len(offset) < 10):
                content = path.read_bytes()[: None if found else int(offset)]
                end, found = len(content), True
                for line in reversed(content.splitlines(keepends=True)):
                    with suppress(ValueError, RecursionError):  # torn by a crash
                        yield msgspec.json.decode(line, type=Event), f"{own}-{end}"
                    end -= len(line)
        if not found:
            raise UnknownTokenError


def _next_number(folder: Path, stem: str) -> int:
    numbers = (path.stem.rpartition("-")[2] for path in folder.glob(f"{stem}-*.log"))
    return max((int(number) + 1 for number in numbers if number.isdecimal()), default=0)


def _level(write: Write) -> int:
    if "Resctrl" in write.policy:
        return _RESCTRL
    on_the_tier = write.owner.endswith(("besteffort", "besteffort.slice")) and "/" not in write.owner
    return _BATCH_QUOTA if on_the_tier and write.file in ("cpu.max", "cpu.cfs_quota_us") else _WRITE
