"""Tells of a new pod cgroup at once, so that a batch pod has its limits before its containers start."""

import contextlib
import threading
from collections.abc import Callable

from inotify_simple import INotify, flags

from cgroups.hierarchy import Hierarchy
from koordlet.model.snapshot import Tiers

_SETTLE_MS = 20  # the kubelet writes its own values just after mkdir
_STOP_CHECK_MS = 5000


class BirthWatch:
    def __init__(self, tree: Hierarchy, on_birth: Callable[[], None]) -> None:
        self._tree = tree
        self._on_birth = on_birth
        self._inotify = INotify()
        self._closed = False
        threading.Thread(target=self._listen, name="births", daemon=True).start()

    def watch(self, tiers: Tiers) -> None:
        """Can be repeated. A tier that cannot be watched is still listed at every tick."""
        for tier in (tiers.root, tiers.burstable, tiers.best_effort):
            for controller in ("cpu", "memory"):
                with contextlib.suppress(OSError):
                    self._inotify.add_watch(self._tree.folder(tier, controller), flags.CREATE | flags.ONLYDIR)

    def close(self) -> None:
        self._closed = True

    def _listen(self) -> None:
        with self._inotify:
            while not self._closed:
                if self._inotify.read(timeout=_STOP_CHECK_MS, read_delay=_SETTLE_MS) and not self._closed:
                    self._on_birth()
