"""Runs in the guest, with its own Python: reads the kubelet's cgroups and prints JSON.

probe.py read    {cgroup: {file: text}}: every setting, and the counters
probe.py record  a line [seconds, cgroup, file, text] for each change of a limit, until stdin closes;
                 text is null when the cgroup has gone
"""

import glob
import json
import os
import select
import sys
import time

ROOT = "/sys/fs/cgroup"
V2 = os.path.exists(f"{ROOT}/cgroup.controllers")
MOUNTS = [ROOT] if V2 else [f"{ROOT}/{name}" for name in ("cpu", "cpuset", "memory")]
LIMITS = {
    "cpu.max",
    "cpu.max.burst",
    "cpu.weight",
    "memory.max",
    "memory.min",
    "memory.low",
    "memory.high",
    "cpu.cfs_quota_us",
    "cpu.cfs_burst_us",
    "cpu.shares",
    "memory.limit_in_bytes",
}
OTHER_SETTINGS = {
    "cpu.idle",
    "cpu.cfs_period_us",
    "cpuset.cpus",
    "memory.oom.group",
    "memory.swap.max",
    "memory.memsw.limit_in_bytes",
    "memory.soft_limit_in_bytes",
}
COUNTERS = {"cpu.stat", "cpuacct.usage", "memory.events"}
PERIOD_S = 0.2


def read(names):
    cgroups = {}
    for mount in MOUNTS:
        for top in glob.glob(f"{mount}/kubepods*"):
            for folder, _, files in os.walk(top):
                for name in names.intersection(files):
                    try:
                        with open(f"{folder}/{name}", "rb", buffering=0) as file:
                            text = file.read(4096).decode().strip()
                    except OSError:  # the container has just ended
                        continue
                    cgroups.setdefault(folder[len(mount) + 1 :], {})[name] = text
    return cgroups


def record():
    last = {}
    while True:
        now = {(path, name): text for path, files in read(LIMITS).items() for name, text in files.items()}
        seconds = time.monotonic()
        for key in now.keys() | last.keys():
            if now.get(key) != last.get(key):
                print(json.dumps([seconds, *key, now.get(key)]))
        sys.stdout.flush()
        if not last:
            print("recording", file=sys.stderr, flush=True)
        last = now
        if select.select([sys.stdin], [], [], PERIOD_S)[0]:
            return


if __name__ == "__main__":
    if sys.argv[1] == "record":
        record()
    else:
        print(json.dumps(read(LIMITS | OTHER_SETTINGS | COUNTERS)))
