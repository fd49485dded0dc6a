"""A cgroup's counters. Each reader gives None where the file is absent: absent is not zero."""

from collections import Counter

from msgspec import Struct

from cgroups.hierarchy import UNIFIED, Hierarchy
from cgroups.knobs import PAGE_BYTES
from cgroups.pressure import Stall, parse_pressure


class Memory(Struct, frozen=True, gc=False):
    anonymous_bytes: int  # with what is locked in memory
    cache_bytes: int


def _field(lines: bytes, name: bytes) -> int:
    """One value of a `name value` file. Searching is several times cheaper than splitting memory.stat."""
    start = 0 if lines.startswith(name) else lines.index(b"\n" + name) + 1
    return int(lines[start + len(name) : start + len(name) + 32].partition(b"\n")[0])


def cpu_used_ns(tree: Hierarchy, cgroup: str) -> int | None:
    if tree.v2:
        return tree.parse(f"{tree.folder(cgroup)}/cpu.stat", lambda stat: _field(stat, b"usage_usec ") * 1000)
    return tree.parse(f"{tree.folder(cgroup, 'cpuacct')}/cpuacct.usage", int)


def throttled_periods(tree: Hierarchy, cgroup: str) -> int | None:
    return tree.parse(f"{tree.folder(cgroup)}/cpu.stat", lambda stat: _field(stat, b"nr_throttled "))


def throttled_us(tree: Hierarchy, cgroup: str) -> int | None:
    """By its own quota, summed over the CPUs. The kernel adds a throttling only when it ends."""
    name, per_us = (b"throttled_usec ", 1) if tree.v2 else (b"throttled_time ", 1000)
    return tree.parse(f"{tree.folder(cgroup)}/cpu.stat", lambda stat: _field(stat, name) // per_us)


def charged_bytes(tree: Hierarchy, cgroup: str) -> int | None:
    """All that counts against the memory limit, the kernel's own share included."""
    return tree.parse(f"{tree.folder(cgroup, 'memory')}/memory.{'current' if tree.v2 else 'usage_in_bytes'}", int)


def memory_limit_hits(tree: Hierarchy, cgroup: str) -> int | None:
    """How often it met a limit of its own. On v2 those of the cgroups below count too."""
    folder = tree.folder(cgroup, "memory")
    if tree.v2:
        return tree.parse(f"{folder}/memory.events", lambda events: _field(events, b"high ") + _field(events, b"max "))
    return tree.parse(f"{folder}/memory.failcnt", int)


# On v1 the plain names leave out the cgroups below.
_LISTS = (b"inactive_anon ", b"active_anon ", b"inactive_file ", b"active_file ", b"unevictable ")
_V1_LISTS = tuple(b"total_" + name for name in _LISTS)
_V1_NUMA_LISTS = (b"hierarchical_anon", b"hierarchical_unevictable")


def memory(tree: Hierarchy, cgroup: str) -> Memory | None:
    def parse(stat: bytes) -> Memory:
        sizes = [_field(stat, name) for name in (_LISTS if tree.v2 else _V1_LISTS)]
        return Memory(sizes[0] + sizes[1] + sizes[4], sizes[2] + sizes[3])

    return tree.parse(f"{tree.folder(cgroup, 'memory')}/memory.stat", parse)


def numa_memory(tree: Hierarchy, cgroup: str) -> dict[int, int] | None:
    """By NUMA node, the bytes that `memory` calls anonymous."""
    names = (b"inactive_anon", b"active_anon", b"unevictable") if tree.v2 else _V1_NUMA_LISTS

    def parse(stat: bytes) -> dict[int, int]:
        sizes: Counter[int] = Counter()
        for name, *nodes in filter(None, map(bytes.split, stat.splitlines())):
            for node, _, size in (each.partition(b"=") for each in nodes) if name.partition(b"=")[0] in names else ():
                sizes[int(node[1:])] += int(size) * (1 if tree.v2 else PAGE_BYTES)
        return sizes

    return tree.parse(f"{tree.folder(cgroup, 'memory')}/memory.numa_stat", parse)


def pressure(tree: Hierarchy, cgroup: str, resource: str) -> dict[str, Stall] | None:
    return tree.parse(f"{tree.folder(cgroup, UNIFIED)}/{resource}.pressure", parse_pressure)


def stalled_us(tree: Hierarchy, cgroup: str, resource: str) -> int | None:
    """For how long some task has stalled, as a mean over the CPUs, each weighted by how busy the cgroup kept it."""
    path = f"{tree.folder(cgroup, UNIFIED)}/{resource}.pressure"
    return tree.parse(path, lambda content: int(content.partition(b"total=")[2].partition(b"\n")[0]))
