"""A kernel's files in a folder on a tmpfs, with a model behind them that refuses what Linux refuses.

A file is a place and a knob. A place is a cgroup, `pid/N`, `resctrl/GROUP` or `vm`. Beside what the files hold `now`,
the model keeps what they would hold had there never been an agent: `theirs`.
"""

import errno
import os
import shutil
from collections import Counter, defaultdict
from os import close, mkdir, write
from os import open as open_file

from tests.cgroups import kernel_model
from tests.cgroups.kernel_model import NO_QUOTA as MAX
from tests.cgroups.kernel_model import parent
from tests.conformance.node import V1_UNLIMITED
from tests.conformance.play import cpu_list, schemata

CPUS = 8
EVERY_CPU = 2**CPUS - 1
PAGE = os.sysconf("SC_PAGESIZE")
WHOLE_CACHE = "L3:0=3ff\nMB:0=100"
V1_FILES = {
    "cpu.max": "cpu/cpu.cfs_quota_us",
    "cpu.max.burst": "cpu/cpu.cfs_burst_us",
    "cpu.weight": "cpu/cpu.shares",
    "cpu.idle": "cpu/cpu.idle",
    "cpuset.cpus": "cpuset/cpuset.cpus",
    "memory.max": "memory/memory.limit_in_bytes",
    "memory.soft_limit": "memory/memory.soft_limit_in_bytes",
}
_CONTROLLERS = ("cpu", "cpuacct", "cpuset", "memory", "unified")
_USED_BYTES = 2**28
_MEMORY_STAT = "".join(
    f"{total}{name} {_USED_BYTES // 2 * name.startswith('active')}\n"
    for total in ("", "total_")
    for name in ("inactive_anon", "active_anon", "inactive_file", "active_file", "unevictable")
)


def put(path, text):
    """With the system calls as they were before any hook."""
    descriptor = open_file(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    write(descriptor, f"{text}\n".encode())
    close(descriptor)


def parse(knob, text):
    if knob == "cpuset.cpus":
        return sum(1 << cpu for cpu in cpu_list(text.strip()))
    if knob == "schemata":
        lines = schemata(text)
        return f"L3:0={lines['L3'][0]:x}\nMB:0={lines['MB'][0]}"
    word = text.split()[0]
    value = MAX if word == "max" or (word == "-1" and knob != "oom_score_adj") else int(word)
    return value - value % PAGE if knob.startswith("memory.") and knob != "memory.oom.group" and value < MAX else value


class Kernel:
    def __init__(self, root, *, v2, period_us):
        self.root, self.v2, self.period_us = root, v2, period_us
        self.resctrl = f"{root}/sys/fs/resctrl"
        self.now, self.theirs = {}, {}  # a place's knobs are replaced and never changed, so `dict` makes a copy
        self.files, self.paths = {}, {}
        self.lives = Counter()  # by folder, how often it has been removed
        self.pids = {}  # by cgroup
        self.ours = defaultdict(set)  # by file, every value that an agent wrote
        self.superseded = defaultdict(set)  # originals since an agent last wrote; a paused or dead one has seen none
        self.doubts = defaultdict(set)  # earlier originals, where no agent could see that they were written over
        self.default_weight = 100 if v2 else 1024
        self._counters = {}
        shutil.rmtree(f"{root}/cgroup")
        mkdir(f"{root}/cgroup")
        for folder in [] if v2 else self._folders(""):
            mkdir(folder)
        if v2:
            put(f"{root}/cgroup/cgroup.controllers", "cpuset cpu memory")
            put(f"{root}/cgroup/cpuset.cpus.effective", f"0-{CPUS - 1}")
        for group in ("LSR", "LS", "BE"):
            shutil.rmtree(f"{self.resctrl}/{group}")
        self._add("vm", {"watermark_scale_factor": 10}, lambda knob: f"{root}/proc/sys/vm/{knob}")

    def make(self, cgroup, pid=None):
        """As a runtime does it, which on v1 gives a new cgroup its parent's CPUs."""
        for folder in self._folders(cgroup):
            mkdir(folder)
        knobs = {"cpu.max": MAX, "cpu.max.burst": 0, "cpu.weight": self.default_weight, "cpu.idle": 0}
        knobs |= {"cpuset.cpus": 0 if self.v2 else EVERY_CPU, "memory.max": MAX}
        v2_memory = {"memory.min": 0, "memory.low": 0, "memory.high": MAX, "memory.oom.group": 0}
        knobs |= v2_memory if self.v2 else {"memory.soft_limit": MAX}
        self._add(cgroup, knobs, lambda knob: self._path(cgroup, V1_FILES.get(knob), knob))
        if not self.v2 and parent(cgroup):
            for state in (self.now, self.theirs):
                state[cgroup] = knobs | {"cpuset.cpus": state[parent(cgroup)]["cpuset.cpus"]}
            self.doubts[cgroup, "cpuset.cpus"] = set(self.doubts[parent(cgroup), "cpuset.cpus"])
            self.show(cgroup, "cpuset.cpus")
        for v1_name, v2_name, text in (
            ("cpu/cpu.cfs_period_us", "", self.period_us),
            ("cpu/tasks", "cgroup.threads", pid or ""),
            ("cpu/cgroup.procs", "cgroup.procs", pid or ""),
            ("memory/memory.stat", "memory.stat", _MEMORY_STAT),
            ("memory/memory.usage_in_bytes", "memory.current", _USED_BYTES),
            ("unified/memory.pressure", "memory.pressure", "some avg10=0.00 avg60=0.00 avg300=0.00 total=0"),
        ):
            if v2_name or not self.v2:
                put(self._path(cgroup, v1_name, v2_name), text)
        self._counters[cgroup] = 0, 0, 0
        self.count(cgroup, 0, 0, 0)
        if pid:
            self.pids[cgroup] = pid
            mkdir(f"{self.root}/proc/{pid}")
            self._add(f"pid/{pid}", {"oom_score_adj": 998}, lambda knob: f"{self.root}/proc/{pid}/{knob}")
            self.now[f"pid/{pid}"] = self.theirs[f"pid/{pid}"] = {"oom_score_adj": 998, "group": ""}

    def remove(self, cgroup):
        """With all below it."""
        for each in sorted(self.below(cgroup), reverse=True):
            self._drop(each, self._folders(each))
            if pid := self.pids.pop(each, None):
                self._drop(f"pid/{pid}", [f"{self.root}/proc/{pid}"])
        self.show_threads()

    def below(self, cgroup):
        return [each for each in self.now if f"{each}/".startswith(f"{cgroup}/")]

    def count(self, cgroup, used_us, waited_us, throttles):
        used, waited, throttled = self._counters[cgroup]
        used, waited, throttled = self._counters[cgroup] = used + used_us, waited + waited_us, throttled + throttles
        if self.v2 or throttles or not used_us:
            stat = f"usage_usec {used}\nnr_throttled {throttled}\nthrottled_usec 0\nthrottled_time 0"
            put(self._path(cgroup, "cpu/cpu.stat", "cpu.stat"), stat)
        if not self.v2:
            put(self._path(cgroup, "cpuacct/cpuacct.usage", ""), used * 1000)
        if waited_us or not used_us:
            pressure = f"some avg10=0.00 avg60=0.00 avg300=0.00 total={waited}"
            put(self._path(cgroup, "unified/cpu.pressure", "cpu.pressure"), pressure)

    def refusal(self, state, place, knob, value):
        """The error's number. Without one, the write is made in `state`."""
        if knob == "cpuset.cpus" and not value and state[place][knob] and self.pids.keys() & self.below(place):
            return errno.ENOSPC
        if knob == "cpu.max" and value < 1000:
            return errno.EINVAL
        if knob == "memory.max" and not self.v2 and value < _USED_BYTES:
            return errno.EBUSY
        if not knob.startswith("cpu"):
            state[place] = state[place] | {knob: value}
            return 0
        cgroups = {each: knobs for each, knobs in state.items() if "cpu.max" in knobs}
        if not kernel_model.write(cgroups, place, knob, value, v2=self.v2):
            return errno.EINVAL
        if knob == "cpu.idle" and value != state[place][knob]:
            cgroups[place]["cpu.weight"] = (1 if self.v2 else 3) if value else self.default_weight
        state[place] = cgroups[place]
        return 0

    def write(self, place, knob, value):
        if number := self.refusal(self.now, place, knob, value):
            return number
        for each in (knob, "cpu.weight") if knob == "cpu.idle" else (knob,):
            self.show(place, each)
        return 0

    def would_accept(self, place, knob, value):
        """Had there never been an agent."""
        return not self.refusal(dict(self.theirs), place, knob, value)

    def write_theirs(self, place, knob, value, *, unsure=False):
        """Anybody but the agent writes. True if it is taken. `unsure`: a crashed agent may have announced it."""
        file, earlier, held = (place, knob), self.theirs[place][knob], self.now[place][knob]
        if not self.would_accept(place, knob, value) or self.write(place, knob, value):
            return False
        self.refusal(self.theirs, place, knob, value)
        if unsure or value == held or value in self.ours[file] or value in self.doubts[file]:
            self.doubts[file] |= {earlier, *self.superseded[file]}
        elif value != earlier:
            self.doubts.pop(file, None)
        self.superseded[file].add(earlier)
        return True

    def is_original(self, place, knob):
        value, original = self.now[place][knob], self.theirs[place][knob]
        doubts = self.doubts.get((place, knob), ())
        fitted = knob == "cpu.max" and not self.v2 and doubts and original < value < max(doubts)  # under the pod's
        return original in self._standing_for(knob, value) or self.is_doubted(place, knob, value) or bool(fitted)

    def is_doubted(self, place, knob, value):
        return any(each in self.doubts.get((place, knob), ()) for each in self._standing_for(knob, value))

    def _standing_for(self, knob, value):
        """The kernel does not empty the set of a cgroup with processes, and every CPU does the same."""
        return (value, 0) if knob == "cpuset.cpus" and self.v2 and value == EVERY_CPU else (value,)

    def changed(self):
        """The files that do not hold their originals."""
        return [
            (place, knob)
            for place, knobs in self.now.items()
            if knobs != self.theirs.get(place)
            for knob in knobs
            if place not in self.theirs or not self.is_original(place, knob)
        ]

    def make_group(self, group):
        mkdir(f"{self.resctrl}/{group}")
        self._add(f"resctrl/{group}", {"schemata": WHOLE_CACHE}, lambda knob: f"{self.resctrl}/{group}/{knob}")
        del self.theirs[f"resctrl/{group}"]
        self.show_threads()

    def remove_group(self, group, *, for_good):
        if for_good:
            self._drop(f"resctrl/{group}", [f"{self.resctrl}/{group}"])
        else:
            del self.now[f"resctrl/{group}"]
        self.now |= {pid: knobs | {"group": ""} for pid, knobs in self.now.items() if knobs.get("group") == group}

    def show(self, place, knob):
        if knob == "group":
            return self.show_threads()
        value = self.now[place][knob]
        if knob == "cpuset.cpus":
            value = ",".join(str(cpu) for cpu in range(CPUS) if value >> cpu & 1)
        elif value == MAX:
            value = "max" if self.v2 else -1 if knob == "cpu.max" else V1_UNLIMITED
        return put(self.paths[place, knob], f"{value} {self.period_us}" if self.v2 and knob == "cpu.max" else value)

    def show_threads(self):
        for group in (place.removeprefix("resctrl/") for place in self.now if place.startswith("resctrl/")):
            threads = (place.removeprefix("pid/") for place, knobs in self.now.items() if knobs.get("group") == group)
            put(f"{self.resctrl}/{group}/tasks", "\n".join(threads))

    def roll_back(self, copy):
        later, self.now = self.now, copy
        for place, knobs in copy.items():
            for knob in knobs if knobs is not later.get(place) else ():
                self.show(place, knob)

    def _folders(self, cgroup):
        return [
            f"{self.root}/cgroup/{each}/{cgroup}".replace("//", "/") for each in ([""] if self.v2 else _CONTROLLERS)
        ]

    def _path(self, cgroup, v1_name, v2_name):
        if self.v2:
            return f"{self.root}/cgroup/{cgroup}/{v2_name}"
        return f"{self.root}/cgroup/{v1_name.replace('/', f'/{cgroup}/')}"

    def _add(self, place, knobs, path_of):
        self.now[place] = self.theirs[place] = knobs
        for knob in knobs:
            self.paths[place, knob] = path_of(knob)
            self.files[path_of(knob)] = place, knob
            self.show(place, knob)

    def _drop(self, place, folders):
        for knob in self.now.pop(place):
            self.files.pop(self.paths.pop((place, knob), None), None)
            self.ours.pop((place, knob), None)
            self.superseded.pop((place, knob), None)
            self.doubts.pop((place, knob), None)
        self.theirs.pop(place, None)
        for folder in folders:
            self.lives[folder] += 1
            for name in os.listdir(folder):
                os.unlink(f"{folder}/{name}")
            _rmdir(folder)


_rmdir = os.rmdir
