"""The writable files of a cgroup. Every value is an integer; a knob hides how its file spells it."""

import math
import mmap
from collections.abc import Callable, Mapping
from functools import cached_property

from msgspec import Struct

from cgroups.cpulist import parse_cpu_list, render_cpu_list

UNLIMITED = 2**63 - 1  # above every limit, so min() and max() need no special case
PAGE_BYTES = mmap.PAGESIZE
DEFAULT_PERIOD_US = 100_000
MIN_QUOTA_US = 1_000
MAX_QUOTA_US = 2**43 - 1  # the kernel holds quota plus burst in 44 bits
MIN_SHARES, MAX_SHARES = 2, 262_144


def _parse_limit(text: str) -> int:
    word = text.partition(" ")[0]  # cpu.max has the period as a second word
    number = UNLIMITED if word == "max" else int(word)
    # v1 shows no quota as -1, and no memory limit as the largest whole number of pages.
    return UNLIMITED if number == -1 or number > UNLIMITED - 2**20 else number


def _render_limit(value: int) -> str:
    return "max" if value == UNLIMITED else str(value)


class Knob(Struct, frozen=True, eq=False, dict=True):
    """One setting. It is named by its file on cgroup v2, and journals keep that name."""

    name: str
    v1_file: str
    needs: str  # what a host must have for the file to exist
    parse: Callable[[str], int] = int
    render: Callable[[int], str] = str
    step: int = 1  # the kernel rounds a value down to a multiple of this

    @cached_property
    def controller(self) -> str:
        return self.name.partition(".")[0]

    def file_name(self, *, v2: bool) -> str:
        return self.name if v2 else self.v1_file

    def same(self, one: int, other: int) -> bool:
        return one // self.step == other // self.step


def _bytes(name: str, needs: str, v1_file: str = "") -> Knob:
    return Knob(name, v1_file or name, needs, _parse_limit, _render_limit, PAGE_BYTES)


def _number(name: str, needs: str) -> Knob:
    return Knob(name, name, needs)


_ANOLIS = "an Anolis kernel"
_MEMORY_V2 = "the memory controller on cgroup v2, or an Anolis kernel"

CPU_QUOTA_US = Knob("cpu.max", "cpu.cfs_quota_us", "CONFIG_CFS_BANDWIDTH", _parse_limit, _render_limit)
CPU_BURST_US = Knob("cpu.max.burst", "cpu.cfs_burst_us", "Linux 5.14 or later")
CPU_WEIGHT = Knob("cpu.weight", "cpu.shares", "the cpu controller")  # in the file's own unit: see weight_of
CPU_IDLE = _number("cpu.idle", "Linux 5.15 or later")
CPU_GROUP_IDENTITY = _number("cpu.bvt_warp_ns", _ANOLIS)
CPUS = Knob("cpuset.cpus", "cpuset.cpus", "the cpuset controller", parse_cpu_list, render_cpu_list)
MEMORY_MAX = _bytes("memory.max", "the memory controller", "memory.limit_in_bytes")
MEMORY_SWAP = _bytes("memory.swap.max", "swap accounting", "memory.memsw.limit_in_bytes")  # on v1, memory and swap
MEMORY_MIN = _bytes("memory.min", _MEMORY_V2)
MEMORY_LOW = _bytes("memory.low", _MEMORY_V2)
MEMORY_HIGH = _bytes("memory.high", _MEMORY_V2)
MEMORY_SOFT_LIMIT = _bytes("memory.soft_limit", "cgroup v1", "memory.soft_limit_in_bytes")  # v2 has none
MEMORY_OOM_GROUP = _number("memory.oom.group", _MEMORY_V2)
MEMORY_WMARK_RATIO = _number("memory.wmark_ratio", _ANOLIS)
MEMORY_WMARK_SCALE = _number("memory.wmark_scale_factor", _ANOLIS)
MEMORY_WMARK_MIN_ADJ = _number("memory.wmark_min_adj", _ANOLIS)
MEMORY_USE_PRIORITY_OOM = _number("memory.use_priority_oom", _ANOLIS)
MEMORY_PRIORITY = _number("memory.priority", _ANOLIS)
PAGE_CACHE_ENABLE = _number("memory.pagecache_limit.enable", _ANOLIS)
PAGE_CACHE_SIZE = _bytes("memory.pagecache_limit.size", _ANOLIS)
PAGE_CACHE_SYNC = _number("memory.pagecache_limit.sync", _ANOLIS)

KNOBS: Mapping[str, Knob] = {knob.name: knob for knob in list(globals().values()) if isinstance(knob, Knob)}


def shares_of(millicores: int) -> int:
    return min(max(millicores * 1024 // 1000, MIN_SHARES), MAX_SHARES)


def weight_of(shares: int, *, v2: bool) -> int:
    """Return what CPU_WEIGHT's file holds for these shares. On v2 that is the kubelet's linear conversion."""
    return 1 + (shares - MIN_SHARES) * 9999 // (MAX_SHARES - MIN_SHARES) if v2 else shares


def quadratic_weight_of(shares: int) -> int:
    """Return what runc from 1.3.2, and crun from 1.23, make of these shares on v2."""
    if not MIN_SHARES < shares < MAX_SHARES:
        return weight_of(shares, v2=True)
    log = math.log2(shares)
    return math.ceil(math.pow(10, (log * log + 125 * log) / 612 - 7 / 34))


def quota_step_us(cgroup: str, period_us: int) -> int:
    """Return the step to which runc and the kubelet round a quota up. systemd knows only whole percents of a CPU."""
    return period_us // 100 if cgroup.endswith(".slice") else 1


def default_weight(*, v2: bool) -> int:
    """Return a new cgroup's weight, which the kernel also sets when a cgroup stops being idle."""
    return 100 if v2 else 1024


def quota_of(per_default_period_us: int, period_us: int) -> int:
    """Return the same share of a CPU over another period, within what the kernel accepts."""
    return min(max(per_default_period_us * period_us // DEFAULT_PERIOD_US, MIN_QUOTA_US), MAX_QUOTA_US)
