"""Queues the evictions that features ask for, paces them, and keeps the result of each."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from koordlet.api.notices import Subject
from koordlet.model.evictions import ANSWER_S, Answer, Attempt, Eviction, Verdict

STALE_S = 5  # one that has waited longer rests on old samples, unless a later round has asked for it again
REMEMBERED_S = 300
MIN_PAUSE_S = 1  # from a request that fails to the next flush
MAX_PAUSE_S = 3  # a longer Retry-After is cut to this, as the node may not last
_MAX_FAILURES = 2  # in a row, as one may be the pod's own
_OVERLAP_AFTER_S = 0.02  # a server that answers sooner gets the evictions one by one


class Line(Struct, frozen=True):
    """How requests reach the API server."""

    wait_turn: Callable[[], None] = lambda: None  # for our own rate limit
    reconnect: Callable[[], None] = lambda: None
    max_in_flight: int = 1


class Evictions:
    """The eviction queue. Without a sender it only reports. `submit` and `attempts` never wait for the API server."""

    def __init__(
        self,
        send: Callable[[Eviction], Answer] | None = None,
        clock: Callable[[], float] = time.monotonic,
        line: Line | None = None,
    ) -> None:
        self._send, self._clock, self._line = send, clock, line or Line()
        self._lock, self._sending = threading.Lock(), threading.Lock()
        self._attempts: dict[Subject, Attempt] = {}
        self._queue: dict[Subject, Attempt] = {}
        self._results: list[Attempt] = []
        self._answering = True  # the server answered the latest request, and in time
        self._failures, self._busy = 0, False  # in this flush
        self._resume_s = -math.inf

    @property
    def pause_s(self) -> float:
        """How long to wait before the next flush, to spare a server that is failing."""
        return max(self._resume_s - self._clock(), 0)

    @property
    def waiting(self) -> bool:
        return bool(self._queue)

    @property
    def has_results(self) -> bool:
        return bool(self._results)

    def attempts(self) -> Mapping[Subject, Attempt]:
        with self._lock:
            since_s = self._clock() - REMEMBERED_S
            self._attempts = {pod: attempt for pod, attempt in self._attempts.items() if attempt.at_s >= since_s}
            return dict(self._attempts)

    def submit(self, evictions: Iterable[Eviction]) -> None:
        with self._lock:
            now_s = self._clock()
            for eviction in evictions:
                last = self._attempts.get(eviction.pod)
                if not (last and _covers(last, eviction, now_s)):
                    cause, errors = (last.cause, last.errors) if last else ("", 0)
                    pending = Attempt(eviction, Verdict.PENDING, now_s, cause, sent=False, errors=errors)
                    self._attempts[eviction.pod] = self._queue[eviction.pod] = pending

    def cancel(self) -> None:
        """Send nothing of what is queued. The features ask again for what they still need."""
        with self._lock:
            for pending in list(self._queue.values()):
                self._withdraw(pending)

    def flush(self, *, only_round: bool = False) -> None:
        """Send what is queued, in order, until the server fails or is silent. A late answer still counts.

        Where no round follows, nothing goes stale and every answer is waited for.
        """
        stale_s, answer_s = (math.inf, REMEMBERED_S) if only_round else (STALE_S, ANSWER_S)
        with self._sending:
            self._failures, self._busy = 0, False
            requests: dict[threading.Thread, float] = {}
            while pending := self._next(stale_s):
                if self._send is None:
                    self._record(pending, Answer(Verdict.REPORTED))
                    continue
                self._line.wait_turn()
                request = self._start(self._send, pending)
                requests[request] = time.monotonic() + answer_s
                request.join(_OVERLAP_AFTER_S)
                in_time = self._await(requests, self._line.max_in_flight - 1 if self._answering else 0)
                if not in_time or self._busy or self._failures >= _MAX_FAILURES:
                    self.cancel()
                    break
            self._await(requests, 0)

    def take_attempts(self) -> list[Attempt]:
        """Return the attempts that have finished since the last call."""
        with self._lock:
            results, self._results = self._results, []
        return results

    def _next(self, stale_s: float) -> Attempt | None:
        """Take the next in turn. The killed go first, to be marked before the kubelet reports their end."""
        with self._lock:
            for pending in list(self._queue.values()):
                if self._clock() - pending.at_s > stale_s and not pending.eviction.killed:
                    self._withdraw(pending)
            first = min(self._queue.values(), key=lambda each: (each.errors, not each.eviction.killed), default=None)
            if first:
                self._attempts[first.eviction.pod] = self._queue.pop(first.eviction.pod)
            return first

    def _withdraw(self, pending: Attempt) -> None:
        pod = pending.eviction.pod
        del self._queue[pod]
        if self._attempts.get(pod) is pending:
            self._attempts[pod] = replace(pending, verdict=Verdict.FAILED, at_s=self._clock())

    def _start(self, send: Callable[[Eviction], Answer], pending: Attempt) -> threading.Thread:
        sent = replace(pending, at_s=self._clock(), sent=True)
        with self._lock:
            if self._attempts.get(sent.eviction.pod) is pending:  # else a late answer or a kill has overtaken it
                self._attempts[sent.eviction.pod] = sent
        request = threading.Thread(target=lambda: self._record(sent, send(sent.eviction)), name="evict", daemon=True)
        request.start()
        return request

    def _await(self, requests: dict[threading.Thread, float], most: int) -> bool:
        """Wait until at most so many requests are open. Return False, and give all up, if one misses its deadline."""
        while len(still_open := [request for request in requests if request.is_alive()]) > most:
            oldest = still_open[0]
            oldest.join(max(requests[oldest] - time.monotonic(), 0))
            if oldest.is_alive():
                self._answering = False
                self._line.reconnect()  # where one connection is silent, the idle ones probably are too
                requests.clear()
                return False
        return True

    def _record(self, pending: Attempt, answer: Answer) -> None:
        pod, failed = pending.eviction.pod, answer.verdict is Verdict.FAILED
        with self._lock:
            now_s, last = self._clock(), self._attempts.get(pod, pending)
            unsettled = last.verdict in (Verdict.PENDING, Verdict.FAILED)
            if not (unsettled or (last.verdict, answer.verdict) == (Verdict.REFUSED, Verdict.EVICTED)):
                return  # it was asked for twice, and the other request was answered first
            repeated = bool(answer.cause) and answer.cause == last.cause
            errors = last.errors + answer.maybe_pods_fault if failed else 0
            attempt = Attempt(pending.eviction, answer.verdict, now_s, answer.cause, repeated, errors=errors)
            self._attempts[pod] = attempt
            self._results.append(attempt)
            self._answering, self._failures = not failed, self._failures + 1 if failed else 0
            if failed:
                self._busy |= answer.retry_after_s > 0
                resume_s = max(pending.at_s + MIN_PAUSE_S, now_s + min(answer.retry_after_s, MAX_PAUSE_S))
                self._resume_s = max(self._resume_s, resume_s)
            elif pod in self._queue and not self._queue[pod].eviction.killed:
                del self._queue[pod]


def _covers(last: Attempt, eviction: Eviction, now_s: float) -> bool:
    """Return whether the last attempt makes this one needless. A feature may not have seen its answer yet."""
    if last.verdict is Verdict.PENDING:
        return now_s - last.at_s < ANSWER_S and (last.eviction.killed or not eviction.killed)
    just_gone = last.verdict in (Verdict.EVICTED, Verdict.GONE) and now_s - last.at_s < ANSWER_S
    return just_gone and eviction.grace_s >= last.eviction.grace_s
