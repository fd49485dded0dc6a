"""Makes the demo's node as costly to read as a real one: files of the kernel's size, and counters that move."""

import random
import re
import shutil
from contextlib import AbstractContextManager
from pathlib import Path

from koordlet.demo.counters import overwrite, repeating
from koordlet.demo.node import Cgroup, Node

_SYS_FILES = (
    *("devices/system/cpu/online", "devices/system/cpu/smt/active", "devices/system/cpu/cpu[0-9]*/topology/*"),
    *("devices/system/node/node*/cpulist", "devices/system/node/node*/meminfo", "bus/node/devices/node*/meminfo"),
)
_V1_STAT = """cache rss rss_huge shmem mapped_file dirty writeback workingset_refault_anon workingset_refault_file swap
swapcached pgpgin pgpgout pgfault pgmajfault inactive_anon active_anon inactive_file active_file unevictable"""
_V2_STAT = """anon file kernel kernel_stack pagetables sec_pagetables percpu sock vmalloc shmem zswap zswapped
file_mapped file_dirty file_writeback swapcached anon_thp file_thp shmem_thp inactive_anon active_anon inactive_file
active_file unevictable slab_reclaimable slab_unreclaimable slab workingset_refault_anon workingset_refault_file
workingset_activate_anon workingset_activate_file workingset_restore_anon workingset_restore_file
workingset_nodereclaim pgscan pgsteal pgscan_kswapd pgscan_direct pgsteal_kswapd pgsteal_direct pgfault pgmajfault
pgrefill pgactivate pgdeactivate pglazyfree pglazyfreed zswpin zswpout thp_fault_alloc thp_collapse_alloc"""


def furnish(node: Node) -> None:
    """This machine's CPUs, and no resctrl, as on most virtual machines."""
    shutil.rmtree(node.folder / "sys")
    for source in (path for pattern in _SYS_FILES for path in Path("/sys").glob(pattern)):
        copy = node.folder / "sys" / source.relative_to("/sys")
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(source.read_bytes())
    cpuinfo = re.sub(r" (rdt_a|cat_l3|mba|cqm\w*)\b", "", Path("/proc/cpuinfo").read_text())
    (node.folder / "proc/cpuinfo").write_text(cpuinfo)
    shutil.rmtree(node.folder / "sys-fs/resctrl")
    for name in ("run", "kubelet"):
        (node.folder / name).mkdir()
    (node.folder / "kubelet/cpu_manager_state").write_text('{"policyName":"none","defaultCpuSet":"","checksum":1}')
    for cgroup in node.cgroups:
        add_memory_counters(node, cgroup)


def add_memory_counters(node: Node, cgroup: Cgroup) -> None:
    folder, used_bytes = Path(node.tree.folder(cgroup.path, "memory")), _used_bytes(cgroup)
    (folder / "memory.stat").write_text(_stat(node.tree.v2, used_bytes))
    (folder / ("memory.current" if node.tree.v2 else "memory.usage_in_bytes")).write_text(f"{used_bytes}\n")
    if not node.tree.v2:
        pages = {"total": used_bytes // 4096, "file": 0, "anon": used_bytes // 4096, "unevictable": 0}
        lines = (f"{prefix}{name}={n} N0={n}\n" for prefix in ("", "hierarchical_") for name, n in pages.items())
        (folder / "memory.numa_stat").write_text("".join(lines))


def breathing(node: Node) -> AbstractContextManager[None]:
    """Each second every memory.stat changes a little."""
    sizes: dict[int, list[str]] = {}
    for cgroup in node.cgroups:
        sizes.setdefault(_used_bytes(cgroup), []).append(f"{node.tree.folder(cgroup.path, 'memory')}/memory.stat")

    def breathe() -> None:
        for used_bytes, paths in sizes.items():
            text = _stat(node.tree.v2, used_bytes + random.randrange(64) * 4096)
            for path in paths:
                overwrite(path, text)

    return repeating(breathe, every_s=1)


def _used_bytes(cgroup: Cgroup) -> int:
    return 2**20 + sum(container.used.memory_bytes for container in cgroup.inside)


def _stat(v2: bool, used_bytes: int) -> str:
    sizes = dict.fromkeys(("anon", "rss", "active_anon"), used_bytes) | {"inactive_anon": 0, "unevictable": 0}
    lines = [f"{name} {sizes.get(name, 405504)}\n" for name in (_V2_STAT if v2 else _V1_STAT).split()]
    limits = [f"hierarchical_{name}_limit {2**63 - 4096}\n" for name in ("memory", "memsw")]
    return "".join(lines if v2 else [*lines, *limits, *(f"total_{line}" for line in lines)])
