"""Burst and memory QoS: set by NodeSLO or annotation, seen in the kernel's counters, and turned off."""

import json
from contextlib import contextmanager

import pytest

from tests.e2e.agent import NAMESPACE, set_slo
from tests.e2e.shell import attempt, eventually, get, kubectl
from tests.e2e.workloads import MEMORY_QOS, MIB, both

SPIKES = "for i in 1 2 3; do sleep 0.5; timeout 1 yes >/dev/null; done; true"
FILL_PAGE_CACHE = "dd if=/dev/zero of=/file bs=1M count=48 2>/dev/null; rm /file"


@contextmanager
def annotated(key, value):
    kubectl("annotate", "pod", "web", f"{key}={value}")
    try:
        yield
    finally:
        kubectl("annotate", "pod", "web", f"{key}-")


def counted(node, script, file, key):
    before = node.cgroups().counter("web/main", file, key)
    kubectl("exec", "web", "--", "sh", "-c", script)
    return node.cgroups().counter("web/main", file, key) - before


def await_untouched_web(node, untouched):
    def is_untouched():
        now = node.cgroups().settings(["web"])
        assert now == {key: untouched[key] for key in now}

    eventually(is_untouched, 30)


def test_cpu_burst(node, agent, untouched, report):
    assert counted(node, SPIKES, "cpu.stat", "nr_bursts") == 0

    set_slo({"cpuBurstStrategy": {"policy": "cpuBurstOnly"}})
    node.expect(both("web", burst=40_000, quota=40_000))
    bursts = counted(node, SPIKES, "cpu.stat", "nr_bursts")
    report(f"three spikes: nr_bursts rose by {bursts} with burst, 0 without")
    assert bursts > 0

    with annotated("koordinator.sh/cpuBurst", json.dumps({"cpuBurstPercent": 25})):
        node.expect(both("web", burst=10_000))
    node.expect(both("web", burst=40_000))

    set_slo({})
    await_untouched_web(node, untouched)


def test_quota_burst(node, agent, untouched):
    set_slo({"cpuBurstStrategy": {"sharePoolThresholdPercent": 100}})
    burst = {"policy": "cfsQuotaBurstOnly", "cfsQuotaBurstPercent": 150}

    def is_raised():
        kubectl("exec", "web", "--", "sh", "-c", "timeout 4 yes >/dev/null; true")
        node.cgroups().expect(both("web", quota=60_000, burst=0))

    with annotated("koordinator.sh/cpuBurst", json.dumps(burst)):
        eventually(is_raised)
    await_untouched_web(node, untouched)


def test_memory_qos(node, agent, untouched, report):
    if node.cgroup == "v1":
        pytest.skip("mainline v1 has no memory QoS files")
    assert counted(node, FILL_PAGE_CACHE, "memory.events", "high") == 0

    set_slo({"resourceQOSStrategy": {"lsClass": {"memoryQOS": MEMORY_QOS}}})
    protected = {"min": 8 * MIB, "low": 12 * MIB}
    node.expect({"web/main": protected | {"high": 40 * MIB}, "web": protected, "burstable": protected})
    events = counted(node, FILL_PAGE_CACHE, "memory.events", "high")
    report(f"writing 48 MiB: memory.events high rose by {events} with memory QoS, 0 without")
    assert events > 0

    with annotated("koordinator.sh/memoryQOS", json.dumps({"minLimitPercent": 25, "throttlingPercent": 75})):
        node.expect({"web/main": {"min": 4 * MIB, "high": 52 * MIB}})

    kubectl("delete", "nodeslo", "--all")
    await_untouched_web(node, untouched)


def test_pressure_is_exported(node, agent):
    def has_stalled():
        kubectl("exec", "job", "--", "sh", "-c", "timeout 2 yes >/dev/null; true")
        assert agent.metric("koordlet_pod_psi", pod_name="job", psi_resource_type="cpu") > 0

    eventually(has_stalled, 60)


def test_commands_beside_the_agent_show_its_state(node, agent, everything):
    def command(*words):
        return attempt("kubectl", "-n", NAMESPACE, "exec", "daemonset/koordlet", "--", "/koordlet", *words).stdout

    assert "clamped to the quota" in " ".join(command("explain", "default/web").split())
    assert "resctrl is not mounted" in " ".join(command("doctor").split())
    assert "default/job" in command("top")


def test_what_the_kernel_lacks_is_named(node, agent, everything):
    def is_named():
        warnings = "".join(line for line in agent.log().splitlines() if "level=warn" in line)
        assert "resctrl" in warnings
        assert ("memory.high" in warnings) == (node.cgroup == "v1")

    eventually(is_named, 30)


def test_a_broken_annotation_gets_an_event_past_the_admission_policy(agent):
    def has_event():
        events = get("events", "--field-selector=involvedObject.name=web,type=Warning")["items"]
        assert any("koordinator.sh/cpuBurst" in event["message"] for event in events)

    with annotated("koordinator.sh/cpuBurst", "{"):
        eventually(has_event, 60)
