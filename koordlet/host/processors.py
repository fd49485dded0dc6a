"""The node's CPUs, and which of them the kernel and the kubelet have set aside."""

from collections.abc import Iterator
from functools import reduce
from operator import or_
from pathlib import Path

import msgspec
from msgspec import Struct

from cgroups.cpulist import cpus_in, parse_cpu_list
from cgroups.hierarchy import Hierarchy
from cgroups.knobs import CPU_QUOTA_US, UNLIMITED
from koordlet.model.usage import Cpu, Processors


class Machine(Struct, frozen=True):
    """What seldom changes. The fields are those of `Processors`."""

    online: tuple[Cpu, ...] = ()
    isolated: int = 0
    tickless: int = 0
    quota_milli: int | None = None
    reserved: int = 0


class _PodEntry(Struct, rename="camel"):
    cpu_set: str = ""


class _ManagerState(Struct, rename="camel"):
    policy_name: str
    default_cpu_set: str = ""
    entries: dict[str, dict[str, str]] = {}  # by pod UID and container
    pod_entries: dict[str, _PodEntry] = {}  # for pod-level resources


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


def read_machine(sys_root: Path, tree: Hierarchy, pods_root: str, reserved: int) -> Machine:
    def set_aside(name: str) -> int:
        path = sys_root / "devices/system/cpu" / name
        # Some kernels print a mask that was never allocated as "(null)".
        return parse_cpu_list(path.read_text().replace("(null)", "")) if path.exists() else 0

    quotas_us = ((cgroup, tree.read(cgroup, CPU_QUOTA_US)) for cgroup in _upward(pods_root))
    quotas_milli = (us * 1000 // tree.period_us(cgroup) for cgroup, us in quotas_us if us and us != UNLIMITED)
    online = read_topology(sys_root)
    return Machine(online, set_aside("isolated"), set_aside("nohz_full"), min(quotas_milli, default=None), reserved)


def read_usable_cpus(tree: Hierarchy, pods_root: str) -> int | None:
    """Return the CPUs of the pods' root cgroup or, where it lacks the controller, of the nearest one above."""
    return next(filter(None, map(tree.usable_cpus, _upward(pods_root))), None)


def read_processors(machine: Machine, usable: int | None, kubelet_root: Path) -> Processors:
    """Read the CPU manager's state. `usable` is the cpuset of the pods' root cgroup."""
    cpus = tuple(cpu for cpu in machine.online if not usable or usable >> cpu.id & 1)
    shared, reserved = sum(1 << cpu.id for cpu in cpus), machine.reserved
    pinning, default, given = read_cpu_manager(kubelet_root)
    pinned = reduce(or_, given.values(), 0)
    if pinning and default:
        # With the option strict-cpu-reservation, the reserved CPUs are in no set.
        reserved |= shared & ~default & ~pinned
        shared &= default
    rest = machine.online, reserved, machine.isolated, machine.tickless, machine.quota_milli
    return Processors(cpus, pinning, shared & ~pinned, given, *rest)


def read_cpu_manager(kubelet_root: Path) -> tuple[bool | None, int, dict[str, int]]:
    """Return whether the manager pins, or None if that is unknown; its shared pool; and its pins by pod UID."""
    try:
        state = msgspec.json.decode((kubelet_root / "cpu_manager_state").read_bytes(), type=_ManagerState)
        given = {uid: parse_cpu_list(",".join(sets.values())) for uid, sets in state.entries.items()}
        given |= {uid: given.get(uid, 0) | parse_cpu_list(pod.cpu_set) for uid, pod in state.pod_entries.items()}
        return state.policy_name != "none", parse_cpu_list(state.default_cpu_set), given
    except (OSError, ValueError):
        return None, 0, {}


def _upward(cgroup: str) -> Iterator[str]:
    """Yield the cgroup and its ancestors. In a container, the root is the container's cgroup and has its limits."""
    yield cgroup
    if cgroup:
        yield from _upward(cgroup.rpartition("/")[0])


def _listed(path: Path) -> list[int]:
    return cpus_in(parse_cpu_list(path.read_text()))
