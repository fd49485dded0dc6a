"""The manifest files in a folder: which have changed, and when it is safe to read them."""

import hashlib
import logging
import os
import select
import stat
import time
from contextlib import suppress
from pathlib import Path

from inotify_simple import INotify, flags
from msgspec import Struct, structs

from koordlet.api.errors import InputError
from koordlet.manifests.manifest_file import Contents, read_contents
from koordlet.manifests.reader import check_size, is_manifest_name

SETTLE_S = 0.01  # lets the steps of one save arrive together
BLANK_DELAY_S = 1  # a truncation shows in the size before inotify reports it
WRITER_TIMEOUT_S = 5  # a writer that neither writes nor closes is taken to be done
ENDED_POLL_S = 60  # for the files of ended pods, which may be thousands. Inotify still reports them at once.

_EVENTS = flags.MODIFY | flags.CLOSE_WRITE | flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO

log = logging.getLogger(__name__)


class _File(Struct, frozen=True):
    contents: Contents
    signature: tuple[int, ...] = ()
    digest: bytes = b""
    blank_since_s: float | None = None


class Folder:
    """A watched folder. Use it from one thread at a time, except for `wake`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._files: dict[str, _File] = {}
        self._inotify: INotify | None = None
        self._wake_fd: int | None = None
        self._touched: set[str] = set()  # timestamps are too coarse to show every edit
        self._writing: dict[str, float] = {}  # files that are open for writing, and when they last grew
        self._polled_all_s = 0.0

    def start_watching(self) -> None:
        self._wake_fd = os.eventfd(0)
        try:
            self._inotify = INotify()
        except OSError as error:
            log.warning("cannot watch %s: %s. Edits are found by polling.", self._path, error.strerror)
        self._add_watch()

    def stop_watching(self) -> None:
        if self._inotify:
            self._inotify.close()
        if self._wake_fd is not None:
            os.close(self._wake_fd)
        self._inotify = self._wake_fd = None

    def wake(self) -> None:
        if self._wake_fd is not None:
            os.eventfd_write(self._wake_fd, 1)

    def wait(self, timeout_s: float) -> None:
        """Block until something may have changed."""
        poller = select.poll()
        for source in (self._inotify, self._wake_fd):
            if source is not None:
                poller.register(source, select.POLLIN)
        if self._touched - self._writing.keys() or poller.poll(timeout_s * 1000):
            time.sleep(SETTLE_S)

    def read(self) -> dict[str, Contents]:
        """Return every file's contents by name. Raise OSError if the folder cannot be listed."""
        self._add_watch()  # every time, as the folder may be new or replaced
        self._take_events()
        touched, self._touched = self._touched, set()
        files, poll_all = {}, self._must_poll_all(touched)
        for name in sorted(filter(is_manifest_name, os.listdir(self._path))):
            file = self._files.get(name)
            rests = file and file.contents.ended and not (poll_all or name in touched)
            if not (rests or name in self._writing):
                file = self._read_file(name, name in touched)
            if file:
                files[name] = file
        self._files = files
        return {name: file.contents for name, file in files.items()}

    def _must_poll_all(self, touched: set[str]) -> bool:
        # A ConfigMap volume swaps the link `..data`, and lost events have no name.
        unnamed = not self._inotify or "" in touched or any(name.startswith("..") for name in touched)
        if due := unnamed or time.monotonic() - self._polled_all_s >= ENDED_POLL_S:
            self._polled_all_s = time.monotonic()
        return due

    def _read_file(self, name: str, touched: bool) -> _File | None:
        path, old = os.path.join(self._path, name), self._files.get(name)
        try:
            status = os.stat(path)
            if not stat.S_ISREG(status.st_mode):
                return None
            signature = _signature(status)
            if old and old.signature == signature and not touched:
                return old
            check_size(status.st_size)
            with open(path, "rb") as file:
                data = file.read(status.st_size)
            modified = _signature(os.stat(path)) != signature
        except InputError as error:
            return _File(Contents(problems=(str(error),)))
        except OSError as error:
            return _File(Contents(problems=(str(error.strerror),))) if os.path.lexists(path) else None
        self._take_events()
        if modified or name in self._writing:  # a writer came while we read
            self._touched.add(name)
            return old
        if old and not data and not old.contents.blank:
            since_s = old.blank_since_s or time.monotonic()
            if time.monotonic() - since_s < BLANK_DELAY_S:
                self._touched.add(name)
                return structs.replace(old, blank_since_s=since_s)
        digest = hashlib.sha256(data).digest()
        return _File(old.contents if old and old.digest == digest else read_contents(data), signature, digest)

    def _add_watch(self) -> None:
        if self._inotify:
            with suppress(OSError):
                self._inotify.add_watch(self._path, _EVENTS)

    def _take_events(self) -> None:
        now_s = time.monotonic()
        for event in self._inotify.read(timeout=0) if self._inotify else ():
            self._touched.add(event.name)
            if event.mask & flags.MODIFY:
                self._writing[event.name] = now_s
            else:
                self._writing.pop(event.name, None)
        self._writing = {name: at_s for name, at_s in self._writing.items() if now_s - at_s < WRITER_TIMEOUT_S}


def _signature(status: os.stat_result) -> tuple[int, ...]:
    return (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
