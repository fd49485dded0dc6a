"""Batch limits outlast the agent, and a reboot starts clean."""

from tests.e2e import workloads
from tests.e2e.agent import set_slo
from tests.e2e.shell import eventually
from tests.e2e.workloads import BATCH_CPU, IDLE_JOB, both


def test_kill_9_keeps_the_limits_and_the_originals(node, agent, everything):
    with node.recording() as history:
        agent.kill()
        node.expect(everything)

    assert history.lapses(IDLE_JOB | both("web", burst=40_000)) == {}
    set_slo({})
    node.expect(workloads.under_nothing())


def test_a_rolling_update_keeps_the_limits(node, agent, everything):
    old = agent.pod()["metadata"]["name"]

    with node.recording() as history:
        # This update also shows that the resctrl variant starts on a CPU without it.
        agent.install("resctrl")
        node.expect(everything)

    assert agent.pod()["metadata"]["name"] != old
    assert agent.status()["restartCount"] == 0
    assert history.lapses(IDLE_JOB) == {}
    assert history.values("web/main", "burst") == [40_000, 0, 40_000]
    assert workloads.main_status("job")["ready"]

    def offers_all_again():
        assert node.object()["status"]["allocatable"][BATCH_CPU] == "2k"

    eventually(offers_all_again, 20)


def test_a_reboot_starts_clean(node, agent, everything, report):
    old = {workloads.main_status(name)["containerID"] for name in workloads.RESIDENTS}

    def are_back():
        for name in workloads.RESIDENTS:
            status = workloads.main_status(name)
            assert status["ready"]
            assert status["containerID"] not in old

    node.reboot()
    with node.recording() as history:
        eventually(are_back, 400)
        node.expect(everything, 300)

    limited_at = history.changes["job", "memory"][-1][0]
    started_at = history.changes["job/main", "memory"][0][0]
    report(f"after a reboot the batch container ran {max(limited_at - started_at, 0):.0f} s without limits")
    assert "level=error" not in agent.log()
    set_slo({})
    node.expect(workloads.under_nothing())
