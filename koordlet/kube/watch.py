"""Keeps stores current: lists and watches each kind of object, and recovers from failures."""

import logging
import math
import random
import threading
import time
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

from msgspec import Raw, Struct

from koordlet.api.kinds import Kind
from koordlet.api.objects import Wire
from koordlet.kube.answers import Stream
from koordlet.kube.client import Client, Verb
from koordlet.kube.errors import ApiError, ExpiredError, ForbiddenError, NotFoundError, UnavailableError, error_for
from koordlet.kube.listing import Header, Pages
from koordlet.kube.pacing import Backoff
from koordlet.kube.store import Store, V

STOP_TIMEOUT_S = 0.5  # a thread that is still connecting cannot be woken, and is left behind
NOT_SYNCED = "the first lists are not in yet"

log = logging.getLogger(__name__)


class Timing(Struct, frozen=True):
    watch_s: tuple[int, int] = (180, 300)  # the server is asked to end a watch somewhere in this range
    grace_s: float = 15  # and so much later we end it ourselves
    silence_s: float = 90  # a server that has begun to send bookmarks sends one a minute
    steady_s: float = 10  # a watch that ends sooner counts as a failure
    first_retry_s: float = 0.5
    outage_retry_s: float = 20
    refused_retry_s: float = 50  # a missing CRD or permission waits for a person
    first_missing_s: float = 0  # the first wait for a missing CRD, if longer than any other
    spread_s: float = 0  # up to this is added where every node is likely to have the same trouble at the same moment


class ListWatch(Struct, frozen=True):
    kind: Kind[Any]
    selector: str = ""
    namespace: str = ""
    optional: bool = False  # without the kind's CRD there are simply no objects
    paged: bool = False  # there may be too many for one response
    timing: Timing = Timing()
    labels: str = ""  # a selector too

    def is_missing_crd(self, error: ApiError) -> bool:
        return self.optional and isinstance(error, NotFoundError)


class Failure(Struct, frozen=True):
    verb: Verb
    error: ApiError


class _Event(Wire, frozen=True):
    type: str
    object: Raw


class _Status(Wire, frozen=True):
    code: int = HTTPStatus.INTERNAL_SERVER_ERROR


class Watcher:
    def __init__(self, client: Client, source: ListWatch, store: Store[Any], changed: Callable[[], None]) -> None:
        self._timing = timing = source.timing
        self.source, self.kind, self.store = source, source.kind, store
        self.failure: Failure | None = None  # stays until a watch is open again
        self._client = client
        self._path = source.kind.path(namespace=source.namespace)
        self._changed = changed
        self._version = "0"  # the newest seen. To a list, "0" is any, and "" is the very latest.
        self._must_list = True
        self._busy = False  # the last answer was a 429
        self._refused_since_s = math.inf
        self._stream: Stream | None = None
        self._stopped, self._woken = threading.Event(), threading.Event()
        # Kept apart, so that the 410 at the end of an outage does not wait out the outage's long delay.
        self._after_failure = Backoff(timing.first_retry_s)
        self._after_watch = Backoff(timing.first_retry_s)
        self._after_missing = Backoff(max(timing.first_retry_s, timing.first_missing_s))

    def load(self) -> None:
        """List the very latest, once. A failure is left in `failure`."""
        self._version = ""
        try:
            self._list()
            self.failure = None
        except ApiError as error:
            self.failure = Failure("list", error)

    def run(self) -> None:
        delay_s = 0.0
        while self._pause(delay_s):
            try:
                delay_s = self._list_and_watch()
            except Exception as error:
                log.exception("failed to watch %s", self.kind.plural)
                delay_s = self._failed(ApiError(f"unexpected {type(error).__name__}; see the log"))
                try:
                    self._changed()
                except Exception:
                    log.exception("failed to report on %s", self.kind.plural)

    def stop(self) -> None:
        self._stopped.set()
        self._woken.set()
        if stream := self._stream:
            stream.abort()

    def look_for_crd(self) -> None:
        """Try again now, if the kind's CRD was missing."""
        if (failure := self.failure) and self.source.is_missing_crd(failure.error):
            self._woken.set()

    def end_outage(self) -> None:
        """Try again now, if the server was out of reach and not merely busy."""
        if (failure := self.failure) and isinstance(failure.error, UnavailableError) and not self._busy:
            self._woken.set()

    def _pause(self, delay_s: float) -> bool:
        """Wait, unless woken, and return whether to go on."""
        if self._woken.wait(delay_s):
            self._woken.clear()
        return not self._stopped.is_set()

    def _list_and_watch(self) -> float:
        """List if needed, watch once, and return how long to wait before the next round."""
        try:
            if self._must_list:
                self._list()
                self._changed()
            return self._watch()
        except ExpiredError:
            if self._must_list:
                self._version = ""
            self._must_list = True
            return self._after_watch.next_s(self._timing.outage_retry_s)
        except ApiError as error:
            delay_s = self._failed(error)
            self._changed()
            return delay_s

    def _failed(self, error: ApiError) -> float:
        timing = self._timing
        failure = self._earlier_failure(error) or Failure("list" if self._must_list else "watch", error)
        # The first watch of a new CRD is told to come back, as the server only then fills its cache.
        was_busy, self._busy = self._busy, error.status == HTTPStatus.TOO_MANY_REQUESTS
        if was_busy or not self._busy:
            self.failure = failure
        # The server that comes back may have lost history, and a watch from its future would stay silent.
        # One that is only busy is spared the list.
        self._must_list |= error.status != HTTPStatus.TOO_MANY_REQUESTS
        if isinstance(error, NotFoundError):
            return self._after_missing.next_s(timing.refused_retry_s)
        max_s = timing.refused_retry_s if isinstance(failure.error, ForbiddenError) else timing.outage_retry_s
        # Until the first list the node is undefended, and few agents start during an outage.
        if isinstance(error, UnavailableError) and not (self.store.synced or self._busy):
            max_s = min(max_s, timing.first_retry_s)
        return self._after_failure.next_s(max_s, error.retry_after_s) + random.uniform(0, timing.spread_s)

    def _earlier_failure(self, error: ApiError) -> Failure | None:
        """Return the earlier failure, if this one only follows from it."""
        earlier = self.failure
        if not (earlier and isinstance(error, ForbiddenError)):
            self._refused_since_s = math.inf
            return None
        self._refused_since_s = min(self._refused_since_s, time.monotonic())
        if isinstance(earlier.error, UnavailableError):  # a server that is starting knows no roles yet
            return earlier if time.monotonic() - self._refused_since_s < self._timing.outage_retry_s else None
        # A permission that is taken away fails the watch, and then the list.
        return earlier if earlier.verb == "watch" and isinstance(earlier.error, ForbiddenError) else None

    def _list(self) -> None:
        source = self.source
        pages = Pages(self._client, self._path, source.selector, None if source.paged else self._version, source.labels)
        try:
            self.store.replace(pages)
        except ApiError as error:
            if error.status == HTTPStatus.GATEWAY_TIMEOUT:  # "too large resource version": etcd was restored
                self._version = ""
            if self.source.is_missing_crd(error):
                self.store.replace(())
            raise
        self._version, self._must_list = pages.version, False

    def _watch(self) -> float:
        term_s = random.randint(*self._timing.watch_s)
        query = {
            "fieldSelector": self.source.selector,
            "resourceVersion": self._version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(term_s),
        } | ({"labelSelector": self.source.labels} if self.source.labels else {})
        started_s = time.monotonic()
        self._stream = self._client.watch(self._path, query, term_s + self._timing.grace_s)
        if self._stopped.is_set():
            self._stream.abort()
        self.failure, self._busy = None, False
        self._after_failure.reset()
        self._after_missing.reset()
        self._changed()
        self._read(self._stream)
        lasted_s = time.monotonic() - started_s
        spread_s = 0.0
        if lasted_s >= min(self._timing.steady_s, term_s):
            self._after_watch.reset()
            spread_s = random.uniform(0, self._timing.spread_s)
        # A watch that is cut short was probably cut on every node at once.
        return 0 if lasted_s >= term_s else self._after_watch.next_s(self._timing.outage_retry_s) + spread_s

    def _read(self, stream: Stream) -> None:
        try:
            for line in stream.lines():
                if line.strip():
                    event = self._client.decode(line, _Event)
                    if event.type == "BOOKMARK":
                        stream.silence_s = self._timing.silence_s
                    self._apply(event)
        except ApiError as error:
            if not isinstance(error, ExpiredError):
                log.warning("listing %s again: %s", self.kind.plural, error)
            self._must_list = True  # an event may have been lost
        if stream.timed_out:
            log.warning("the watch of %s has gone silent; connecting again", self.kind.plural)
            self._client.hang_up()

    def _apply(self, event: _Event) -> None:
        if event.type == "ERROR":
            code = self._client.decode(event.object, _Status).code
            raise error_for(code, f"the watch ended with status {code}")
        identity = self._client.decode(event.object, Header).metadata
        self._version = identity.resource_version or self._version
        deleted = event.type == "DELETED" and self.store.remove(identity)
        if deleted or (event.type in ("ADDED", "MODIFIED") and self.store.put(event.object)):
            self._changed()


class Informers:
    """Runs a thread for each watch, which calls `on_change` whenever its store or its state may have changed."""

    def __init__(self, client: Client, on_change: Callable[[], None]) -> None:
        self.watchers: list[Watcher] = []
        self._client, self._on_change = client, on_change
        self._threads: list[threading.Thread] = []

    def add(self, source: ListWatch, store: Store[V]) -> Store[V]:
        self.watchers.append(Watcher(self._client, source, store, self._on_change))
        return store

    @property
    def synced(self) -> bool:
        return all(watcher.store.synced for watcher in self.watchers)

    def why_stale(self) -> str:
        """Return why the stores are out of date, or "" if every kind is current."""
        for watcher in self.watchers:
            if (failure := watcher.failure) and not watcher.source.is_missing_crd(failure.error):
                return f"cannot {failure.verb} {watcher.kind.plural}: {failure.error}"
        return "" if self.synced else NOT_SYNCED

    def start(self) -> None:
        for watcher in self.watchers:
            thread = threading.Thread(target=watcher.run, name=f"watch-{watcher.kind.plural}", daemon=True)
            self._threads.append(thread)
            thread.start()

    def stop(self) -> None:
        for watcher in self.watchers:
            watcher.stop()
        deadline_s = time.monotonic() + STOP_TIMEOUT_S
        for thread in self._threads:
            thread.join(max(deadline_s - time.monotonic(), 0))
