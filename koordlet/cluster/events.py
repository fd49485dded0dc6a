"""Turns notices into Kubernetes Events, sparingly."""

import logging
import math
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable
from datetime import UTC, datetime
from typing import TypeVar

from msgspec import Struct

from koordlet.api.notices import Notice, Subject
from koordlet.cluster.client import Client
from koordlet.cluster.errors import ApiError, ConflictError, UnavailableError
from koordlet.cluster.pacing import Backoff, TokenBucket

MAX_QUEUED = 256
MAX_REMEMBERED = 1024
MAX_MESSAGE_BYTES = 1024
REPEAT_AFTER_S = 3000  # the API server keeps an Event for an hour
OVERALL_BURST, OVERALL_INTERVAL_S = 25, 10
OBJECT_BURST, OBJECT_INTERVAL_S = 5, 300
MAX_RETRY_S = 60

Key = TypeVar("Key")
Value = TypeVar("Value")

log = logging.getLogger(__name__)


class _Event(Struct, frozen=True):
    subject: Subject
    reason: str
    message: str


class EventRecorder:
    def __init__(self, client: Client, node_name: str, clock: Callable[[], float] = time.monotonic) -> None:
        self._client = client
        self._node_name = node_name
        self._clock = clock
        self._lock = threading.Lock()
        # Each is named when it is queued, so that a retry after a lost answer makes no second Event.
        self._queue: deque[tuple[str, _Event]] = deque()
        self._queued_at_s: dict[_Event, float] = {}
        self._by_object: dict[Subject, TokenBucket] = {}
        self._overall = TokenBucket(1 / OVERALL_INTERVAL_S, OVERALL_BURST, clock())
        self._backoff = Backoff(first_s=2)
        self._retry_at_s = -math.inf
        self._refused_with: int | None = None

    def record(self, notice: Notice) -> None:
        """Never waits. A repeat, or one too many for its object or for the queue, is dropped."""
        subject = notice.subject
        if subject is None:
            return
        message = notice.message.encode(errors="replace")[:MAX_MESSAGE_BYTES].decode(errors="ignore")
        event = _Event(subject, notice.reason, message)
        with self._lock:
            now_s = self._clock()
            repeated = now_s - self._queued_at_s.get(event, -math.inf) < REPEAT_AFTER_S
            if repeated or len(self._queue) >= MAX_QUEUED:
                return
            bucket = self._by_object.get(subject) or TokenBucket(1 / OBJECT_INTERVAL_S, OBJECT_BURST, now_s)
            _remember(self._by_object, subject, bucket)
            if bucket.take(now_s):
                _remember(self._queued_at_s, event, now_s)
                self._queue.append((f"{subject.name[:200].rstrip('.-')}.{secrets.token_hex(8)}", event))

    def flush(self) -> None:
        """Send what the overall rate allows. For one thread at a time."""
        while self._queue and self._clock() >= self._retry_at_s and self._overall.take(self._clock()):
            try:
                self._create(*self._queue[0])
                self._backoff.reset()
            except UnavailableError as error:
                self._retry_at_s = self._clock() + self._backoff.next_s(MAX_RETRY_S, error.retry_after_s)
                return
            except ConflictError:
                pass  # an earlier attempt did arrive
            except ApiError as error:
                if error.status != self._refused_with:
                    log.warning("cannot record Events: %s. The agent needs create on events.", error)
                self._refused_with = error.status
            except Exception:
                log.exception("failed to record an Event")
            self._queue.popleft()

    def _create(self, name: str, event: _Event) -> None:
        subject = event.subject
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        body = {
            "metadata": {"name": name},
            "involvedObject": {
                "apiVersion": "slo.koordinator.sh/v1alpha1" if subject.kind in ("NodeSLO", "NodeMetric") else "v1",
                "kind": subject.kind,
                "namespace": subject.namespace,
                "name": subject.name,
                "uid": subject.uid,
            },
            "type": "Warning",
            "reason": event.reason,
            "message": event.message,
            "source": {"component": "koordlet", "host": self._node_name},
            "reportingComponent": "koordlet",
            "reportingInstance": self._node_name,
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        self._client.send("create", f"/api/v1/namespaces/{subject.namespace or 'default'}/events", body=body)


def _remember(table: dict[Key, Value], key: Key, value: Value) -> None:
    """When the table is full, the entry that was set longest ago goes."""
    table.pop(key, None)
    table[key] = value
    if len(table) > MAX_REMEMBERED:
        del table[next(iter(table))]
