"""The batch pods' work, and how much of it gets done."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

import psutil
from msgspec import Struct

from benchmarks.latency import programs
from benchmarks.latency.tree import Tree
from koordlet.demo.errors import DemoError

_COUNTER_BYTES = 8
_XZ_INPUT, _XZ_PASSES = Path("/usr/bin/bash"), 20_000
_COMPILE = 'while "$0" -O2 -pipe -S -o - "$1"; do printf . >>"$2"; done'


class Job(Struct, frozen=True):
    command: Callable[[Path, Path], Sequence[object]]  # given the built batch.c, and a file to count in
    units: Callable[[int, Path], float]  # given its process, and that file


def _counted(_pid: int, counter: Path) -> int:
    return int.from_bytes(counter.read_bytes(), sys.byteorder)


JOBS = {
    "xz": Job(
        lambda *_: [programs.find("xz", "xz-utils"), "--threads=1", "--stdout", "--force", *[_XZ_INPUT] * _XZ_PASSES],
        lambda pid, _: psutil.Process(pid).io_counters().read_chars / 1024,
    ),
    "compile": Job(
        lambda _, counter: ["sh", "-c", _COMPILE, programs.find("cc", "gcc"), programs.source("batch"), counter],
        lambda _, counter: counter.stat().st_size - _COUNTER_BYTES,
    ),
    "memory": Job(lambda program, counter: [program, "memory", counter], _counted),
    "threads": Job(lambda program, counter: [program, "threads", counter], _counted),
}


class Batch:
    """One process for each CPU in each batch pod."""

    def __init__(self, stack: ExitStack, program: Path, job: Job | None, tree: Tree, cpus: int) -> None:
        self._program, self._job, self._tree = program, job, tree
        self._counters: dict[subprocess.Popen[str], Path] = {}
        for pod in (pod for pod in tree.pods if pod.batch):
            for index in range(cpus):
                counter = tree.root.with_name(f"{pod.name}-{index}.units")
                counter.write_bytes(bytes(_COUNTER_BYTES))
                started = programs.in_pod(tree, pod, job.command(program, counter), stdout=subprocess.DEVNULL)
                self._counters[stack.enter_context(started)] = counter
        while not all(self._units()):  # until each has its memory
            time.sleep(0.02)

    def set_running(self, running: bool) -> None:
        for process in self._counters:
            os.killpg(process.pid, signal.SIGCONT if running else signal.SIGSTOP)

    def set_scheduling(self, policy: int = os.SCHED_OTHER, slice_ns: int = 0) -> None:
        threads = [thread for pod in self._tree.pods if pod.batch for thread in self._tree.threads(pod)]
        programs.run([self._program, "schedule", policy, slice_ns, *threads])

    def units(self) -> float:
        return sum(self._units())

    def _units(self) -> list[float]:
        if any(process.poll() is not None for process in self._counters):
            raise DemoError("a batch process has ended")
        return [self._job.units(process.pid, counter) for process, counter in self._counters.items()]
