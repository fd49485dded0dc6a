"""The one path from a backend to the journal and the kernel."""

import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from cgroups.errors import RefusedError
from cgroups.files import write_file
from koordlet.api.notices import Notice, Reason, Subject
from koordlet.enforce.journal import Entry, Journal
from koordlet.model.writes import Result, Write


class UnrecordedError(Exception):
    """The journal cannot store a record, so the write that it announces must not be made."""

    @property
    def notice(self) -> Notice:
        message = f"nothing new is written, as the journal cannot be: {self}"
        return Notice(Reason.JOURNAL_UNWRITABLE, message, remedy="Make room in --state-dir.")


class Writer(Struct, frozen=True):
    """A backend calls `record`, `write` and `settle`, in that order. In a dry run none of them changes anything."""

    journal: Journal
    dry_run: bool

    def record(self, entries: Sequence[Entry]) -> None:
        """Journal every value that the files may hold if the agent dies from here on."""
        try:
            self.journal.record(() if self.dry_run else entries)
        except OSError as error:
            raise UnrecordedError(error.strerror) from error

    def write(self, write: Write, action: Callable[[], None] | None = None) -> tuple[Write, RefusedError | None]:
        """Write `write.new` to the file, or call `action` instead. Return the write with its result, and any refusal.

        Raises GoneError if the file has vanished. Safe to call from any thread.
        """
        if self.dry_run:
            return write, None
        began_s = time.perf_counter()
        try:
            self.call_kernel(write, action or partial(write_file, write.path, write.new))
        except RefusedError as refusal:
            return replace(write, result=Result.REFUSED, took_s=time.perf_counter() - began_s), refusal
        return replace(write, result=Result.DONE, took_s=time.perf_counter() - began_s), None

    def settle(self, entries: Iterable[Entry]) -> None:
        """Journal what the files hold now."""
        if not self.dry_run:
            self.journal.settle(entries)

    def call_kernel(self, _write: Write, action: Callable[[], None]) -> None:
        """Make the system calls. Tests replace this method to inject faults into any backend."""
        action()


def refused(write: Write, cause: str | None, subject: Subject | None, features: tuple[str, ...]) -> Notice:
    message = f"the kernel refuses {write.file} of {write.owner}, and it will be retried: {cause}"
    return Notice(Reason.WRITE_REFUSED, message, subject, features=features)
