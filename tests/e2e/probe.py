"""Runs in the guest, with its own Python: reads the kubelet's cgroups and prints JSON.

probe.py read    {cgroup: {file: text}}: every setting, and the counters
probe.py record  a line [seconds, cgroup, file, text] for each change of a limit, until stdin closes
"""

import glob
import json
import os
import select
import sys
import time
from contextlib import suppress

ROOT = "/sys/fs/cgroup"
V2 = os.path.exists(f"{ROOT}/cgroup.controllers")
MOUNTS = [ROOT] if V2 else [f"{ROOT}/{name}" for name in ("cpu", "cpuset", "memory")]
LIMITS = {
    "cpu.max",
    "cpu.max.burst",
    "cpu.weight",
    "cpu.idle",
    "memory.max",
    "memory.min",
    "memory.low",
    "memory.high",
    "cpu.cfs_quota_us",
    "cpu.cfs_burst_us",
    "cpu.shares",
    "memory.limit_in_bytes",
    "memory.soft_limit_in_bytes",
}
EFFECTIVE_CPUS = {"cpuset.cpus.effective", "cpuset.effective_cpus"}
OTHER_SETTINGS = {
    "cpu.cfs_period_us",
    "cpuset.cpus",
    *EFFECTIVE_CPUS,
    "memory.oom.group",
    "memory.swap.max",
    "memory.memsw.limit_in_bytes",
}
COUNTERS = {"cpu.stat", "cpuacct.usage", "memory.events", "memory.stat"}
PERIOD_S = 0.2
RESCAN_S = 5


class Files:
    """The named files of every cgroup, kept open: under emulation, a walk costs far more than the reads."""

    def __init__(self, names):
        self.opened_at = time.monotonic()
        self.links = {}  # a folder's link count moves with its number of children
        self.descriptors = {}
        for mount in MOUNTS:
            for top in glob.glob(f"{mount}/kubepods*"):
                self._open(mount, top, names)

    def _open(self, mount, folder, names):
        with suppress(OSError):  # the container has just ended
            self.links[folder] = os.stat(folder).st_nlink
            entries = os.listdir(folder)
            for name in names.intersection(entries):
                self.descriptors[folder[len(mount) + 1 :], name] = os.open(f"{folder}/{name}", os.O_RDONLY)
            for name in entries:
                if "." not in name or name.endswith((".slice", ".scope")):
                    self._open(mount, f"{folder}/{name}", names)

    def read(self):
        texts = {}
        for key, descriptor in self.descriptors.items():
            with suppress(OSError):
                texts[key] = os.pread(descriptor, 4096, 0).decode().strip()
        return texts

    def are_stale(self):
        try:
            moved = any(os.stat(folder).st_nlink != links for folder, links in self.links.items())
        except OSError:
            return True
        return moved or time.monotonic() - self.opened_at > (RESCAN_S if self.links else 1)

    def close(self):
        for descriptor in self.descriptors.values():
            os.close(descriptor)


def read():
    cgroups = {}
    for (path, name), text in Files(LIMITS | OTHER_SETTINGS | COUNTERS).read().items():
        cgroups.setdefault(path, {})[name] = text
    print(json.dumps(cgroups))


def record():
    files, last = Files(LIMITS), None
    while True:
        now = files.read()
        seconds = time.monotonic()
        if last is None:
            print("recording", file=sys.stderr, flush=True)
        for key, text in now.items() - (last or {}).items():
            print(json.dumps([seconds, *key, text]))
        last = now
        if select.select([sys.stdin], [], [], PERIOD_S)[0]:
            return
        if files.are_stale():
            files.close()
            files = Files(LIMITS)


if __name__ == "__main__":
    {"read": read, "record": record}[sys.argv[1]]()
