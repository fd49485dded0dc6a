"""Keeps the killer process running while a feature has an order for it, and reports whom it kills."""

import contextlib
import marshal
import math
import os
import socket
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path

from cgroups.hierarchy import Hierarchy
from koordlet.api.notices import Notice, Reason
from koordlet.model.evictions import Eviction
from koordlet.model.outcome import KillOrder

_SCRIPT = Path(__file__).with_name("killer_process.py")
_MAX_PATH_BYTES = 4096
_RESTART_AFTER_S = 5
_ORDERS_KEPT = 8
_LAST_KILL_S = 3
# Or glibc would give back pages, and the process would stall when it takes them again.
_KEEP_THE_HEAP = {"MALLOC_TRIM_THRESHOLD_": str(2**30)}


class Killer:
    """Call it from the tick's thread. `on_kill` is called from another."""

    def __init__(self, tree: Hierarchy, on_kill: Callable[[Eviction], None]) -> None:
        self.notices: tuple[Notice, ...] = ()
        self._tree, self._on_kill = tree, on_kill
        self._socket: socket.socket | None = None
        self._started_s = -math.inf
        self._listener: threading.Thread | None = None
        # By folder. A report may cross the next orders, which no longer name a pod that is dead.
        self._evictions: deque[dict[str, Eviction]] = deque(maxlen=_ORDERS_KEPT)

    def follow(self, order: KillOrder | None) -> None:
        if order is None:
            self._dismiss()
            self.notices, self._started_s = (), -math.inf
            return
        folders = {self._tree.folder(cgroup, "memory"): eviction for cgroup, eviction in order.victims.items()}
        self._evictions.appendleft(dict(list(folders.items())[order.doomed :]))  # the others' evictions are under way
        message = {
            "v2": self._tree.v2,
            "kubepods": self._tree.folder(order.tiers.root, "memory"),
            "best_effort": self._tree.folder(order.tiers.best_effort, "memory"),
            "victims": list(folders),
            "guests": [self._tree.folder(cgroup, "memory") for cgroup in order.guests],
            "doomed": order.doomed,
            "threshold_bytes": order.threshold_bytes,
            "requested_bytes": order.requested_bytes,
        }
        try:
            if channel := self._socket or self._start():
                channel.send(marshal.dumps(message), socket.MSG_DONTWAIT)
                self.notices = ()
        except BlockingIOError:  # it is busy with a kill, and the next tick brings a newer order
            pass
        except OSError as error:
            self._dismiss()
            text = f"the process that kills batch pods between two ticks is not running ({error.strerror})"
            self.notices = (Notice(Reason.KILLER_NOT_RUNNING, text, severity="warning"),)

    def close(self) -> None:
        """End the process, and let a kill that is under way put the victim's limit back."""
        self._dismiss()
        if self._listener:
            self._listener.join(_LAST_KILL_S)

    def _dismiss(self) -> None:
        if self._socket:
            with self._socket:
                self._socket.shutdown(socket.SHUT_WR)  # the listener has a copy of the descriptor
            self._socket = None

    def _start(self) -> socket.socket | None:
        if time.monotonic() - self._started_s < _RESTART_AFTER_S:
            return None
        self._started_s = time.monotonic()
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            command = [sys.executable, "-IS", str(_SCRIPT)]
            process = subprocess.Popen(command, stdin=theirs.fileno(), env=os.environ | _KEEP_THE_HEAP)
        self._listener = threading.Thread(target=self._listen, args=(ours.dup(), process), name="killer", daemon=True)
        self._listener.start()
        self._socket = ours
        return ours

    def _listen(self, channel: socket.socket, process: subprocess.Popen[bytes]) -> None:
        with channel, contextlib.suppress(ConnectionError):
            while folder := channel.recv(_MAX_PATH_BYTES):
                found = (evictions.get(os.fsdecode(folder)) for evictions in self._evictions.copy())
                if eviction := next(filter(None, found), None):
                    self._on_kill(eviction)
        process.wait()
