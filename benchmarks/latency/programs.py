"""Builds load.c, and runs it as the service and as the batch jobs."""

import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from benchmarks.latency.scenarios import Scenario
from benchmarks.latency.tree import Tree
from koordlet.demo.errors import DemoError
from koordlet.demo.processes import child

_COUNTER_BYTES = 8


class Program:
    def __init__(self, folder: Path) -> None:
        self.path = str(folder / "load")
        self._step_ns: dict[int, float] = {}
        if not shutil.which("cc"):
            raise DemoError("the workloads need a C compiler, and there is no cc on PATH")
        source = Path(__file__).with_name("load.c")
        built = subprocess.run(["cc", "-O2", "-pthread", "-o", self.path, source], capture_output=True, text=True)
        if built.returncode:
            raise DemoError(f"cannot compile {source}: {built.stderr.strip()}")

    def steps(self, scenario: Scenario) -> int:
        """The work of one request. It is measured once, so every trial does the same."""
        kib = scenario.table_kib
        if kib not in self._step_ns:
            self._step_ns[kib] = float(subprocess.check_output([self.path, "calibrate", str(kib)]))
        return round(scenario.request_ms * 1e6 / self._step_ns[kib])


class Service:
    def __init__(self, stack: ExitStack, program: Program, scenario: Scenario, cpus: int) -> None:
        workers = scenario.workers_per_cpu * cpus
        sizes = (scenario.table_kib, program.steps(scenario), workers, workers if scenario.fan_out else 1)
        command = [program.path, "service", *map(str, sizes)]
        self.process = stack.enter_context(child(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))

    def begin(self, due_s: Sequence[float], seconds: float) -> None:
        words = (round(seconds * 1e9), len(due_s), *(round(each * 1e9) for each in due_s))
        if self.process.poll() is None:
            print(" ".join(map(str, words)), file=self.process.stdin, flush=True)

    def finish(self) -> list[float]:
        """Waits for the last answer. Each request's latency, in milliseconds."""
        assert self.process.stdout
        if not (line := self.process.stdout.readline()):
            raise DemoError("the service's process has ended")
        return [int(word) / 1e6 for word in line.split()]


class Batch:
    """One process per CPU in each batch pod."""

    def __init__(self, stack: ExitStack, program: Program, scenario: Scenario, tree: Tree, cpus: int) -> None:
        self._counters: dict[subprocess.Popen[str], Path] = {}
        for pod in (pod for pod in tree.pods if pod.batch):
            for index in range(cpus):
                counter = tree.root.with_name(f"{pod.name}-{index}.units")
                counter.write_bytes(bytes(_COUNTER_BYTES))
                process = stack.enter_context(child([program.path, scenario.batch, str(counter)]))
                tree.adopt(pod, process.pid)
                self._counters[process] = counter
        while not all(self._units()):  # until each has its memory
            time.sleep(0.02)

    def set_running(self, running: bool) -> None:
        for process in self._counters:
            process.send_signal(signal.SIGCONT if running else signal.SIGSTOP)

    def units(self) -> int:
        return sum(self._units())

    def _units(self) -> list[int]:
        if any(process.poll() is not None for process in self._counters):
            raise DemoError("a batch process has ended")
        return [int.from_bytes(path.read_bytes(), sys.byteorder) for path in self._counters.values()]
