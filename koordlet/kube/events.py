"""Records notices as Kubernetes Events, within rate limits."""

import logging
import math
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import asdict

from koordlet.api import kinds
from koordlet.api.errors import printable
from koordlet.api.notices import Notice, Subject
from koordlet.api.objects import format_time
from koordlet.kube.client import Client
from koordlet.kube.errors import ApiError, ConflictError, UnavailableError
from koordlet.kube.pacing import Retries, TokenBucket

MAX_QUEUED = 256
MAX_REMEMBERED = 1024
MAX_MESSAGE_BYTES = 1024
REPEAT_AFTER_S = 3000  # the API server keeps an Event for an hour
OVERALL_BURST, OVERALL_INTERVAL_S = 25, 10
OBJECT_BURST, OBJECT_INTERVAL_S = 5, 300
POD_REPEATS_BURST, POD_REPEATS_INTERVAL_S = 10, 300  # else an idle node's requests would grow with its pods

Key = TypeVar("Key")
Value = TypeVar("Value")

log = logging.getLogger(__name__)


class _Event(Struct, frozen=True):
    subject: Subject
    reason: str
    message: str
    normal: bool

    @classmethod
    def of(cls, notice: Notice, subject: Subject) -> "_Event":
        message = printable(notice.text[:MAX_MESSAGE_BYTES]).encode()[:MAX_MESSAGE_BYTES].decode(errors="ignore")
        return cls(subject, notice.reason, message, notice.normal)

    def new_name(self) -> str:
        """Return a name that rises with time, as kubectl sorts the Events of one second by name."""
        return f"{self.subject.name[:200].rstrip('.-')}.{time.time_ns():x}{secrets.token_hex(2)}"


class EventRecorder:
    def __init__(
        self,
        client: Client,
        node_name: str,
        clock: Callable[[], float] = time.monotonic,
        *,
        component: str = "koordlet",
        interval_s: float = OVERALL_INTERVAL_S,
    ) -> None:
        self._client, self._component = client, component
        self._node_name = node_name
        self._clock = clock
        self._lock = threading.Lock()
        # Each is named when it is queued, so that a retry after a lost answer makes no second Event.
        self._queue: deque[tuple[str, _Event]] = deque()
        self._announced: deque[tuple[str, _Event]] = deque()
        self._announced_last = False
        self.lost_announcements = 0
        self._queued_at_s: dict[_Event, float] = {}
        self._by_object: dict[Subject, TokenBucket] = {}
        self._overall = TokenBucket(1 / interval_s, OVERALL_BURST, clock())
        self._pod_repeats = TokenBucket(1 / POD_REPEATS_INTERVAL_S, POD_REPEATS_BURST, clock())
        self._retries = Retries(clock)
        self._refused_with: int | None = None

    def record(self, notice: Notice) -> None:
        """Queue an Event without blocking. Drop a repeat, or one too many for its object or for the queue."""
        if (subject := notice.subject) is None:
            return
        event = _Event.of(notice, subject)
        with self._lock:
            now_s = self._clock()
            repeated = now_s - self._queued_at_s.get(event, -math.inf) < REPEAT_AFTER_S
            if repeated or len(self._queue) >= MAX_QUEUED:
                return
            if subject.kind == "Pod" and event in self._queued_at_s and not self._pod_repeats.take(now_s):
                return
            bucket = self._by_object.get(subject) or TokenBucket(1 / OBJECT_INTERVAL_S, OBJECT_BURST, now_s)
            _remember(self._by_object, subject, bucket)
            if bucket.take(now_s):
                _remember(self._queued_at_s, event, now_s)
                self._queue.append((event.new_name(), event))

    def announce(self, notices: Iterable[Notice]) -> None:
        """Queue Events in order, apart from the others and without dropping repeats. The caller limits their rate."""
        events = (_Event.of(notice, notice.subject) for notice in notices if notice.subject)
        self._announced.extend([(event.new_name(), event) for event in events])

    @property
    def announcing(self) -> bool:
        return bool(self._announced)

    def flush(self) -> None:
        """Send what the overall rate allows. Call from one thread at a time."""
        # The queues alternate, so that a run of edits does not hold up a warning or an eviction's Event.
        while queue := (self._queue or self._announced) if self._announced_last else (self._announced or self._queue):
            if self._retries.waiting or not self._overall.take(self._clock()):
                return
            try:
                arrived = self._send(*queue[0])
            except UnavailableError as error:
                self._retries.failed(error)
                return
            if not arrived and queue is self._announced:
                self.lost_announcements += 1
            queue.popleft()
            self._announced_last = queue is self._announced

    def _send(self, name: str, event: _Event) -> bool:
        try:
            self._create(name, event)
            self._retries.reset()
        except UnavailableError:
            raise
        except ConflictError:
            pass  # an earlier attempt did arrive
        except ApiError as error:
            if error.status != self._refused_with:
                log.warning("cannot record Events: %s. %s needs create on events.", error, self._component)
            self._refused_with = error.status
            return False
        except Exception:
            log.exception("failed to record an Event")
            return False
        return True

    def _create(self, name: str, event: _Event) -> None:
        subject = event.subject
        now = format_time(datetime.now(UTC))
        known = kinds.BY_NAME.get(subject.kind)  # a pod's owner may be of any kind
        body = {
            "metadata": {"name": name},
            "involvedObject": (known.type_meta if known else {}) | asdict(subject),
            "type": "Normal" if event.normal else "Warning",
            "reason": event.reason,
            "message": event.message,
            "source": {"component": self._component, "host": self._node_name},
            "reportingComponent": self._component,
            "reportingInstance": self._node_name,
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        self._client.send("create", kinds.EVENT.path(namespace=subject.namespace or "default"), body=body)


def _remember(table: dict[Key, Value], key: Key, value: Value) -> None:
    """Set an entry, and drop the oldest if the table is full."""
    table.pop(key, None)
    table[key] = value
    if len(table) > MAX_REMEMBERED:
        del table[next(iter(table))]
