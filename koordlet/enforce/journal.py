"""The record of what the agent has changed, which lets everything be undone, also after `kill -9`.

The file is JSON lines: a header, then entries. A later entry replaces an earlier one for the same file, and one
with nothing in `ours` deletes it. Nothing is synced to disk, as cgroups do not outlive a boot either.
"""

import contextlib
import fcntl
import os
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from koordlet.api.errors import OperatorError
from koordlet.api.notices import Notice, Reason
from koordlet.enforce import journal_format
from koordlet.enforce.journal_format import FORMAT_VERSION, Contents, decoded, header_line, lines_of

_ANNEX = "nri"
_SLACK_LINES = 500  # superseded lines that may pile up, beyond one for each live entry
_PROBE_BYTES = 16 * 2**10  # the entries of a few pods


class StateError(OperatorError):
    """The state folder cannot be used."""


class Entry(Struct, frozen=True, omit_defaults=True, gc=False):
    scope: str  # the pod's cgroup; "" for the QoS tiers; "host applications", "resctrl" or "dials"
    place: str  # a cgroup, a resctrl group, or a tunable's place
    knob: str
    inode: int  # of the place, to tell it from a later one of the same name
    original: str
    ours: tuple[str, ...]  # our last value and, while a write is under way, those to come
    policies: tuple[str, ...] = ()
    basis: int = 0  # the request or limit that the kubelet made the original from

    def forgotten(self) -> "Entry":
        return replace(self, ours=())


class Journal:
    """Reads the file. Only `lock` makes it writable, so that `plan` can work beside a running agent."""

    def __init__(self, folder: Path, boot_id: str) -> None:
        self.folder, self.boot_id = folder, boot_id
        self._path = folder / "journal.jsonl"
        self._copy = self._path.with_suffix(".damaged")
        self._scopes: dict[str, dict[tuple[str, str], Entry]] = {}
        self._lines: int | None = None  # None while the file is not known to match memory
        self._size_bytes = 0  # of the entries in the file
        self._stamp: tuple[int, ...] | None = None  # of the file as we left it
        self._damaged_content: bytes | None = None  # yet to be copied
        self._behind = False  # memory has entries that could not be stored
        self._failed = False  # the last attempt to store
        self._lock: int | None = None
        self._lossy = False  # damage may have cost entries
        self.notices: tuple[Notice, ...] = ()
        self.complete = True  # neither this journal nor its annex is lossy

    def absence(self) -> Notice | None:
        """Return a notice if there is certainly no journal. Any other fault shows when it is opened."""
        with contextlib.suppress(OSError):
            try:
                self._path.stat()
            except FileNotFoundError:
                if (self.folder / _ANNEX / self._path.name).exists():
                    return None
                message = f"no journal at {self._path}, so nothing is undone; is --state-dir right?"
                return Notice(Reason.NO_JOURNAL, message, severity="warning")
        return None

    @property
    def locked(self) -> bool:
        return self._lock is not None

    @property
    def ever_locked(self) -> bool:
        return self._path.with_name("lock").exists()

    def lock(self) -> None:
        folder = self.folder
        try:
            folder.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(folder / "lock", os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise StateError(
                f"cannot keep a journal in {folder}: {error.strerror}", "Point --state-dir at a writable folder."
            ) from error
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            os.close(descriptor)
            raise StateError(f"another koordlet holds the lock in {folder}", "Stop it first.") from error
        self._lock = descriptor

    def open_annex(self) -> "Journal":
        """Open a second journal under the same lock, for the containers that have no cgroup yet."""
        annex = Journal(self.folder / _ANNEX, self.boot_id)
        annex._lock = None if self._lock is None else os.dup(self._lock)
        annex.load()
        self.notices += annex.notices
        self.complete &= annex.complete
        return annex

    def close(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def load(self) -> None:
        try:
            stamp, content = self._read_stamp(), self._path.read_bytes()
            found = journal_format.read(content, self.boot_id)
            # A power cut can leave a file without a header, and the cgroups that it spoke of are gone.
            if not found.of_this_boot and self._path.stat().st_mtime < _boot_time_s():
                found = Contents()
        except FileNotFoundError:
            return
        except OSError as error:
            raise StateError(f"cannot read {self._path}: {error.strerror}", "Run as the agent's user.") from error
        except journal_format.LaterFormatError as error:
            raise StateError(
                f"{self._path} has format {error}, from a later koordlet; this one reads up to {FORMAT_VERSION}",
                "Run `koordlet restore` with the later one first.",
            ) from error
        entries = [decoded(record, Entry) for record in found.records]
        self._remember(filter(None, entries))
        self._stamp, lost = stamp, found.lost or None in entries
        # A loss stands until an operator removes the copy, or a second `restore` would claim that all is undone.
        self._lossy = lost or (found.lost_before and self._copy.exists())
        self.complete = not self._lossy
        if found.damaged or self._lossy:
            self.notices = (self._damage_notice(),)
        if (found.damaged or lost) and self.locked:
            self._damaged_content, self._behind = content, True
            self.catch_up()

    def entries(self, scope: str) -> Mapping[tuple[str, str], Entry]:
        """Return a scope's entries, by place and knob."""
        return self._scopes.get(scope, {})

    def __iter__(self) -> Iterator[Entry]:
        return (entry for entries in self._scopes.values() for entry in entries.values())

    def record(self, entries: Sequence[Entry]) -> None:
        """Store entries before a write. If this raises OSError, the write must not be made."""
        if entries:
            self._store(entries)
            self._remember(entries)

    def settle(self, entries: Iterable[Entry]) -> bool:
        """Store entries after a write, and return whether that worked. If not, the earlier record covers the file."""
        changed = [entry for entry in entries if self._differs(entry)]
        self._remember(changed)
        if changed and self.locked:
            try:
                self._store(changed)
            except OSError:
                self._behind = True
        return not self._behind

    def catch_up(self) -> None:
        """Store what `settle` could not, if there is room by now, and replace a file that somebody has changed."""
        if self._behind or (self.locked and self._stamp != self._read_stamp()):
            with contextlib.suppress(OSError):
                self._store(())

    def fault(self) -> str:
        """Try a write, and return why it fails. The result is empty if it works, or if this is only a reader."""
        if not self.locked:
            return ""
        try:
            if self._failed:
                self._store(())
            self.folder.mkdir(exist_ok=True)
            with tempfile.TemporaryFile(dir=self.folder) as probe:
                probe.write(bytes(_PROBE_BYTES))
        except OSError as error:
            return f"the journal in {self.folder} cannot be written: {error.strerror}"
        return ""

    def _differs(self, entry: Entry) -> bool:
        known = self.entries(entry.scope).get((entry.place, entry.knob))
        return entry != known if known else bool(entry.ours)

    def _remember(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            scope = self._scopes.setdefault(entry.scope, {})
            scope[entry.place, entry.knob] = entry
            if not entry.ours:
                del scope[entry.place, entry.knob]
                if not scope:
                    del self._scopes[entry.scope]

    def _store(self, entries: Sequence[Entry]) -> None:
        assert self._lock is not None, "only the holder of the lock writes"
        lines, self._lines, self._failed = self._lines, None, True
        live = sum(map(len, self._scopes.values()))
        as_we_left_it = not self._behind and self._stamp == self._read_stamp()
        if lines is not None and lines < 2 * live + _SLACK_LINES and as_we_left_it:
            self._append(lines_of(entries))
            self._lines = lines + len(entries)
        else:
            merged = {(entry.scope, entry.place, entry.knob): entry for entry in (*self, *entries)}
            kept = [entry for entry in merged.values() if entry.ours]
            self._rewrite(lines_of(kept))
            self._lines, self._behind = len(kept), False
        self._stamp, self._failed = self._read_stamp(), False

    def _append(self, lines: bytes) -> None:
        with self._path.open("ab") as file:
            file.write(lines)
        self._size_bytes += len(lines)
        with self._path.open("r+b", buffering=0) as file:
            file.write(header_line(self.boot_id, self._size_bytes, lossy=self._lossy))

    def _rewrite(self, lines: bytes) -> None:
        self.folder.mkdir(exist_ok=True)
        if self._damaged_content is not None:
            self._copy.write_bytes(self._damaged_content)
            self._damaged_content = None
        replace_file(self._path, header_line(self.boot_id, len(lines), lossy=self._lossy) + lines)
        self._size_bytes = len(lines)

    def _read_stamp(self) -> tuple[int, ...] | None:
        try:
            status = self._path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns

    def _damage_notice(self) -> Notice:
        if not self._lossy:
            message, remedy = f"{self._path} is damaged, but every entry was recovered", "None is needed."
        else:
            message = f"{self._path} is damaged, so some files may hold values of ours that cannot be undone"
            remedy = f"Reboot. Or replace the pods that ran then, check the QoS tiers, and remove {self._copy}."
        return Notice(Reason.JOURNAL_DAMAGED, message, severity="warning", remedy=remedy)


def _boot_time_s() -> float:
    """Return when the kernel started, by the clock that gives files their times."""
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)


def replace_file(path: Path, content: bytes) -> None:
    """Replace the file atomically, so that a reader or a crash finds the old content or the new."""
    draft = path.with_suffix(".tmp")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
