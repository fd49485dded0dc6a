"""Eviction through the whole pipeline, on a made-up node of 16 CPUs and 32Gi."""

import pytest

from koordlet.model.evictions import Verdict
from tests.support.builders import GI
from tests.support.evicting import answering, set_available, thresholds
from tests.support.rig import PAUSED

GUARD = {"extensions": {"koordlet": {"pressureGuard": {"enable": True}}}}


def using(memory, limits=None, **fields):
    return {"qos": "BE", "containers": {"main": {"uses": {"memory": memory}, "limits": limits or {}}}, **fields}


@pytest.fixture
def rig(make_rig):
    """75% is used, so 2.24Gi must be freed."""
    return make_rig({"large": using("15Gi"), "small": using("9Gi")}, gates=["BEMemoryEvict"], nodeslo=thresholds())


def test_one_victim_at_a_time_until_it_is_overdue(rig):
    asked = answering(rig)

    rig.tick(32)  # its own grace period, and 2 s for the kubelet
    assert (asked, rig.changed()) == (["large"], {})
    rig.tick()
    assert asked == ["large", "small"]


def test_page_cache_is_no_shortage(rig):
    asked = answering(rig)
    set_available(rig, 22, cached_gi=17.5)

    rig.tick(2)

    assert asked == []


def test_a_refusal_passes_to_the_next(rig):
    asked = answering(rig, large=Verdict.REFUSED)

    rig.tick(5)

    assert (asked, rig.changed()) == (["large", "small"], {})


@pytest.mark.parametrize("verdict", [Verdict.REFUSED, Verdict.FAILED])
def test_the_fallback_and_its_undo(rig, verdict):
    answering(rig, large=verdict, small=verdict)

    rig.tick(3)
    assert list(rig.changed()) == [("large", "memory.max")]
    assert rig["large", "memory.max"] == pytest.approx(15.3 * GI, abs=4096)

    set_available(rig, 0.5)  # less than 3%
    rig.tick()
    assert rig["large", "memory.max"] == 16 * 2**20

    set_available(rig, 16)
    rig.tick()
    assert rig.changed() == {}


def test_the_fallback_never_raises_a_limit(make_rig):
    pods = {"job": using("24Gi", {"batch-memory": "24Gi"})}
    rig = make_rig(pods, gates=["BEMemoryEvict", "BatchResource"], nodeslo=thresholds())
    asked = answering(rig, job=Verdict.REFUSED)

    rig.tick(3)

    assert (asked, rig["job", "memory.max"]) == (["job"], 24 * GI)


def test_retries_do_not_keep_the_last_of_many_pods_from_its_turn(make_rig):
    pods = {f"p{number}": using("1Gi", priority=number) for number in range(13)}
    nodeslo = thresholds(memoryEvictThresholdPercent=40)
    rig = make_rig(pods, gates=["BEMemoryEvict"], nodeslo=nodeslo)
    asked = answering(rig, **dict.fromkeys(list(pods)[:-1], Verdict.REFUSED))

    rig.tick(13)

    assert asked == list(pods)


def test_a_paused_node_evicts_nobody(rig):
    asked = answering(rig)

    rig.edit(node=PAUSED).tick(2)
    assert asked == []
    rig.edit(node={"annotations": {"koordlet.koordinator.sh/pause": "false"}}).tick()
    assert asked == ["large"]


def test_a_pods_pause_spares_it_neither_eviction_nor_the_fallback(rig):
    asked = answering(rig, large=Verdict.FAILED)

    rig.edit(pods={"large": PAUSED}).tick(2)

    assert (asked[0], list(rig.changed())) == ("large", [("large", "memory.max")])


def test_finished_pods_count_for_nothing(make_rig):
    asks = {"batch-memory": "8Gi"}
    labels = {"koordinator.sh/eviction-enabled": "true"}
    pods = {"done": using(0, asks, phase="Succeeded", labels=labels), "job": using("1Gi", asks, labels=labels)}
    nodeslo = thresholds(
        memoryAllocatableEvictThresholdPercent=100,
        memoryAllocatableEvictLowerPercent=90,
        allocatableEvictPriorityThreshold=5999,
    )
    rig = make_rig(pods, gates=["MemoryAllocatableEvict"], nodeslo=nodeslo)
    asked = answering(rig)

    rig.edit(node={"allocatable": {"kubernetes.io/batch-memory": "10Gi"}}).tick(2)
    assert asked == []
    rig.edit(node={"allocatable": {"kubernetes.io/batch-memory": "0"}}).tick()
    assert asked == ["job"]


def test_satisfaction_goes_by_the_containers_cpus_and_not_the_sandboxs(make_rig):
    pods = {"job": {"qos": "BE", "containers": {"main": {"limits": {"batch-cpu": 10000}, "uses": {"cpu": 2}}}}}
    nodeslo = thresholds(cpuEvictBESatisfactionLowerPercent=30, cpuEvictBESatisfactionUpperPercent=40)
    rig = make_rig(pods, gates=["BECPUEvict"], nodeslo=nodeslo)
    rig.node.file("job/main", None, "cpuset.cpus.effective").write_text("0-1\n")
    asked = answering(rig)

    rig.tick(20)
    assert asked == [], "the rest after a start"
    rig.tick()
    assert [each.figures["allowed_millicores"] for each in rig.status.evictions] == [2000]


def test_the_guard_squeezes_then_evicts_then_gives_back(make_rig):
    def squeezes():
        return {target: int(value) for (target, knob), value in rig.changed().items() if knob == "memory.high"}

    rig = make_rig({"job": using("10Gi")}, gates=["PressureGuard"], nodeslo=GUARD)
    asked = answering(rig)
    set_available(rig, 1)

    rig.tick(3)
    assert (squeezes(), asked) == ({"job": 10 * GI, "@root": pytest.approx(10.2 * GI, abs=4096)}, [])
    rig.tick()
    assert asked == ["job"]
    set_available(rig, 11)
    rig.tick(10)
    assert (squeezes(), asked) == ({}, ["job"])


LENDING = {"colocation-config": {"enable": True}}


def lending(make_rig, **options):
    pods = {"job": using("10Gi", {"batch-memory": "10Gi"}), "web": {"containers": {"app": {"uses": {"memory": "8Gi"}}}}}
    return make_rig(pods, gates=["PressureGuard", "BatchCapacity"], config=LENDING, **options)


@pytest.mark.parametrize(("layout", "knob"), [("v2-systemd", "memory.high"), ("v1-cgroupfs", "memory.max")])
def test_the_limit_on_kubepods_stands_only_near_the_reserve_and_goes_with_the_agent(make_rig, layout, knob):
    rig = lending(make_rig, layout=layout)
    rig.tick(2)
    assert rig["@root", knob] == "max"

    set_available(rig, 4)
    rig.tick(5)
    assert rig["@root", knob] == pytest.approx((18 + 4 - 0.8) * GI, abs=4096)

    rig.pipeline.withdraw()
    assert rig["@root", knob] == "max"


@pytest.mark.parametrize("layout", ["v2-systemd", "v1-cgroupfs"])
def test_the_guard_sees_that_kubepods_is_at_its_own_limit(make_rig, layout):
    rig = lending(make_rig, layout=layout)
    asked = answering(rig)
    rig["@root", "memory.max"] = int(18.2 * GI)  # the node has 14Gi available

    rig.tick(2)

    assert asked == ["job"]


def test_a_pause_lifts_the_limit_on_kubepods_as_nobody_would_make_room(make_rig):
    rig = lending(make_rig)
    set_available(rig, 4)
    rig.tick(2)
    assert rig["@root", "memory.high"] != "max"

    rig.edit(node=PAUSED).tick()

    assert rig["@root", "memory.high"] == "max"


@pytest.mark.parametrize(("switch", "named"), [({}, True), ({"enable": False}, False)])
def test_a_threshold_in_a_block_that_nobody_enabled_is_named(make_rig, switch, named):
    rig = make_rig({}, nodeslo={"resourceUsedThresholdWithBE": {"memoryEvictThresholdPercent": 80, **switch}})

    rig.tick()

    assert ("memoryEvictThresholdPercent: has no effect" in rig.warnings) == named
