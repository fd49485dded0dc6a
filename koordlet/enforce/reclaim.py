"""Writes that can block: until Linux 6.16, whoever lowers a memory limit does the reclaim under it."""

import os
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait

from cgroups.files import write_file
from cgroups.knobs import MEMORY_HIGH, MEMORY_MAX, MEMORY_SOFT_LIMIT, PAGE_CACHE_SIZE
from cgroups.order import Move

_THREADS = 8
_PATIENCE_EACH_S = 0.02
_PATIENCE_IN_ALL_S = 0.1


def reclaims(move: Move) -> bool:
    return move.knob in (MEMORY_MAX, MEMORY_HIGH, MEMORY_SOFT_LIMIT, PAGE_CACHE_SIZE) and move.new < move.old


class Reclaimer:
    """Makes them on other threads, and leaves them to it if they take long. For the tick's thread."""

    def __init__(self, *, patient: bool) -> None:
        self._patient = patient  # a single pass has no tick to hold up, and must report what was refused
        self._pool = ThreadPoolExecutor(_THREADS, "reclaim")
        self._left: dict[str, Future[None]] = {}
        self._waited_s = 0.0

    def under_way(self) -> frozenset[str]:
        """The paths. Call it before each round of writes."""
        self._waited_s = 0
        return frozenset(path for path, write in self._left.items() if not write.done())

    def write(self, path: str, text: str) -> bool:
        """False if it is still under way. Raises what the write raises, or what the last one raised too late."""
        if late := self._left.pop(path, None):
            late.result()
        write, began_s = self._pool.submit(write_file, path, text), time.monotonic()
        patience_s = min(_PATIENCE_EACH_S, max(_PATIENCE_IN_ALL_S - self._waited_s, 0))
        done = wait([write], None if self._patient else patience_s).done
        self._waited_s += time.monotonic() - began_s  # many writes that each return in time add up too
        if done:
            write.result()
            return True
        # A refusal is kept for the retry, which does not come if the cgroup has gone.
        self._left = {p: w for p, w in self._left.items() if not w.done() or (w.exception() and os.path.exists(p))}
        self._left[path] = write
        return False

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
