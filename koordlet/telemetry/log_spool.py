"""Keeps a log that nobody reads, such as a full pipe, from holding up whoever logs."""

import contextlib
import logging
import sys
import threading
from collections.abc import Iterator
from typing import TextIO

MAX_WAITING_CHARACTERS = 4 * 2**20
_LAST_WORDS_S = 2


class _Spool:
    """A stream that never blocks. A thread of its own passes the lines on."""

    def __init__(self, stream: TextIO, handler: logging.Handler) -> None:
        self._stream, self._handler = stream, handler
        self._changed = threading.Condition()
        self._lines: list[str] = []
        self._waiting = self._dropped = 0
        self._closed = False
        self._thread = threading.Thread(target=self._pass_on, name="log", daemon=True)
        self._thread.start()

    def write(self, line: str) -> None:
        with self._changed:
            if self._dropped or self._waiting >= MAX_WAITING_CHARACTERS:
                self._dropped += 1
            else:
                self._lines.append(line)
                self._waiting += len(line)
            self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join(_LAST_WORDS_S)

    def _pass_on(self) -> None:
        while lines := self._take():
            with contextlib.suppress(OSError):  # the reader has gone, and there is nobody to tell
                self._stream.write("".join(lines))
                self._stream.flush()

    def _take(self) -> list[str]:
        with self._changed:
            self._changed.wait_for(lambda: self._lines or self._closed)
            lines, dropped = self._lines, self._dropped
            self._lines, self._waiting, self._dropped = [], 0, 0
        if dropped:
            said = {
                "levelname": "WARNING",
                "msg": "lines are lost, as the log was not read",
                "fields": {"lines": dropped},
            }
            lines.append(f"{self._handler.format(logging.makeLogRecord(said))}\n")
        return lines


@contextlib.contextmanager
def spooled_logs() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for handler in logging.getLogger().handlers:
            if isinstance(handler, logging.StreamHandler) and handler.stream is sys.stderr:
                spool = stack.enter_context(contextlib.closing(_Spool(sys.stderr, handler)))
                handler.setStream(spool)
                stack.callback(setattr, handler, "stream", sys.stderr)
        yield
