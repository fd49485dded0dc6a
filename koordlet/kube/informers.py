"""A set of stores, each kept current by its own watch."""

import threading
import time
from collections.abc import Callable

from koordlet.kube.client import Client
from koordlet.kube.store import Store, V
from koordlet.kube.watch import ListWatch, Watcher

STOP_TIMEOUT_S = 0.5  # a thread that is still connecting cannot be woken, and is left behind


class Informers:
    """Calls `on_change` on a watch's thread whenever a store or the state of a watch may have changed."""

    def __init__(self, client: Client, on_change: Callable[[], None]) -> None:
        self.watchers: list[Watcher] = []
        self._client, self._on_change = client, on_change
        self._threads: list[threading.Thread] = []

    def add(self, source: ListWatch, store: Store[V]) -> Store[V]:
        self.watchers.append(Watcher(self._client, source, store, self._on_change))
        return store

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
