"""The CPUs' topology, and the kubelet's CPU manager."""

import pytest

from koordlet.host.processors import Machine, read_processors, read_topology
from koordlet.model.usage import Cpu
from tests.conformance.node import put

FOUR = tuple(Cpu(cpu, cpu, 0, 0) for cpu in range(4))


def lay_out(root, online, cpus, numa_nodes=()):
    system = root / "devices/system"
    put(system / "cpu/online", online)
    for cpu, (socket, siblings) in cpus.items():
        put(system / f"cpu/cpu{cpu}/topology/physical_package_id", socket)
        put(system / f"cpu/cpu{cpu}/topology/thread_siblings_list", siblings)
    for number, listed in enumerate(numa_nodes):
        put(system / f"node/node{number}/cpulist", listed)
    return root


def test_sockets_siblings_and_a_numa_node_that_has_only_memory(tmp_path):
    cpus = {0: (0, "0,2"), 1: (1, "1,3"), 2: (0, "0,2"), 3: (1, "1,3")}

    topology = read_topology(lay_out(tmp_path, "0-3", cpus, ["0,2", "", "1,3"]))

    assert topology == (Cpu(0, 0, 0, 0), Cpu(1, 1, 1, 2), Cpu(2, 0, 0, 0), Cpu(3, 1, 1, 2))


def test_an_offline_cpu_on_a_kernel_without_numa(tmp_path):
    topology = read_topology(lay_out(tmp_path, "0,2-3", {0: (0, "0"), 2: (0, "2-3"), 3: (0, "2-3")}))

    assert topology == (Cpu(0, 0, 0, 0), Cpu(2, 2, 0, 0), Cpu(3, 2, 0, 0))


@pytest.mark.parametrize(
    ("state", "pinning", "shared"),
    [
        pytest.param('{"policyName":"none","defaultCpuSet":"","checksum":1}', False, 0b1110, id="none"),
        pytest.param('{"policyName":"static","defaultCpuSet":"0-2"}', True, 0b0110, id="static"),
        pytest.param('{"policyName":"static","defaultCpuSet":"x"}', None, 0b1110, id="a bad list"),
        pytest.param('{"policyName":', None, 0b1110, id="torn"),
        pytest.param(None, None, 0b1110, id="not mounted"),
    ],
)
def test_the_cpu_manager_where_pods_may_not_use_the_first_cpu(tmp_path, state, pinning, shared):
    if state:
        put(tmp_path / "cpu_manager_state", state)

    processors = read_processors(Machine(FOUR), 0b1110, tmp_path)

    assert (processors.cpus, processors.pinning, processors.shared) == (FOUR[1:], pinning, shared)
