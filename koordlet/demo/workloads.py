"""The programs that run in the scratch cgroups: `python -m koordlet.demo.workloads service|batch`."""

import math
import sys
import time
from collections.abc import Iterable

REQUEST_CPU_S = 0.002
REQUESTS_PER_SPIKE = 16
_REQUEST_GAP_S = 0.0025
_SPIKE_EVERY_S = 0.33  # not a multiple of the CFS period, so that spikes meet it at every phase


def percentile(values: Iterable[float], percent: int) -> float:
    """Return the percentile by nearest rank."""
    ordered = sorted(values)
    return ordered[math.ceil(len(ordered) * percent / 100) - 1]


def serve(spikes: int) -> list[float]:
    """Serve the spikes, and return each request's latency in seconds.

    The loop is open: requests fall due on a fixed schedule, and one that has to queue counts its wait.
    """
    started_s, latencies_s = time.monotonic(), []
    for spike in range(1, spikes + 1):
        for request in range(REQUESTS_PER_SPIKE):
            due_s = started_s + spike * _SPIKE_EVERY_S + request * _REQUEST_GAP_S
            time.sleep(max(due_s - time.monotonic(), 0))
            _compute(REQUEST_CPU_S)
            latencies_s.append(time.monotonic() - due_s)
    return latencies_s


def _compute(cpu_s: float) -> None:
    until_s = time.thread_time() + cpu_s
    while time.thread_time() < until_s:
        pass


def main(kind: str) -> None:
    if kind == "batch":
        _compute(math.inf)
    for line in sys.stdin:  # each line is a number of spikes, and is answered with their latencies
        print(*serve(int(line)), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
