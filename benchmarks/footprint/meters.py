"""What the kernel says of a process. No agent is asked about itself."""

import os
import shutil
import subprocess
import time
from pathlib import Path

from msgspec import Struct

_TICKS_PER_S = os.sysconf("SC_CLK_TCK")
_SETTLE_S = 1
_OPENS = "syscalls:sys_enter_open*"


class Reading(Struct, frozen=True):
    at_s: float
    cpu_s: float  # with that of the programs that it has run
    rss_mib: float
    anonymous_mib: float  # with shared memory
    peak_rss_mib: float
    descriptors: int
    reads: int  # calls, on files and sockets alike
    writes: int
    stolen_s: float  # from the whole machine


def read(pid: int) -> Reading:
    folder = Path(f"/proc/{pid}")
    ticks = (folder / "stat").read_text().rpartition(")")[2].split()[11:15]
    lines = ((folder / "status").read_text() + (folder / "io").read_text()).splitlines()
    fields = {words[0]: words[1] for words in map(str.split, lines) if len(words) > 1}
    return Reading(
        at_s=time.monotonic(),
        cpu_s=sum(map(int, ticks)) / _TICKS_PER_S,
        rss_mib=int(fields["VmRSS:"]) / 1024,
        anonymous_mib=(int(fields["RssAnon:"]) + int(fields["RssShmem:"])) / 1024,
        peak_rss_mib=int(fields["VmHWM:"]) / 1024,
        descriptors=len(os.listdir(folder / "fd")),
        reads=int(fields["syscr:"]),
        writes=int(fields["syscw:"]),
        stolen_s=int(Path("/proc/stat").read_text().split()[8]) / _TICKS_PER_S,
    )


def rate(first: Reading, last: Reading, counter: str) -> float:
    """Per second."""
    return (getattr(last, counter) - getattr(first, counter)) / (last.at_s - first.at_s)


def charged_mib(cgroup: Path) -> dict[str, float]:
    """What RSS does not show. The page cache is left out, as it is charged to whoever read a file first."""
    sizes = {
        name: int(size) / 2**20 for name, size in map(str.split, (cgroup / "memory.stat").read_text().splitlines())
    }
    return {"kernel_mib": sizes["kernel"], "charged_mib": sizes["kernel"] + sizes["anon"] + sizes["shmem"]}


def own_cgroups_kernel_mib() -> float | None:
    """Of the v1 memory cgroup that the benchmark shares with its agents. A closed file is freed a moment later."""
    lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    cgroup = next((path for _, controllers, path in lines if controllers == "memory"), None)
    if cgroup is None or not (counter := Path(f"/sys/fs/cgroup/memory{cgroup}/memory.kmem.usage_in_bytes")).exists():
        return None
    time.sleep(_SETTLE_S)
    return int(counter.read_text()) / 2**20


def opens_per_s(pid: int, seconds: float) -> float | None:
    """None without perf or the right to trace. perf mounts tracefs, so it gets mounts of its own."""
    if not (shutil.which("perf") and shutil.which("unshare")):
        return None
    command = ["unshare", "--mount", "perf", "stat", "-x,", "-e", _OPENS, "-p", str(pid), "--", "sleep", str(seconds)]
    done = subprocess.run(command, capture_output=True, text=True)
    counts = [line.partition(",")[0] for line in done.stderr.splitlines() if "syscalls:" in line]
    return None if done.returncode else sum(int(count) for count in counts if count.isdigit()) / seconds
