"""Through containerd's NRI, a container has its limits from its first instruction, and never waits on the agent."""

import pytest

from tests.e2e import workloads
from tests.e2e.shell import eventually
from tests.e2e.workloads import BATCH_CPU, BATCH_MEMORY, MIB, batch, both, teller, told

INSTALL = ("nri",)
NO_QUOTA = ("max", "-1")


@pytest.fixture(autouse=True)
def _connected(agent):
    agent.await_nri()
    yield
    workloads.delete("teller")


def test_a_batch_container_first_reads_its_limits(node, agent, report):
    workloads.start(teller("teller", node, batch(500, 64)))

    assert told("teller")[:2] == ("50000", str(64 * MIB))
    node.expect(both("teller", quota=50_000, memory=64 * MIB))
    status = workloads.main_status("teller")
    named = {*status.get("allocatedResources", {}), *(name for part in status["resources"].values() for name in part)}
    assert named == {BATCH_CPU, BATCH_MEMORY}
    took = "koordlet_runtime_hook_invoked_duration_milliseconds"
    report(f"NRI: {agent.metric(f'{took}_sum') / agent.metric(f'{took}_count'):.1f} ms for an answer, emulated")


def test_containers_start_while_the_agent_is_stopped(node, agent):
    pid = agent.pid()
    node.sh(f"kill -STOP {pid}")
    try:
        workloads.start(teller("teller", node, batch(500, 64)))
        assert told("teller")[0] in NO_QUOTA
    finally:
        node.sh(f"kill -CONT {pid}")

    node.expect(both("teller", quota=50_000, memory=64 * MIB))
    agent.await_nri()


def test_containers_start_while_the_agent_is_dead(node, agent):
    # Each new agent is killed too, as the kubelet would have one back before the container starts.
    node.sh("systemd-run --unit=reaper sh -c 'while sleep 1; do pkill -9 -f \"[/]koordlet run\"; done'")
    try:
        eventually(lambda: agent.status()["lastState"]["terminated"] and node.sh("! pgrep -f '[/]koordlet run'"))
        workloads.start(teller("teller", node, batch(500, 64)))
        assert told("teller")[0] in NO_QUOTA
    finally:
        node.sh("systemctl stop reaper")
        agent.replace()

    node.expect(both("teller", quota=50_000, memory=64 * MIB))


def test_it_reconnects_to_a_restarted_containerd(node, agent):
    def has_reconnected():
        assert agent.log().count("NRI is connected") == before + 1

    before = agent.log().count("NRI is connected")
    node.sh("systemctl restart containerd")
    eventually(has_reconnected)

    workloads.start(teller("teller", node, batch(700, 64)))
    assert told("teller")[0] == "70000"
