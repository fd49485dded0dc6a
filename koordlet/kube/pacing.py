"""Rate limits and backoff for requests."""

import math
import random
from collections.abc import Callable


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

    FIRST_S, MAX_S = 2, 60

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._backoff = Backoff(self.FIRST_S)
        self._next_s = -math.inf

    @property
    def waiting(self) -> bool:
        return self._clock() < self._next_s

    def failed(self, retry_after_s: float) -> None:
        self._next_s = self._clock() + self._backoff.next_s(self.MAX_S, retry_after_s)

    def reset(self) -> None:
        self._backoff.reset()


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
