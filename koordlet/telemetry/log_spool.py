"""Keeps logging from blocking when nothing reads standard error, as with a full pipe."""

import logging
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from queue import SimpleQueue

MAX_QUEUED_CHARS = 4 * 2**20
_FLUSH_TIMEOUT_S = 2
_DROPPED = {"levelname": "WARNING", "msg": "dropped log lines, because nothing read the log"}


class _Spool(logging.Handler):
    """Queues formatted lines. It drops those that do not fit, and logs their count where they would have been."""

    def __init__(self) -> None:
        self.lines: SimpleQueue[str] = SimpleQueue()
        super().__init__()
        self._counting = threading.RLock()
        self._queued_chars = self._dropped = 0

    def emit(self, record: logging.LogRecord) -> None:
        try:
            line = self.format(record)
        except Exception:
            self.handleError(record)
            return
        with self._counting:
            if self._queued_chars >= MAX_QUEUED_CHARS:
                self._dropped += 1
            else:
                self._queued_chars += len(line)
                self.lines.put(f"{line}\n")

    def write_batches(self) -> None:
        """Write until an empty string is queued. QueueListener would write line by line, and block the exit."""
        batch: list[str] = []
        while "" not in batch:
            batch = [self.lines.get()]
            with self._counting:
                batch += [self.lines.get() for _ in range(self.lines.qsize())]
                dropped, self._dropped, self._queued_chars = self._dropped, 0, 0
            if dropped:
                batch.append(f"{self.format(logging.makeLogRecord({**_DROPPED, 'fields': {'lines': dropped}}))}\n")
            with suppress(OSError):  # the reader has gone, so there is nowhere to report it
                print("".join(batch), end="", file=sys.stderr, flush=True)


@contextmanager
def spooled_logs() -> Iterator[None]:
    """Replace the root logger's handler for standard error with a queue and a writer thread."""
    root, spool = logging.getLogger(), _Spool()
    direct = next((each for each in root.handlers if getattr(each, "stream", None) is sys.stderr), spool)
    spool.setFormatter(direct.formatter)
    writer = threading.Thread(target=spool.write_batches, name="log", daemon=True)
    writer.start()
    root.handlers = [spool if each is direct else each for each in root.handlers]
    try:
        yield
    finally:
        root.handlers = [direct if each is spool else each for each in root.handlers]
        spool.lines.put("")
        writer.join(_FLUSH_TIMEOUT_S)
