"""Drives client.c."""

import os
import subprocess
from array import array
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from benchmarks.latency.servers import Server
from koordlet.demo.errors import DemoError
from koordlet.demo.processes import child

_WORD_BYTES, _HEAD_WORDS = 8, 2


def schedule(due_s: Sequence[float], seconds: float) -> "array[int]":
    return array("q", (round(seconds * 1e9), len(due_s), *(round(each * 1e9) for each in due_s)))


class Client:
    """It stands for other machines, whose requests arrive by interrupt. So it is outside the pods, and real-time."""

    def __init__(self, stack: ExitStack, program: Path, server: Server, port: int) -> None:
        self.port = port
        command = [str(program), server.protocol, str(port), str(server.connections)]
        self.process = stack.enter_context(child(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        try:
            os.sched_setscheduler(self.process.pid, os.SCHED_FIFO, os.sched_param(1))
        except PermissionError as error:
            raise DemoError("the client needs a real-time priority, which this cgroup or user may not have") from error

    def play(self, requests: "array[int]") -> Sequence[int]:
        """Send a schedule's requests, and return each one's latency in nanoseconds."""
        with suppress(BrokenPipeError):
            self.process.stdin.buffer.write(requests)
            self.process.stdin.flush()
        answer = self.process.stdout.buffer.read(len(requests) * _WORD_BYTES)
        if len(answer) < len(requests) * _WORD_BYTES:
            raise DemoError("the client has ended")
        return array("q", answer)[_HEAD_WORDS:]
