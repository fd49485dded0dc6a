"""A batch pod spins on both CPUs, beside a service and a BestEffort system pod."""

import time
from pathlib import Path
from statistics import median

import pytest

from tests.e2e import workloads
from tests.e2e.agent import NAMESPACE, set_slo
from tests.e2e.shell import eventually, get, kubectl
from tests.e2e.workloads import batch, container, guard, labelled, pod

# The kernel counts only user time as niced, and `yes` spends much of its own in system calls.
SPIN = "renice 5 -p 1 || exit; spin() { while :; do :; done; }; spin & spin"
SPINNER = pod("spinner", container("main", batch(1500, 32), SPIN))
TIMED = ["python3", "-IS", "-c", Path(__file__).with_name("timed_service.py").read_text()]
TARGET = {"histogram": "request_seconds", "port": 8080, "quantile": 0.5, "target": "60ms"}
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


def start_timed(request, annotations=None):
    """Gives its address."""
    request.addfinalizer(lambda: workloads.delete("timed"))
    main = container("main", {"requests": {"cpu": "500m"}}, image="localhost/koordlet:lab", command=TIMED)
    workloads.start(labelled(pod("timed", main), "LS", annotations))
    eventually(lambda: kubectl("logs", "timed").index("serving"))
    return get("pod", "timed")["status"]["podIP"]


def spinners_cores(node, seconds):
    before, began = node.cgroups(), time.monotonic()
    time.sleep(seconds)
    return (node.cgroups().cpu_seconds("spinner") - before.cpu_seconds("spinner")) / (time.monotonic() - began)


def test_low_priority_alone_gives_a_busy_service_the_cpus(node, agent, request, report):
    address, waits_us = start_timed(request), {}
    for idle in (False, True):
        set_slo(guard(cpuFloorPercent=100, idleBatchPods=idle))
        node.expect({idle_part(node): {"idle": int(idle)}, "proxy": {"idle": 0}, "besteffort": {"idle": 0}})
        answers = node.sh(f"for i in 1 2 3; do curl -fsS http://{address}:8080/wake; echo; done").split()
        waits_us[idle] = median(map(int, answers))

    kubectl("exec", "timed", "--", "sh", "-c", "for i in 1 2 3 4; do yes >/dev/null 2>&1 & done")
    cores = spinners_cores(node, 4)

    report(
        f"a waking service waited {waits_us[True]} us beside an idle pod, and {waits_us[False]} beside a plain one; "
        f"a busy service left it {cores * 1000:.0f}m"
    )
    assert cores < 0.3


def test_the_guard_holds_batch_work_to_what_a_latency_target_allows(node, agent, request, report):
    def holds_a_cut():
        assert "a cut helps default/timed, whose p50 is" in agent.log()

    # On an emulated node the agent's own pod waits, and a trial for it would put this one off.
    set_slo(guard(cpuFloorPercent=5, cpuWaitPercent=1000))
    with node.recording() as history:
        start_timed(request, {"koordlet.koordinator.sh/latency-target": TARGET})
        eventually(holds_a_cut, 120)
        cores = spinners_cores(node, 12)

    report(f"a latency target that allows batch work 500m: it used {cores * 1000:.0f}m")
    assert 0.15 < cores < 0.8
    assert min(filter(None, history.values("spinner/main", "quota"))) <= 10_000  # the trial, at the floor of 5%
    assert history.values("besteffort", "quota") == history.values("proxy", "quota") == [None]
    assert agent.metric("koordlet_guard_latency_target_seconds", pod_name="timed") == 0.06
    explained = kubectl("-n", NAMESPACE, "exec", "daemonset/koordlet", "--", "/koordlet", "explain", "default/timed")
    assert "against a target of 60 ms" in " ".join(explained.split())

    workloads.delete("timed")
    node.expect({"spinner/main": {"quota": 150_000}})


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
