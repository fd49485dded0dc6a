"""Queues the evictions that features ask for, and keeps the result of each."""

import threading
import time
from collections.abc import Callable, Iterable, Mapping

from koordlet.api.notices import Subject
from koordlet.model.evictions import Attempt, Eviction, Verdict

Sender = Callable[[Eviction], tuple[Verdict, str]]

STALE_S = 5  # one that has waited longer for its turn rests on old samples
REMEMBERED_S = 300


class Evictions:
    """The eviction queue. Without a sender it only reports. `submit` and `attempts` never wait for the API server."""

    def __init__(self, send: Sender | None = None, clock: Callable[[], float] = time.monotonic) -> None:
        self._send, self._clock = send, clock
        self._lock, self._sending = threading.Lock(), threading.Lock()
        self._attempts: dict[Subject, Attempt] = {}
        self._queue: list[Attempt] = []
        self._results: list[Attempt] = []

    def attempts(self) -> Mapping[Subject, Attempt]:
        with self._lock:
            since_s = self._clock() - REMEMBERED_S
            self._attempts = {pod: attempt for pod, attempt in self._attempts.items() if attempt.at_s >= since_s}
            return dict(self._attempts)

    def submit(self, evictions: Iterable[Eviction]) -> None:
        with self._lock:
            for eviction in evictions:
                last = self._attempts.get(eviction.pod)
                if last is None or last.verdict is not Verdict.PENDING:
                    pending = Attempt(eviction, Verdict.PENDING, self._clock(), last.cause if last else "")
                    self._attempts[eviction.pod] = pending
                    self._queue.append(pending)

    def flush(self) -> None:
        """Send what is queued, in order."""
        with self._sending:
            while self._queue:
                pending = self._queue.pop(0)
                if self._send is None:
                    verdict, cause = Verdict.REPORTED, ""
                elif self._clock() - pending.at_s > STALE_S:
                    verdict, cause = Verdict.FAILED, "the API server has not answered an earlier eviction in time"
                else:
                    verdict, cause = self._send(pending.eviction)
                repeated = bool(cause) and cause == pending.cause
                attempt = Attempt(pending.eviction, verdict, self._clock(), cause, repeated)
                with self._lock:
                    self._attempts[attempt.eviction.pod] = attempt
                    self._results.append(attempt)

    def take_attempts(self) -> list[Attempt]:
        """Return the attempts that have finished since the last call."""
        with self._lock:
            results, self._results = self._results, []
        return results
