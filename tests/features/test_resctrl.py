import pytest
from msgspec.structs import replace

from cgroups.schemata import Bandwidth, Cache, Hardware
from koordlet.features.resctrl.resctrl import cache_mask, decide
from koordlet.testing import container, pod
from tests.support.builders import V2, cgroup_of, snapshot

TEN_WAYS = Cache(ways=10, min_ways=1)
INTEL = Hardware({"L3": {0: 0x3FF, 2: 0x3FF}, "MB": {1: 100}}, {"L3": TEN_WAYS}, Bandwidth(10, 10, False), amd=False)
AMD = Hardware({"MB": {1: 2048}}, {}, Bandwidth(0, 1, False), amd=True)
CDP = Hardware({"L3CODE": {0: 0x3FF}, "L3DATA": {0: 0x3FF}}, {"L3CODE": TEN_WAYS, "L3DATA": TEN_WAYS}, None, amd=False)
MBPS = replace(INTEL, bandwidth=Bandwidth(10, 10, in_mibps=True))


def outcome(hardware, *pods, key="lsClass", peak=None, **fields):
    spec = {"resourceQOSStrategy": {key: {"resctrlQOS": {"enable": True, **fields}}}}
    spec["extensions"] = {"koordlet": {"amdPeakBandwidth": peak}}
    return decide(snapshot(*pods, spec=spec, kernel=replace(V2, resctrl=hardware)), None)


@pytest.mark.parametrize(
    ("cache", "start", "end", "mask"),
    [
        pytest.param(TEN_WAYS, 0, 30, 0x7, id="0-30"),
        pytest.param(TEN_WAYS, 10, 80, 0xFE, id="10-80"),
        pytest.param(TEN_WAYS, 10, 85, 0x1FE, id="the end rounds up"),
        pytest.param(Cache(11, 1), 10, 50, 0x3C, id="so does the start"),
        pytest.param(Cache(20, 2), 0, 5, 0x3, id="widened to min_cbm_bits"),
        pytest.param(Cache(20, 2), 99, 100, 0xC0000, id="downwards at the top"),
        pytest.param(Cache(10, 0), 11, 12, 0x4, id="never empty, even where AMD allows it"),
    ],
)
def test_cache_mask(cache, start, end, mask):
    assert cache_mask(cache, start, end) == mask


@pytest.mark.parametrize(
    ("hardware", "schemata"),
    [
        pytest.param(INTEL, {"L3": {0: 0x7, 2: 0x7}, "MB": {1: 100}}, id="each line has its own ids"),
        pytest.param(CDP, {"L3CODE": {0: 0x7}, "L3DATA": {0: 0x7}}, id="CDP, cache only"),
        pytest.param(MBPS, {"L3": {0: 0x7, 2: 0x7}}, id="mba_MBps gets no percentage"),
    ],
)
def test_only_the_enabled_class_gets_a_group_with_its_defaults(hardware, schemata):
    found = outcome(hardware, key="beClass")

    assert ([(group.name, group.schemata) for group in found.groups], found.notices) == ([("BE", schemata)], ())


@pytest.mark.parametrize(
    ("hardware", "fields", "value"),
    [
        pytest.param(INTEL, {"mbaPercent": 80}, 80, id="Intel"),
        pytest.param(INTEL, {"mbaPercent": 85}, 90, id="rounded up to the step"),
        pytest.param(replace(INTEL, bandwidth=Bandwidth(20, 5, False)), {"mbaPercent": 1}, 20, id="min_bandwidth"),
        pytest.param(AMD, {"mbaPercent": 80}, 128, id="AMD"),
        pytest.param(AMD, {"mbaPercent": 80, "peak": 1000}, 800, id="AMD with a peak of one's own"),
        pytest.param(AMD, {"mbaPercent": 80, "peak": 9000}, 2048, id="capped at the hardware's maximum"),
        pytest.param(replace(AMD, root={"MB": {1: 4096}}), {}, 4096, id="AMD at 100 is unlimited"),
    ],
)
def test_bandwidth(hardware, fields, value):
    assert outcome(hardware, **fields).groups[0].schemata["MB"] == {1: value}


@pytest.mark.parametrize(
    ("hardware", "fields", "lines", "said"),
    [
        pytest.param(INTEL, {"catRangeStartPercent": 30, "catRangeEndPercent": 30}, ["MB"], "not below", id="no range"),
        pytest.param(INTEL, {"mbaPercent": 0}, ["L3"], "mbaPercent 0", id="no bandwidth"),
        pytest.param(MBPS, {"mbaPercent": 50}, ["L3"], "mba_MBps", id="mba_MBps"),
        pytest.param(CDP, {"mbaPercent": 50}, ["L3CODE", "L3DATA"], "no MB", id="cache-only CPU"),
        pytest.param(AMD, {"catRangeEndPercent": 50}, ["MB"], "no L3", id="bandwidth-only CPU"),
        pytest.param(None, {}, [], "not mounted", id="no resctrl"),
    ],
)
def test_what_cannot_be_honoured_is_named_and_the_rest_applies(hardware, fields, lines, said):
    found = outcome(hardware, **fields)

    assert [line for group in found.groups for line in group.schemata] == lines
    assert [said in notice.message for notice in found.notices] == [True]


@pytest.mark.parametrize("hardware", [INTEL, None], ids=["with resctrl", "without"])
def test_off_is_silent(hardware):
    found = outcome(hardware, enable=False, mbaPercent=50)

    assert (found.groups, found.notices) == ((), ())


def test_members_are_the_containers_and_sandboxes_of_the_class():
    members = [pod("pinned", qos="LSE"), pod("db", container(cpu=1, memory="1Gi"))]

    [group] = outcome(INTEL, *members, pod("web", qos="LS"), pod("dns", qos="SYSTEM"), key="lsrClass").groups

    assert set(group.members) == {f"{cgroup_of(each)}/{name}" for each in members for name in ("main", "sandbox")}


@pytest.mark.parametrize(("key", "is_member"), [("beClass", False), ("lsClass", True)])
def test_a_plain_best_effort_pod_shares_the_services_cache(key, is_member):
    [group] = outcome(INTEL, pod("proxy", container()), key=key).groups

    assert bool(group.members) == is_member
