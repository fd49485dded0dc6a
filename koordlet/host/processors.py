"""The node's CPUs, and what the kubelet's CPU manager does with them."""

from pathlib import Path

import msgspec
from msgspec import Struct

from cgroups.cpulist import cpus_in, parse_cpu_list
from koordlet.model.usage import Cpu, Processors


class _ManagerState(Struct, rename="camel"):
    policy_name: str
    default_cpu_set: str = ""
    entries: dict[str, dict[str, str]] = {}  # by pod UID and container


def read_topology(sys_root: Path) -> tuple[Cpu, ...]:
    """Return the CPUs that are online."""
    system = sys_root / "devices/system"
    numa_nodes = {
        cpu: int(path.parent.name.removeprefix("node"))
        for path in system.glob("node/node*/cpulist")
        for cpu in _listed(path)
    }

    def describe(cpu: int) -> Cpu:
        folder = system / f"cpu/cpu{cpu}/topology"
        socket = int((folder / "physical_package_id").read_text())
        # core_id repeats among the dies of one socket, so a core goes by its first CPU.
        return Cpu(cpu, min(_listed(folder / "thread_siblings_list")), socket, numa_nodes.get(cpu, 0))

    return tuple(map(describe, _listed(system / "cpu/online")))


def read_processors(topology: tuple[Cpu, ...], usable: int | None, kubelet_root: Path) -> Processors:
    """Read the CPU manager's state. `usable` is the cpuset of the pods' root cgroup."""
    cpus = tuple(cpu for cpu in topology if not usable or usable >> cpu.id & 1)
    every = sum(1 << cpu.id for cpu in cpus)
    try:
        state = msgspec.json.decode((kubelet_root / "cpu_manager_state").read_bytes(), type=_ManagerState)
        pinning = state.policy_name != "none"
        given = {uid: parse_cpu_list(",".join(sets.values())) for uid, sets in state.entries.items()}
        return Processors(cpus, pinning, every & parse_cpu_list(state.default_cpu_set) if pinning else every, given)
    except (OSError, ValueError):
        return Processors(cpus, None, every)


def _listed(path: Path) -> list[int]:
    return cpus_in(parse_cpu_list(path.read_text()))
