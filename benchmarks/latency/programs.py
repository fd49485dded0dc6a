"""Finds and builds the benchmark's programs, and starts them inside a pod."""

import contextlib
import os
import shutil
import signal
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from benchmarks.latency.pods import Pod
from benchmarks.latency.tree import Tree
from koordlet.demo.errors import DemoError
from koordlet.demo.processes import child

_STOP_TIMEOUT_S = 5


def find(name: str, package: str) -> str:
    folders = (os.environ["PATH"], "/usr/sbin", *map(str, Path("/usr/lib/postgresql").glob("*/bin")))
    if path := shutil.which(name, path=os.pathsep.join(folders)):
        return path
    raise DemoError(f"there is no {name}: install Debian's {package}")


def run(command: Sequence[object], **options: Any) -> None:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    if done.returncode:
        raise DemoError(f"{command[0]} failed: {done.stderr.strip()}")


def source(name: str) -> Path:
    return Path(__file__).with_name(f"{name}.c")


def build(name: str, folder: Path) -> Path:
    run([find("cc", "gcc"), "-O2", "-pthread", "-o", folder / name, source(name)])
    return folder / name


@contextlib.contextmanager
def in_pod(tree: Tree, pod: Pod, command: Sequence[object], **options: Any) -> Iterator["subprocess.Popen[str]"]:
    """The command waits until it is in the pod's cgroup, so that all its children are."""
    waiting = ["sh", "-c", 'read _ && exec "$@"', "sh", *map(str, command)]
    with child(waiting, stdin=subprocess.PIPE, **options) as process:
        try:
            tree.adopt(pod, process.pid)
            print(file=process.stdin, flush=True)
            yield process
        finally:
            # A server that is only killed leaves its shared memory and semaphores behind.
            with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                for number in (signal.SIGTERM, signal.SIGCONT):
                    os.killpg(process.pid, number)
                process.wait(_STOP_TIMEOUT_S)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
