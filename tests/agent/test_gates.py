"""A threshold opens its own gate, and what nobody has asked for neither acts nor warns."""

import pytest

from koordlet import testing
from koordlet.agent.gates import ALPHA_GATES, resolve_gates
from koordlet.testing.views import settings
from tests.support.rig import GIB, JOB, PROTECT, WEB

MEMORY, PRIORITY = {"memoryEvictThresholdPercent": 80}, {"evictEnabledPriorityThreshold": 5999}
MANAGERS = {"cpuSuppressThresholdPercent": 65, "cpuSuppressPolicy": "cpuset", "memoryEvictThresholdPercent": 70}
# The node has 32Gi, of which these use 28Gi.
FULL = {
    "web": {"containers": {"app": {"requests": {"memory": "20Gi"}, "uses": {"memory": "20Gi"}}}},
    "job": {"containers": {"main": {"limits": {"batch-memory": "9Gi"}, "uses": {"memory": "8Gi"}}}},
}


def thresholds(values):
    return {"resourceUsedThresholdWithBE": {"enable": True, **values}}


def annotated(name, value, pod=WEB):
    return pod | {"annotations": {f"koordinator.sh/{name}": value}}


@pytest.mark.parametrize(
    ("values", "flag", "opened"),
    [
        ({}, {}, ""),
        (MANAGERS, {}, ""),
        (MANAGERS | {"memoryEvictLowerPercent": 60}, {}, "BEMemoryEvict"),
        (MEMORY, {}, "BEMemoryEvict"),
        (MEMORY | {"enable": False}, {}, ""),
        (MEMORY | PRIORITY, {}, "BEMemoryEvict MemoryEvict"),
        (MEMORY | PRIORITY, {"MemoryEvict": False}, "BEMemoryEvict"),
        (MEMORY | PRIORITY, {"MemoryEvict": True}, "MemoryEvict"),
        (MEMORY | PRIORITY, {"BEMemoryEvict": True}, "BEMemoryEvict"),
        (MEMORY | PRIORITY, {"BEMemoryEvict": False}, ""),
        (MEMORY, {"AllAlpha": False}, ""),
        (MEMORY, {"AllBeta": False}, "BEMemoryEvict"),
        (MANAGERS | PRIORITY | {"cpuEvictThresholdPercent": 90}, {}, "CPUEvict"),
        ({"cpuEvictBESatisfactionLowerPercent": 30}, {}, "BECPUEvict"),
        ({"cpuAllocatableEvictThresholdPercent": 110}, {}, "CPUAllocatableEvict"),
        ({"memoryAllocatableEvictThresholdPercent": 110}, {}, "MemoryAllocatableEvict"),
    ],
)
def test_a_threshold_opens_its_gate_and_no_other(values, flag, opened):
    gates = resolve_gates(flag.items()).under(settings(thresholds(values), on=testing.node()))

    assert gates.intersection(ALPHA_GATES) == set(opened.split())


def evicted(rig):
    rig.tick(2)
    return [subject.name for subject in rig.evictions.attempts()]


def test_the_managers_default_is_silent_and_the_same_value_in_the_config_map_evicts(make_rig):
    rig = make_rig(FULL, gates=("BECPUSuppress",), nodeslo=thresholds(MANAGERS))
    assert (evicted(rig), rig.warnings) == ([], "")

    rig.edit(config={"resource-threshold-config": {"clusterStrategy": {"memoryEvictThresholdPercent": 70}}})
    assert evicted(rig) == ["job"]

    rig.edit(nodeslo={"resourceUsedThresholdWithBE": {"enable": False}}).tick()
    assert "MemoryEviction" not in rig.pipeline.desired.outcomes


@pytest.mark.parametrize("name", ["cpuBurst", "memoryQOS"])
@pytest.mark.parametrize("value", [{"policy": "none"}, {}])
def test_an_annotation_that_asks_for_nothing_gives_no_warning(make_rig, name, value):
    rig = make_rig({"web": annotated(name, value)}, gates=())

    assert (rig.tick(), rig.warnings) == ([], "")


@pytest.mark.parametrize(
    ("name", "value", "layout"),
    [
        ("memoryQOS", {"oomKillGroup": 1}, "v2-systemd"),
        ("memoryQOS", {"minLimitPercent": 50}, "v1-cgroupfs"),
        ("oom-score-adj", "1000", "v2-systemd"),
    ],
)
def test_an_annotation_that_cannot_be_honoured_is_the_pods_warning(make_rig, name, value, layout):
    rig = make_rig({"web": annotated(name, value)}, gates=(), layout=layout)

    rig.tick()

    assert {(notice.subject and notice.subject.name, notice.setting) for notice in rig.status.notices} == {("web", "")}


def test_a_pod_protects_its_request_with_no_gate_while_its_class_still_needs_one(make_rig):
    pods = {"web": annotated("memoryQOS", {"lowLimitPercent": 100}), "other": WEB, "job": JOB}
    rig = make_rig(pods, gates=(), nodeslo=PROTECT)

    rig.tick()
    assert rig.changed() == {(each, "memory.low"): str(GIB) for each in ("@root", "@burstable", "web", "web/app")}
    assert "gate CgroupReconcile is closed" in rig.warnings

    rig.edit(pods={"web": annotated("memoryQOS", {"policy": "none"})}).tick()
    assert rig.changed() == {}


def test_a_gate_that_is_closed_by_name_stops_the_annotation_too():
    gates = resolve_gates([("CgroupReconcile", False), ("AllBeta", False)])

    assert gates.under(settings({}, on=testing.node())) == set()


def test_a_class_that_is_enabled_and_can_do_nothing_on_this_kernel_is_named(make_rig):
    rig = make_rig({"web": WEB}, nodeslo={"resourceQOSStrategy": {"lsClass": {"memoryQOS": {"enable": True}}}})

    assert rig.tick() == []
    assert "lsClass.memoryQOS is enabled, but" in rig.warnings
