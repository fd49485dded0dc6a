"""Gets past a cgroup read that never returns.

No signal ends a read that waits for a lock in the kernel. So its thread is left behind, the file counts as unreadable,
and the work starts again on a fresh thread.
"""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from cgroups.files import Abandoned, OpenFiles
from koordlet.api.notices import Notice, Reason
from koordlet.host.kernel import HostError

T = TypeVar("T")

CHECK_EVERY_S = 1.0
MAX_HUNG = 16  # each keeps a thread
_CHECKS_UNTIL_HUNG = 3  # counted, not timed: a process that was frozen has not hung
_SET_ASIDE_S = 15  # at least, so that a file that is always slow holds up few ticks


class HangWatch:
    """Detects a hung read. Use it from one thread, which is not the one that reads."""

    def __init__(self, files: OpenFiles) -> None:
        self.notices: tuple[Notice, ...] = ()
        self._files = files
        self._call: list[str] = []
        self._paths: list[str] = []
        self._checks = 0
        self._hung: dict[str, tuple[threading.Thread, float]] = {}  # by path: who waits for it, and since when

    def check(self, reader: threading.Thread, max_hung: int = MAX_HUNG) -> bool:
        """Give up a read that has hung, and return whether `reader` has been left behind."""
        call, now_s = self._files.under_way, time.monotonic()
        paths = call.copy()  # one call may go from file to file
        self._checks = self._checks + 1 if call is self._call and paths == self._paths else 1
        self._call, self._paths = call, paths
        hung = self._checks >= _CHECKS_UNTIL_HUNG and len(self._hung) < max_hung
        stuck = self._files.give_up(call) if hung else None
        if stuck:
            self._hung[stuck] = reader, now_s
        for path, (thread, since_s) in list(self._hung.items()):
            if now_s - since_s >= _SET_ASIDE_S and not thread.is_alive():
                del self._hung[path]
                self._files.set_aside.remove(path)
        self.notices = tuple(
            Notice(Reason.FILE_UNREADABLE, f"reading {path} hangs, so it is set aside until the kernel answers")
            for path in self._hung
        )
        return stuck is not None

    def run(self, work: Callable[[], T]) -> T:
        """Run a one-shot command's `work` on a thread, and start it again after each hang."""
        while True:
            result: Future[T] = Future()
            reader = threading.Thread(target=_run_into, args=[result, work], name="reader", daemon=True)
            reader.start()
            while not wait([result], CHECK_EVERY_S).done:
                if self.check(reader, MAX_HUNG + 1):
                    break
            else:
                return result.result()
            if len(self._hung) > MAX_HUNG:
                message = f"reading {next(iter(self._hung))} hangs, and so do {MAX_HUNG} more files"
                raise HostError(message, "See the kernel's log.")


def _run_into(result: Future[T], work: Callable[[], T]) -> None:
    try:
        result.set_result(work())
    except Abandoned:
        pass
    except BaseException as error:
        result.set_exception(error)
