"""Runs in a pod: takes memory at a given rate, and then holds it. It ignores SIGTERM.

memory_load.py heap|tmpfs|dirty MIB        at once; tmpfs and dirty write to /data
memory_load.py heap MIB MB_PER_S           from SIGUSR1 on, and prints how that went as JSON
"""

import json
import mmap
import os
import signal
import sys
import time

MIB = 1 << 20
STEP = 16 * MIB
MADV_POPULATE_WRITE = 23


def heap(size, bytes_per_s):
    """The kernel fills in huge pages, as an emulated CPU would fault on small ones far too slowly."""
    area = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    area.madvise(mmap.MADV_HUGEPAGE)
    began, times = time.monotonic(), []
    for offset in range(0, size, STEP):
        time.sleep(max(began + offset / bytes_per_s - time.monotonic(), 0))
        area.madvise(MADV_POPULATE_WRITE, offset, min(STEP, size - offset))
        times.append(time.monotonic() - began)
    return area, times


def main(kind, mebibytes, mb_per_s=None):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    size = int(mebibytes) * MIB
    if mb_per_s:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        print("waiting", flush=True)
        signal.sigwait([signal.SIGUSR1])
        _area, times = heap(size, float(mb_per_s) * 1e6)
        print(json.dumps(times), flush=True)
    elif kind == "heap":
        _area, _ = heap(size, 1e12)
    elif kind == "tmpfs":
        os.posix_fallocate(os.open("/data/file", os.O_RDWR | os.O_CREAT), 0, size)
    print("holding", flush=True)
    while kind == "dirty":
        with open("/data/file", "r+b" if os.path.exists("/data/file") else "wb", buffering=0) as file:
            for _ in range(0, size, MIB):
                file.write(bytes(MIB))
    signal.pause()


if __name__ == "__main__":
    main(*sys.argv[1:])
