"""Reports a new cgroup at once, so that batch work has its limits as it starts."""

import contextlib
import threading
from collections.abc import Callable

from inotify_simple import INotify, flags

from cgroups.hierarchy import Hierarchy
from koordlet.model.snapshot import PodView, Tiers
from koordlet.model.unnamed_containers import starts_unbounded

_SETTLE_MS = 20  # the kubelet writes its own values just after mkdir
_STOP_CHECK_MS = 5000


class CgroupWatcher:
    def __init__(self, tree: Hierarchy, on_created: Callable[[], None]) -> None:
        self._tree, self._on_created = tree, on_created
        self._inotify = INotify()
        self._closed = False
        self._pods: tuple[PodView, ...] = ()
        threading.Thread(target=self._listen, name="inotify", daemon=True).start()

    def watch(self, tiers: Tiers) -> None:
        """Watch the QoS tiers for new pods. A tier that cannot be watched is still listed at every tick."""
        for tier in (tiers.root, tiers.burstable, tiers.best_effort):
            self._add(tier)

    def watch_pods(self, pods: tuple[PodView, ...]) -> None:
        """Watch the pods whose own cgroup does not bound a new container. A watch ends with its folder."""
        if pods is not self._pods:
            self._pods = pods
            for pod in filter(starts_unbounded, pods):
                if pod.cgroup:
                    self._add(pod.cgroup)

    def close(self) -> None:
        self._closed = True

    def _add(self, cgroup: str) -> None:
        for controller in ("cpu", "memory"):
            with contextlib.suppress(OSError):
                self._inotify.add_watch(self._tree.folder(cgroup, controller), flags.CREATE | flags.ONLYDIR)

    def _listen(self) -> None:
        with self._inotify:
            while not self._closed:
                if self._inotify.read(timeout=_STOP_CHECK_MS, read_delay=_SETTLE_MS) and not self._closed:
                    self._on_created()
