"""Runs in a pod, on port 8080.

/metrics   A histogram of made-up requests, which take 10 ms, and 100 ms more for each core that niced processes use.
           That stands for a shared cache, which an emulated CPU lacks.
/wake      The microseconds that this thread waits for a CPU, on average, each time that it wakes.
"""

import os
import socket
import time
from pathlib import Path

BOUNDS_S = [*(ms / 1000 for ms in range(5, 250, 5)), float("inf")]
REQUESTS, WAKES = 100, 300


def niced_s():
    return int(Path("/proc/stat").read_text().split()[2]) / os.sysconf("SC_CLK_TCK")


def pages():
    counts, last = dict.fromkeys(BOUNDS_S, 0), (time.monotonic(), niced_s())
    while True:
        yield "".join(f'request_seconds_bucket{{le="{le}"}} {n}\n' for le, n in counts.items()).replace("inf", "+Inf")
        now = time.monotonic(), niced_s()
        took_s, last = 0.01 + 0.1 * (now[1] - last[1]) / (now[0] - last[0]), now
        counts = {bound: n + REQUESTS * (took_s <= bound) for bound, n in counts.items()}


def wait_us():
    def waited_ns():
        return int(Path("/proc/self/schedstat").read_text().split()[1])

    before_ns = waited_ns()
    for _ in range(WAKES):
        time.sleep(0.005)
    return (waited_ns() - before_ns) // 1000 // WAKES


def main():
    metrics = pages()
    with socket.create_server(("", 8080)) as server:
        print("serving", flush=True)
        while True:
            with server.accept()[0] as client:
                body = wait_us() if b"/wake" in client.recv(4096) else next(metrics)
                client.sendall(f"HTTP/1.0 200 OK\r\n\r\n{body}".encode())


if __name__ == "__main__":
    main()
