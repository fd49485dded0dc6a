"""What the benchmarks need of the machine."""

import os
import platform
import tempfile
from pathlib import Path


def describe_machine() -> str:
    model = Path("/proc/cpuinfo").read_text().partition("model name")[2].partition("\n")[0].lstrip("\t: ")
    system = f"Linux {platform.release()}, Python {platform.python_version()}"
    return f"{os.cpu_count()} CPUs ({model or platform.machine()}), {system}"


def memory_folder() -> "tempfile.TemporaryDirectory[str]":
    """A node's cgroups and journal are in memory. On ext4, each truncating write would wait for the disk."""
    in_memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    return tempfile.TemporaryDirectory(prefix="koordlet-bench-", dir=in_memory)
