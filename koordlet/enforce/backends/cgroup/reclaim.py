"""Writes that can block: whoever lowers a memory limit does the reclaim under it."""

import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait

from msgspec import Struct

from cgroups.knobs import MEMORY_HIGH, MEMORY_MAX, MEMORY_SOFT_LIMIT, PAGE_CACHE_SIZE
from cgroups.order import Move
from koordlet.api.notices import Notice
from koordlet.model.writes import Write

_THREADS = 8
_PATIENCE_EACH_S = 0.02
_PATIENCE_IN_ALL_S = 0.1


class Answer(Struct, frozen=True, gc=False):
    scope: str
    write: Write | None = None  # None if it was no longer needed
    notice: Notice | None = None
    made: bool = False  # the file is as the move was to leave it


def reclaims(move: Move) -> bool:
    return move.knob in (MEMORY_MAX, MEMORY_HIGH, MEMORY_SOFT_LIMIT, PAGE_CACHE_SIZE) and move.new < move.old


class Reclaimer:
    """Runs such writes on other threads, and waits only briefly for them. Call it from the tick's thread."""

    def __init__(self, *, patient: bool) -> None:
        self._patient = patient  # a single pass has no tick to hold up, and must report what was refused
        # One for each kind of file, so that a kill does not queue behind squeezes that wait for a disk.
        self._pools: dict[str, ThreadPoolExecutor] = defaultdict(lambda: ThreadPoolExecutor(_THREADS, "reclaim"))
        self._pending: dict[str, Future[Answer]] = {}
        self._waited_s = 0.0

    def in_flight(self) -> frozenset[str]:
        """Return the paths of unfinished writes, and renew the time to wait. Call it before each round of writes."""
        self._waited_s = 0
        return frozenset(path for path, write in self._pending.items() if not write.done())

    def late_answers(self) -> list[Answer]:
        """Return the results of the slow writes that have finished, each only once."""
        return [self._pending.pop(path).result() for path, write in list(self._pending.items()) if write.done()]

    def run(self, path: str, write: Callable[[], Answer]) -> Answer | None:
        """Start a write, and return its result, or None if it takes too long."""
        future, began_s = self._pools[path.rpartition("/")[2]].submit(write), time.monotonic()
        patience_s = min(_PATIENCE_EACH_S, max(_PATIENCE_IN_ALL_S - self._waited_s, 0))
        done = wait([future], None if self._patient else patience_s).done
        self._waited_s += time.monotonic() - began_s  # many writes that each return in time add up too
        if done:
            return future.result()
        self._pending[path] = future
        return None

    def close(self) -> None:
        for pool in self._pools.values():
            pool.shutdown(wait=False, cancel_futures=True)
