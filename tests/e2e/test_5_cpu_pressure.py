"""A batch pod spins on both CPUs, beside a service and a BestEffort system pod."""

import re
import time

import pytest

from tests.e2e import workloads
from tests.e2e.agent import set_slo
from tests.e2e.shell import eventually, get, kubectl
from tests.e2e.workloads import batch, container, guard, pod

SPINNER = pod("spinner", container("main", batch(1500, 32), "yes >/dev/null & exec yes >/dev/null"))
SERVE = "mkdir /www; echo here >/www/index.html; exec httpd -f -p 8080 -h /www"
PROXY = pod("proxy", container("main", {}, SERVE), priorityClassName="system-node-critical")
FULL_SUPPRESSION = {"enable": True, "cpuSuppressPolicy": "cfsQuota", "cpuSuppressThresholdPercent": 0}
REQUESTS = 20
ANSWER_S = 5


@pytest.fixture(scope="module")
def _gone_afterwards(node):
    yield
    workloads.delete("spinner")


@pytest.fixture(autouse=True)
def _spinning(agent, _gone_afterwards):
    workloads.start(PROXY, SPINNER)
    yield
    workloads.delete("proxy")  # beside it no batch pod is idle on v1, which the fixture `agent` expects


def idle_part(node):
    """On v1 an idle pod would have 3 shares, to the system pod's 2."""
    return "spinner" if node.cgroup == "v2" else "spinner/main"


def test_the_guard_cuts_batch_work_while_a_service_waits(node, agent, report):
    def has_cut():
        kubectl("exec", "web", "--", "sh", "-c", "timeout 3 yes >/dev/null; true")
        assert re.search(r"msg=wrote .*policy=PressureGuard .*waited \d+ ms for a CPU", agent.log())

    with node.recording() as history:
        set_slo(guard(cpuFloorPercent=15))
        node.expect({idle_part(node): {"idle": 1}, "proxy": {"idle": 0}, "besteffort": {"idle": 0}})
        eventually(has_cut, 60)
        has_cut()  # more of the same, as one cut can be over between two readings

    quotas = [quota for quota in history.values("besteffort", "quota") if quota]
    assert quotas
    report(f"the guard, with a floor of 300m: the tier was cut to {min(quotas) // 100}m")
    assert 30_000 <= min(quotas) < 150_000
    set_slo({})
    node.expect({"spinner": {"quota": 150_000}, "besteffort": {"quota": None}})


def test_a_system_pod_keeps_answering_under_full_suppression(node, agent, report):
    status = get("pod", "proxy")["status"]
    assert status["qosClass"] == "BestEffort"
    ask = f"curl -fsS -m {ANSWER_S} -w '%{{time_total}}\\n' http://{status['podIP']}:8080/"

    set_slo({"resourceUsedThresholdWithBE": FULL_SUPPRESSION})
    # All that is left is the room of a pod that does nothing: 100m.
    node.expect({"besteffort": {"quota": pytest.approx(12_000, abs=2000)}})
    before, began = node.cgroups(), time.monotonic()
    words = node.sh(f"for i in $(seq {REQUESTS}); do {ask}; sleep 0.3; done").split()
    after, elapsed_s = node.cgroups(), time.monotonic() - began

    assert words[::2] == ["here"] * REQUESTS
    waits = sorted(map(float, words[1::2]))
    cores = (after.cpu_seconds("spinner") - before.cpu_seconds("spinner")) / elapsed_s
    report(
        f"full suppression: {REQUESTS} answers in {waits[REQUESTS // 2]:.2f} s (median), {waits[-1]:.2f} s at most; "
        f"the spinner used {cores * 1000:.0f}m of its 1500m"
    )
    assert 0.005 < cores < 0.4
    assert agent.metric("koordlet_be_suppress_cpu_cores", type="cfsQuota") < 0.4

    set_slo({})
    min_weight = 1 if node.cgroup == "v2" else 2
    node.expect({"besteffort": {"quota": None}, "spinner": {"quota": 150_000}, "proxy": {"weight": min_weight}})
