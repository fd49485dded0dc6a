import pytest
from msgspec.structs import replace

from cgroups import knobs
from cgroups.knobs import MEMORY_HIGH, MEMORY_LOW, MEMORY_MIN, MEMORY_OOM_GROUP, MEMORY_PRIORITY, MEMORY_WMARK_RATIO
from koordlet.api.names import MEMORY_QOS
from koordlet.features.memory_qos import memory_qos
from koordlet.model.snapshot import Tiers
from koordlet.testing import container, node, pod
from tests.support.builders import ANOLIS, GI, MI, V2, snapshot, targeted

APP = container(requests={"memory": "1Gi"}, memory="2Gi")
WEB = pod("web", APP)


@pytest.fixture(autouse=True)
def _pages_of_4_kib(monkeypatch):
    monkeypatch.setattr(memory_qos, "PAGE_BYTES", 4096)


def classes(**fields):
    block = {"memoryQOS": {"enable": True, **fields}}
    return {"resourceQOSStrategy": dict.fromkeys(("lsrClass", "lsClass", "beClass"), block)}


def outcome(spec, *pods, **fields):
    return memory_qos.decide(snapshot(*pods or [WEB], spec=spec, **fields), None)


@pytest.mark.parametrize(
    ("spec", "kernel"),
    [
        pytest.param(classes(enable=False, minLimitPercent=50), ANOLIS, id="the class is off"),
        pytest.param(classes(), V2, id="defaults on mainline"),
        pytest.param(classes(minLimitPercent=0, oomKillGroup=0, wmarkRatio=0), V2, id="explicit zeros on mainline"),
    ],
)
def test_nothing_is_written(spec, kernel):
    found = outcome(spec, kernel=kernel)

    assert found.targets == ()
    assert all("is enabled, but its defaults need" in notice.message for notice in found.notices)


def test_protection_adds_up_the_tree():
    guaranteed, job = pod("db", container(cpu=1, memory="4Gi")), pod("job", container(batch_memory="1Gi"))

    assert targeted(outcome(classes(minLimitPercent=50), WEB, guaranteed, job), MEMORY_MIN) == {
        **dict.fromkeys(("web/main", "web", "@burstable", "job/main", "job", "@besteffort"), 512 * MI),
        **dict.fromkeys(("db/main", "db"), 2 * GI),
        "@kubepods": 3 * GI,
    }


def test_low_is_raised_to_min_on_the_tiers_too():
    found = targeted(outcome(classes(minLimitPercent=50, lowLimitPercent=25)), MEMORY_LOW)

    assert found == dict.fromkeys(("web/main", "web", "@burstable", "@kubepods"), 512 * MI)


@pytest.mark.parametrize("main", [container(memory="2Gi"), container(batch_memory="2Gi")], ids=["native", "batch"])
def test_a_pods_protection_covers_its_containers_and_native_sidecars(main):
    init = [container("setup", memory="1Gi"), container("proxy", memory="1Gi", sidecar=True)]

    found = targeted(outcome(classes(minLimitPercent=100), pod("p", main, init=init)), MEMORY_MIN)

    assert (found["p"], found["p/main"], found["p/proxy"]) == (3 * GI, 2 * GI, GI)
    assert found["p/setup"] == GI, "while it runs"


@pytest.mark.parametrize(
    ("main", "fields", "high"),
    [
        pytest.param(APP, {"throttlingPercent": 75}, 1792 * MI, id="between request and limit"),
        pytest.param(container(), {"throttlingPercent": 80}, 858_992_640, id="no limit: the node's, page-aligned"),
        pytest.param(container(), {"throttlingPercent": 40}, 429_494_272, id="at 40%"),
        pytest.param(container(batch_memory="1Gi"), {"throttlingPercent": 40}, None, id="only above the request"),
        pytest.param(APP, {"throttlingPercent": 25, "minLimitPercent": 150}, 1536 * MI, id="never below min"),
    ],
)
def test_memory_high_is_on_containers_only(main, fields, high):
    found = outcome(classes(**fields), pod("p", main), on=node(memory="8Gi", allocatable={"memory": "1Gi"}))

    assert targeted(found, MEMORY_HIGH) == ({"p/main": high} if high else {})


def test_oom_group_stops_at_the_pod_and_priority_reaches_the_tiers():
    found = outcome(classes(oomKillGroup=1, priority=6), kernel=ANOLIS)

    assert targeted(found, MEMORY_OOM_GROUP) == {"web/main": 1, "web": 1}
    assert targeted(found, MEMORY_PRIORITY) == dict.fromkeys(
        ("web/main", "web", "@kubepods", "@burstable", "@besteffort"), 6
    )


def test_defaults_on_anolis():
    found = outcome(classes(), WEB, pod("job", qos="BE"), kernel=ANOLIS)

    assert targeted(found, knobs.MEMORY_WMARK_MIN_ADJ) == {"web/main": -25, "web": -25, "job/main": 50, "job": 50}
    assert set(targeted(found, MEMORY_WMARK_RATIO).values()) == {95}
    assert set(targeted(found, knobs.MEMORY_WMARK_SCALE).values()) == {20}
    assert targeted(found, MEMORY_OOM_GROUP) == {}


def test_an_explicit_ask_for_a_missing_file_goes_on_to_the_enforcer_which_names_it():
    assert targeted(outcome(classes(wmarkRatio=80)), MEMORY_WMARK_RATIO)["web"] == 80


@pytest.mark.parametrize(
    ("class_on", "annotation", "values"),
    [
        pytest.param(True, {"lowLimitPercent": 100}, (512 * MI, GI, 80), id="fields lie over the class's"),
        pytest.param(False, {"lowLimitPercent": 100}, (None, GI, None), id="and apply alone where it is off"),
        pytest.param(True, {"policy": "none", "lowLimitPercent": 100}, (None, None, None), id="none ignores them"),
        pytest.param(True, {"policy": "auto"}, (None, None, 95), id="auto takes the defaults, not the class's"),
        pytest.param(False, {"policy": "auto", "lowLimitPercent": 100}, (None, GI, 95), id="also where it is off"),
    ],
)
def test_annotation(class_on, annotation, values):
    spec = classes(enable=class_on, minLimitPercent=50, wmarkRatio=80)

    found = outcome(spec, pod("web", APP, annotations={MEMORY_QOS: annotation}), kernel=ANOLIS)

    assert tuple(targeted(found, knob).get("web") for knob in (MEMORY_MIN, MEMORY_LOW, MEMORY_WMARK_RATIO)) == values


def test_the_system_class_needs_no_enable():
    spec = {"resourceQOSStrategy": {"systemClass": {"memoryQOS": {"minLimitPercent": 100}}}}

    assert targeted(outcome(spec, pod("dns", APP, qos="SYSTEM")), MEMORY_MIN)["dns"] == GI


@pytest.mark.parametrize(
    ("limits", "fields", "enable_size_sync"),
    [
        pytest.param({"memory": "1Gi"}, {"pageCacheLimitSize": 2 * GI}, (1, GI, 0), id="capped at the limit"),
        pytest.param({"batch_memory": "1Gi"}, {"pageCacheLimitPercent": 50}, (1, 512 * MI, 0), id="percent"),
        pytest.param({"memory": "1Gi"}, {"pageCacheLimitSize": MI, "pageCacheLimitPercent": 50}, (1, MI, 0), id="size"),
        pytest.param({}, {"pageCacheLimitPercent": 50}, (None, None, None), id="a percentage needs a limit"),
        pytest.param({}, {"pageCacheLimitSize": 0}, (0, 0, None), id="zero turns it off"),
        pytest.param({}, {"pageCacheLimitSize": MI, "pageCacheReclaimSync": True}, (1, MI, 1), id="sync"),
        pytest.param({}, {"pageCacheLimitSize": MI, "pageCacheEnable": False}, (0, MI, 0), id="enable overrides"),
    ],
)
def test_page_cache_limit_is_on_the_pod_only(limits, fields, enable_size_sync):
    found = outcome(classes(**fields), pod("p", container(**limits)), kernel=ANOLIS)

    files = (knobs.PAGE_CACHE_ENABLE, knobs.PAGE_CACHE_SIZE, knobs.PAGE_CACHE_SYNC)
    assert [targeted(found, knob) for knob in files] == [{} if n is None else {"p": n} for n in enable_size_sync]


def test_a_value_out_of_range_is_skipped_with_a_warning():
    found = outcome(classes(priority=13), kernel=ANOLIS)

    assert targeted(found, MEMORY_PRIORITY) == {}
    assert {notice.message for notice in found.notices} == {"memoryQOS.priority 13 is outside 0 to 12, and is skipped"}


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        pytest.param({"kernel": replace(V2, release=(5, 8))}, "before Linux 5.9", id="memory.high on an old kernel"),
        pytest.param({"tiers": Tiers("kubelet/kubepods", "b", "e")}, "on kubelet,", id="under a kubelet cgroup root"),
    ],
)
def test_limits_of_the_node_are_named(fields, said):
    [notice] = outcome(classes(minLimitPercent=50, throttlingPercent=50), **fields).notices

    assert said in notice.message
