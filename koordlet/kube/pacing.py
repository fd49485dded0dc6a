"""Rate limits and backoff for requests."""

import math
import random
import threading
import time
from collections.abc import Callable
from contextlib import nullcontext

from koordlet.kube.errors import ApiError, UnavailableError


class Backoff:
    """Doubling delays, spread so that the agents of a cluster do not all come back at once."""

    def __init__(self, first_s: float) -> None:
        self._first_s = self._step_s = first_s

    def next_s(self, max_s: float, retry_after_s: float = 0) -> float:
        """Return the next delay. Its mean grows to `max_s`, and it is never less than the server asked for."""
        step_s = min(self._step_s, max_s)
        self._step_s = step_s * 2
        return max(step_s * random.uniform(0.5, 1.5), retry_after_s * random.uniform(1, 1.5))

    def reset(self) -> None:
        self._step_s = self._first_s


class Retries:
    """The backoff of a writer that is called every second, and skips its turns after a failure."""

    FIRST_S, PRESSING_S = 2, 3
    MAX_OUTAGE_S, MAX_S = 20, 60  # any other fault waits for a person

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._backoff = Backoff(self.FIRST_S)
        self._next_s = self._next_if_pressing_s = -math.inf

    @property
    def waiting(self) -> bool:
        return self._clock() < self._next_s

    @property
    def waiting_even_if_pressing(self) -> bool:
        """Whether a write must wait that is to follow the server's return within seconds."""
        return self._clock() < self._next_if_pressing_s

    def failed(self, error: Exception) -> None:
        now_s, outage = self._clock(), isinstance(error, UnavailableError)
        retry_after_s = error.retry_after_s if isinstance(error, ApiError) else 0
        wait_s = self._backoff.next_s(self.MAX_OUTAGE_S if outage else self.MAX_S, retry_after_s)
        self._next_s = now_s + wait_s
        self._next_if_pressing_s = now_s + min(wait_s, max(self.PRESSING_S, retry_after_s) if outage else math.inf)

    def reset(self) -> None:
        self._backoff.reset()
        self._next_s = self._next_if_pressing_s = -math.inf


class TokenBucket:
    """Allows `burst` at once and `per_s` in the long run. The caller does the locking."""

    def __init__(self, per_s: float, burst: int, now_s: float) -> None:
        self._per_s = per_s
        self._burst = burst
        self._tokens = float(burst)
        self._filled_at_s = now_s

    def take(self, now_s: float) -> bool:
        self._fill(now_s)
        if self._tokens < 1:
            return False
        self._tokens -= 1
        return True

    def reserve_s(self, now_s: float) -> float:
        """Take the next token, and return how long to wait for it."""
        self._fill(now_s)
        self._tokens -= 1
        return max(-self._tokens / self._per_s, 0)

    def _fill(self, now_s: float) -> None:
        self._tokens = min(self._tokens + (now_s - self._filled_at_s) * self._per_s, self._burst)
        self._filled_at_s = now_s


class RateLimit:
    """A token bucket for many threads, in which an urgent request waits for at most one that is not."""

    def __init__(self, per_s: float, burst: int, clock: Callable[[], float]) -> None:
        self._clock, self._bucket = clock, TokenBucket(per_s, burst, clock())
        self._lock, self._one_at_a_time = threading.Lock(), threading.Lock()

    def wait(self, *, urgent: bool) -> None:
        with nullcontext() if urgent else self._one_at_a_time:
            with self._lock:
                wait_s = self._bucket.reserve_s(self._clock())
            if wait_s:
                time.sleep(wait_s)
