"""The one thread that touches the pipeline: ticks, and whatever else must come between two ticks."""

import logging
import sys
import threading
import time
import traceback
from collections.abc import Callable
from itertools import islice
from queue import SimpleQueue

from cgroups.files import Abandoned

log = logging.getLogger(__name__)

Work = Callable[[], None]

_FRAMES_WITH_A_PATH = 4  # from the innermost
_REST_FACTOR = 2  # between ticks that changes bring forward, rest this many times as long as the last one took...
_MAX_REST_S = 0.1  # ...up to this, so that a pod that keeps changing cannot keep the agent spinning


class TickThread:
    """Runs the work that any thread submits, by the monotonic clock alone."""

    def __init__(self, tick: Work) -> None:
        self._tick = tick
        self._queue: SimpleQueue[Work | None] = SimpleQueue()
        self._current: Work | None = None
        self._due = self._woken = False
        self._rest_until_s = 0.0
        self.thread = self._spawn(None)

    def submit(self, work: Work) -> None:
        self._queue.put(work)

    def tick_is_due(self) -> None:
        if not self._due:
            self._due = True
            self.submit(self._due_tick)

    def wake(self) -> None:
        """Queue a tick after a change. It waits behind any under way, so no change is missed."""
        if not self._woken:
            self._woken = True
            self.submit(self._woken_tick)

    def replace(self) -> None:
        """Start the current work again on a fresh thread, as the old one hangs in a read."""
        self.thread = self._spawn(self._current)

    def location(self) -> str:
        """Return the path that the thread is busy with or, failing that, its function, to report a stall."""
        if (innermost := sys._current_frames().get(self.thread.ident or 0)) is None:
            return "a thread that has ended"
        frames = islice(traceback.walk_stack(innermost), _FRAMES_WITH_A_PATH)
        paths = (frame.f_locals.get("path") for frame, _ in frames)
        return str(next(filter(None, paths), innermost.f_code.co_qualname))

    def close(self) -> None:
        self._queue.put(None)

    def _spawn(self, first: Work | None) -> threading.Thread:
        thread = threading.Thread(target=self._serve, args=[first], name="tick", daemon=True)
        thread.start()
        return thread

    def _serve(self, first: Work | None) -> None:
        work = first or self._queue.get()
        while work:
            self._current = work
            try:
                work()
            except Abandoned:
                return
            except Exception:
                log.exception("a tick failed")
            work = self._queue.get()

    def _due_tick(self) -> None:
        try:
            self._tick()
        finally:
            self._due = False  # only now: a tick that overruns skips a turn

    def _woken_tick(self) -> None:
        time.sleep(max(self._rest_until_s - time.monotonic(), 0))
        self._woken, began_s = False, time.monotonic()
        self._tick()
        ended_s = time.monotonic()
        self._rest_until_s = ended_s + min((ended_s - began_s) * _REST_FACTOR, _MAX_REST_S)
