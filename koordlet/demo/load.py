"""Runs real processes in the scratch cgroups, and measures their CPU usage and latency."""

import subprocess
import time
from contextlib import ExitStack

from msgspec import Struct

from cgroups import stats
from koordlet.demo import workloads
from koordlet.demo.errors import DemoError
from koordlet.demo.node import Node
from koordlet.demo.processes import child, python_module

_SPIKES = 20


class Trial(Struct, frozen=True):
    latencies_ms: list[float]
    used_milli: float
    throttled_periods: int


class Workload:
    def __init__(self, stack: ExitStack, node: Node, cgroup: str, kind: str) -> None:
        assert node.scratch
        self._tree, self._cgroup = node.tree, cgroup
        command = python_module(workloads.__name__, kind)
        self._process = stack.enter_context(child(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        node.scratch.adopt(cgroup, self._process.pid)

    def used_milli(self, over_s: float) -> float:
        started_s, before_ns = time.monotonic(), self._used_ns()
        time.sleep(over_s)
        return self._milli_since(started_s, before_ns)

    def trial(self) -> Trial:
        """Put a service under load for a few seconds, and measure it."""
        started_s, before_ns, throttled = time.monotonic(), self._used_ns(), self._throttled_periods()
        assert self._process.stdout
        if self._process.poll() is None:
            print(_SPIKES, file=self._process.stdin, flush=True)
        latencies_ms = [float(word) * 1000 for word in self._process.stdout.readline().split()]
        if not latencies_ms:
            raise DemoError("the service's process has ended")
        return Trial(latencies_ms, self._milli_since(started_s, before_ns), self._throttled_periods() - throttled)

    def _milli_since(self, started_s: float, before_ns: int) -> float:
        return (self._used_ns() - before_ns) / (time.monotonic() - started_s) / 1e6

    def _used_ns(self) -> int:
        return stats.cpu_used_ns(self._tree, self._cgroup) or 0

    def _throttled_periods(self) -> int:
        return stats.throttled_periods(self._tree, self._cgroup) or 0
