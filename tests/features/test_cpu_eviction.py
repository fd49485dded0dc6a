"""The three CPU modes. The node has 100 cores."""

import math

import pytest

from koordlet.api import names
from koordlet.features.eviction.cpu_eviction import decide
from koordlet.features.eviction.thresholds import CPU_GATES
from koordlet.model.evictions import Verdict
from koordlet.model.snapshot import Intervals
from tests.support.builders import NOW_S
from tests.support.evicting import ENABLED, amounts_needed, job, loaded_node, thresholds, tried, victims

SATISFACTION = {"cpuEvictBESatisfactionLowerPercent": 30, "cpuEvictBESatisfactionUpperPercent": 40}
BY_ALLOCATABLE = SATISFACTION | {"cpuEvictPolicy": "evictByAllocatable"}
BY_USAGE = {"cpuEvictThresholdPercent": 80, "evictEnabledPriorityThreshold": 7999}
BY_REQUESTS = {
    "cpuAllocatableEvictThresholdPercent": 80,
    "cpuAllocatableEvictLowerPercent": 70,
    "allocatableEvictPriorityThreshold": 7999,
}


def batch(name, milli, cores=1, **fields):
    return job(name, cores=cores, asks={"batch_cpu": milli}, labels=ENABLED, **fields)


def run(pods, gates, config, *, allowed=(), used=None, node=(), state=-math.inf, **fields):
    """The series are millicores, a second apart and up to now. By default the tier uses all that it may."""
    snapshot = loaded_node(pods, gates, thresholds(**config), **fields)
    usage, tier = snapshot.usage, snapshot.usage.best_effort
    limit = tier.offered_milli if config.get("cpuEvictPolicy") else tier.allowed_milli
    for series, values in ((limit, allowed), (tier.used_milli, used or allowed), (usage.node.cpu_milli, node)):
        for number, value in enumerate(values, 1):
            series.add(usage.sampled_s - len(values) + number, value, keep_s=3600)
    return decide(snapshot, state)


def window(seconds):
    return {"cpuEvictTimeWindowSeconds": seconds}


@pytest.mark.parametrize(
    ("config", "fields", "need"),
    [
        pytest.param(window(2), {"allowed": [6000, 14000]}, {6000}, id="mean 10000, last 14000"),
        pytest.param(window(2), {"allowed": [15000, 11000]}, {7000}, id="mean 13000, last 11000"),
        pytest.param({}, {"allowed": [15000]}, {5000}, id="at the lower bound"),
        pytest.param({}, {"allowed": [15001]}, set(), id="satisfied"),
        pytest.param({}, {"allowed": [10000], "used": [9000]}, {10000}, id="just busy"),
        pytest.param({}, {"allowed": [10000], "used": [8999]}, set(), id="not busy"),
        pytest.param({}, {"allowed": [999], "used": [0]}, {19001}, id="under a core counts as busy"),
        pytest.param(window(30), {"allowed": [10000] * 10}, {10000}, id="a third of the window"),
        pytest.param(window(30), {"allowed": [10000] * 9}, set(), id="less"),
        pytest.param({}, {"allowed": [10000], "age_s": 3}, set(), id="stale"),
        pytest.param({}, {}, set(), id="no samples"),
    ],
)
def test_satisfaction(config, fields, need):
    assert amounts_needed(run([batch("a", 50000)], ["BECPUEvict"], SATISFACTION | config, **fields)) == need


@pytest.mark.parametrize(
    ("offered", "allocatable", "need"),
    [
        ([8000] * 3, {"batch_cpu": 8000}, {12000}),
        ([0] * 3, {"batch_cpu": 0}, {19999}),
        pytest.param([40000, 40000, 0], {"batch_cpu": 0}, set(), id="a dip to zero is judged over the window"),
        pytest.param([8000] * 3, {}, set(), id="absent"),
    ],
)
def test_satisfaction_by_allocatable(offered, allocatable, need):
    config = BY_ALLOCATABLE | window(3)

    outcome = run([batch("a", 50000)], ["BECPUEvict"], config, allowed=offered, allocatable=allocatable)

    assert amounts_needed(outcome) == need


def test_starved_pods_go_by_priority_then_by_use_over_request():
    pods = [
        batch("third", 5000, 3, priority=100),
        batch("second", 5000, 4, priority=100),
        batch("first", 5000, 4, priority=10),
        batch("unsampled", 5000, None),
        batch("opted-out", 30000, annotations={names.EVICTION_POLICY: []}),
    ]

    outcome = run(pods, ["BECPUEvict"], SATISFACTION, allowed=[2000])

    assert victims(outcome) == ["first", "second", "third"]
    assert outcome.evictions[0].figures == {
        "requested_millicores": 50000,
        "allowed_millicores": 2000,
        "used_millicores": 2000,
        "need_millicores": 18000,
        "freed_millicores": 5000,
    }


def test_requests_beyond_the_allocatable():
    pods = [batch("a", 10000), batch("b", 14000), batch("c", 61000, priority=5900), batch("prod", 9000, priority=9000)]

    outcome = run(pods, ["CPUAllocatableEvict"], BY_REQUESTS, allocatable={"batch_cpu": 100000})

    assert (amounts_needed(outcome), victims(outcome)) == ({15000}, ["b", "a"])


@pytest.mark.parametrize(
    ("asks", "priority", "allocatable"),
    [({"mid_cpu": 45000}, 7000, {"mid_cpu": 100000}), ({"cpu": 45}, 3000, {})],
    ids=["mid-cpu", "cpu"],
)
def test_only_pods_that_free_the_resource_go_and_no_more_than_needed(asks, priority, allocatable):
    pods = [job(name, cores=1, qos="LS", asks=asks, priority=priority, labels=ENABLED) for name in "ab"]
    other = batch("other", 1000, annotations={names.EVICTION_PRIORITY: "-1"})

    outcome = run([other, *pods], ["CPUAllocatableEvict"], BY_REQUESTS, allocatable=allocatable)

    assert (amounts_needed(outcome), victims(outcome)) == ({20000}, ["a"])


BUSY = [batch("a", 100, 1), batch("b", 100, 2), batch("c", 100, 0.5)]


@pytest.mark.parametrize(
    ("node", "need", "expected"),
    [
        ([81000] * 2, {3000}, ["b", "a"]),
        ([79999] * 2, set(), []),
        pytest.param([60000, 99000], set(), [], id="a spike"),
        pytest.param([100000, 70000], set(), [], id="the load has gone"),
    ],
)
def test_node_usage(node, need, expected):
    outcome = run(BUSY, ["CPUEvict"], BY_USAGE | window(2), node=node)

    assert (amounts_needed(outcome), victims(outcome)) == (need, expected)


def test_what_one_mode_takes_counts_toward_the_next():
    pods = [batch("a", 30000, 2), batch("b", 20000, 1), batch("c", 1, 0.5)]
    config = SATISFACTION | BY_REQUESTS | BY_USAGE

    # The needs: 10000m of requests, 15001m of requests, and 3000m of use.
    outcome = run(pods, CPU_GATES, config, allowed=[10000], node=[81000], allocatable={"batch_cpu": 50000})

    assert [(each.pod.name, each.policy) for each in outcome.evictions] == [
        ("c", "BECPUEvict"),
        ("a", "BECPUEvict"),
        ("b", "CPUEvict"),
    ]


@pytest.mark.parametrize(
    ("fields", "evicts"),
    [
        pytest.param({"state": None}, False, id="at start-up"),
        pytest.param({"state": None, "intervals": Intervals(single_pass=True)}, True, id="but not in a single pass"),
        pytest.param({"state": NOW_S - 19}, False, id="19 s later"),
        pytest.param({"state": NOW_S - 20}, True, id="20 s later"),
        pytest.param({"attempts": tried(job("x"), Verdict.EVICTED, 19, "BECPUEvict")}, False, id="after an eviction"),
        pytest.param({"attempts": tried(job("x"), Verdict.EVICTED, 20, "BECPUEvict")}, True, id="20 s after it"),
        pytest.param({"attempts": tried(job("x"), Verdict.REFUSED, 1, "BECPUEvict")}, True, id="after a refusal"),
    ],
)
def test_rests(fields, evicts):
    assert bool(run(BUSY, ["CPUEvict"], BY_USAGE, node=[81000], **fields).evictions) is evicts


def test_a_single_pass_says_that_it_cannot_fill_a_window():
    outcome = run(BUSY, ["CPUEvict"], BY_USAGE | window(60), node=[81000], intervals=Intervals(single_pass=True))

    assert (victims(outcome), [notice.reason for notice in outcome.notices]) == ([], ["EvictionNotJudged"])


@pytest.mark.parametrize(
    ("config", "gate"),
    [
        ({"cpuEvictBESatisfactionLowerPercent": 30}, "BECPUEvict"),
        ({"cpuEvictBESatisfactionLowerPercent": 61, "cpuEvictBESatisfactionUpperPercent": 70}, "BECPUEvict"),
        (SATISFACTION | {"cpuEvictBESatisfactionUpperPercent": 29}, "BECPUEvict"),
        (BY_REQUESTS | {"cpuAllocatableEvictLowerPercent": 80}, "CPUAllocatableEvict"),
        ({"cpuEvictThresholdPercent": 80}, "CPUEvict"),
        ({"cpuEvictLowerPercent": 70}, "CPUEvict"),
        (BY_USAGE | {"cpuEvictLowerPercent": 80}, "CPUEvict"),
    ],
)
def test_a_misconfigured_mode_is_named_and_skipped(config, gate):
    outcome = run(BUSY, CPU_GATES, config, allowed=[1], node=[99000], allocatable={"batch_cpu": 0})

    assert (victims(outcome), [notice.message.split(":")[0] for notice in outcome.notices]) == (
        [],
        [f"{gate} does nothing"],
    )


@pytest.mark.parametrize(("gates", "enable"), [(CPU_GATES, False), ((), True)])
def test_off(gates, enable):
    config = SATISFACTION | BY_REQUESTS | BY_USAGE | {"enable": enable}

    outcome = run(BUSY, gates, config, allowed=[1], node=[99000], allocatable={"batch_cpu": 0})

    assert (outcome.evictions, outcome.notices) == ((), ())
