"""The three memory modes, and the rules for victims that all modes share. The node has 120G."""

import pytest
from msgspec.structs import replace

from cgroups.knobs import MEMORY_MAX
from koordlet.api import names
from koordlet.api.layers import LayerReader
from koordlet.api.pod_settings import read_annotations
from koordlet.features.eviction.memory_eviction import decide
from koordlet.features.eviction.thresholds import MEMORY_GATES
from koordlet.model.evictions import Verdict
from koordlet.testing import pod
from tests.support.builders import MI, NOW_S, V1, G, targeted
from tests.support.evicting import (
    ENABLED,
    amounts_needed,
    job,
    loaded_node,
    static,
    terminating,
    thresholds,
    tried,
    victims,
)

A, B, C = job("a", 5, priority=100), job("b", 20, priority=100), job("c", 10, priority=120)
BY_PRIORITY = {"evictEnabledPriorityThreshold": 7999}
BY_REQUESTS = {
    "memoryAllocatableEvictThresholdPercent": 80,
    "memoryAllocatableEvictLowerPercent": 70,
    "allocatableEvictPriorityThreshold": 7999,
}


def node(*pods, gates=("BEMemoryEvict",), threshold=82, used_gb=115, config=None, own=None, **fields):
    """Build a node. By default 95% is used, and 18G must be freed."""
    spec = thresholds(memoryEvictThresholdPercent=threshold, **config or {}) | {"extensions": {"koordlet": own or {}}}
    return loaded_node(pods, gates, spec, used_gb=used_gb, **fields)


def run(*pods, state=None, **fields):
    return decide(node(*pods, **fields), state)


def owned_by(kind):
    return {"ownerReferences": [{"kind": kind}]}


def refused(*pods):
    return {subject: attempt for each in pods for subject, attempt in tried(each, Verdict.REFUSED).items()}


@pytest.mark.parametrize(
    ("used_gb", "threshold", "need", "expected"),
    [
        (115, 82, {18 * G}, ["b"]),
        (115, 80, {20_400_000_000}, ["b", "a"]),
        (115, 50, {56_400_000_000}, ["b", "a", "c"]),
        (80, 80, set(), []),
        pytest.param(96, 80, {2_400_000_000}, ["b"], id="at the threshold"),
        pytest.param(95.9, 80, set(), [], id="just below"),
    ],
)
def test_batch_pods_go_by_priority_then_size(used_gb, threshold, need, expected):
    outcome = run(A, B, C, used_gb=used_gb, threshold=threshold)

    assert (amounts_needed(outcome), victims(outcome), outcome.targets) == (need, expected, ())


@pytest.mark.parametrize(
    "fields",
    [
        pytest.param({"qos": "LS"}, id="a service"),
        pytest.param({"qos": None}, id="BestEffort, but no batch pod"),
        pytest.param({"gb": None}, id="no sample"),
        pytest.param({"gb": 0, "cache_gb": 50}, id="only page cache"),
        pytest.param(
            {"metadata": owned_by("DaemonSet"), "asks": {"memory": "50G"}}, id="DaemonSet, on native resources"
        ),
        pytest.param({"priority": 2_000_000_000}, id="system-critical"),
        pytest.param({"annotations": {names.EVICTION_POLICY: ["CPUEvict"]}}, id="allows another gate"),
        pytest.param({"annotations": {names.EVICTION_POLICY: []}}, id="allows none"),
        pytest.param({"annotations": {names.EVICTION_POLICY: ""}}, id="empty"),
        pytest.param({"annotations": {names.EVICTION_POLICY: "[BEMemoryEvict"}}, id="broken"),
    ],
)
def test_never_a_victim(fields):
    allowing = job("allowing", 1, annotations={names.EVICTION_POLICY: ["BEMemoryEvict"]})

    assert victims(run(job("spared", **{"gb": 50} | fields), allowing)) == ["allowing"]


def test_a_static_pod_is_known_by_its_cgroup():
    assert victims(run(static("static", 50), job("batch", 1))) == ["batch"]


@pytest.mark.parametrize("asks", [{"batch_memory": "1G"}, {"batch_cpu": 100, "memory": "1G"}, None])
@pytest.mark.parametrize(
    "claim",
    [
        {"metadata": owned_by("DaemonSet")},
        {"metadata": owned_by("Node")},
        {"annotations": {names.STATIC_POD_MIRROR: "1"}},
    ],
)
def test_no_claim_exempts_a_pod_on_reclaimed_resources(asks, claim):
    assert victims(run(job("claiming", 50, asks=asks, **claim))) == ["claiming"]


def test_broken_terms_are_named():
    reader = LayerReader({})
    annotations = {names.EVICTION_POLICY: "{}", names.EVICTION_PRIORITY: str(2**31)}

    terms = read_annotations(pod(annotations=annotations, labels={names.SUB_PRIORITY: "high"}), reader).eviction

    assert (terms.gates, terms.rank, terms.sub_priority) == (frozenset(), 0, None)
    for name in (*annotations, names.SUB_PRIORITY):
        assert any(name in notice.message for notice in reader.notices)


def test_the_order_by_priority():
    def mid(name, gb=1, priority=7000, labels=None, **fields):
        return job(name, gb, qos="LS", priority=priority, labels=ENABLED | (labels or {}), **fields)

    pods = [
        mid("ranked-last", priority=3000, annotations={names.EVICTION_PRIORITY: "1"}),
        mid("small"),
        mid("large", 2),
        mid("low-label", labels={names.SUB_PRIORITY: "1"}),
        job("batch-by-default", 1, labels=ENABLED),
        mid("lower", priority=5000),
        mid("ranked-first", priority=7999, annotations={names.EVICTION_PRIORITY: "-1"}),
        mid("above-the-threshold", priority=8000),
        mid("prod-by-default", priority=0),
        job("unlabelled", 1),
    ]

    outcome = run(*pods, gates=["MemoryEvict"], config=BY_PRIORITY)

    expected = ["ranked-first", "lower", "batch-by-default", "low-label", "large", "small", "ranked-last"]
    assert victims(outcome) == expected


def test_what_one_mode_takes_counts_toward_the_next():
    services = [job(f"mid-{gb}", gb, qos="LS", priority=7000, labels=ENABLED) for gb in (9, 8, 7)]

    outcome = run(job("batch", 5, labels=ENABLED), *services, gates=MEMORY_GATES, config=BY_PRIORITY)

    found = [(each.pod.name, each.policy) for each in outcome.evictions]
    assert found == [("batch", "BEMemoryEvict"), ("mid-9", "MemoryEvict"), ("mid-8", "MemoryEvict")]


ASKING = [job(f"asks-{gb}", 1, asks={"batch_memory": f"{gb}G"}, labels=ENABLED) for gb in (10, 35, 40)]


@pytest.mark.parametrize(
    ("allocatable", "need", "expected"),
    [
        ({"batch_memory": "100G"}, {15 * G}, ["asks-40"]),
        pytest.param({"batch_memory": "106250M"}, set(), [], id="at the threshold"),
        pytest.param({"batch_memory": 0}, {85 * G}, ["asks-40", "asks-35", "asks-10"], id="zero is a value"),
        pytest.param({}, set(), [], id="absent is unknown"),
    ],
)
def test_requests_beyond_the_allocatable(allocatable, need, expected):
    outcome = run(*ASKING, gates=["MemoryAllocatableEvict"], config=BY_REQUESTS, allocatable=allocatable)

    assert (amounts_needed(outcome), victims(outcome)) == (need, expected)


def test_the_samples_must_be_fresh():
    missing = node(B)
    missing.usage.node_memory = None

    assert [victims(each) for each in (run(B, age_s=2), run(B, age_s=2.1), decide(missing, None))] == [["b"], [], []]


def test_a_sample_from_before_a_pod_left_evicts_no_other():
    before = node(A, B, C)

    assert victims(decide(replace(before, pods=(A.view, C.view)), None)) == []


def test_no_eviction_that_cannot_help():
    outcome = run(job("tiny", 0.3))  # under 2% of 18G

    assert (victims(outcome), [notice.reason for notice in outcome.notices]) == ([], ["EvictionCannotHelp"])


@pytest.mark.parametrize(
    ("own_s", "settings", "grace_s"),
    [(600, {}, 600), (10**9, {}, 3600), (3, {}, 3), (0, {}, 1), (600, {"evictionGracePeriodSeconds": 60}, 60)],
)
def test_a_victim_has_its_own_grace_period_up_to_the_cap(own_s, settings, grace_s):
    [eviction] = run(job("a", 20, terminationGracePeriodSeconds=own_s), own=settings).evictions

    assert eviction.grace_s == grace_s


@pytest.mark.parametrize(
    ("verdict", "ago_s", "expected"),
    [
        pytest.param(Verdict.EVICTED, 11, [], id="on its way out"),
        pytest.param(Verdict.EVICTED, 12, ["a", "c"], id="overdue"),
        pytest.param(Verdict.GONE, 1, [], id="gone"),
        pytest.param(Verdict.REPORTED, 200, [], id="a dry run names no stand-in"),
        pytest.param(Verdict.PENDING, 1, [], id="asked for"),
        pytest.param(Verdict.PENDING, 4, ["b"], id="a slow server may yet grant it, so no other is asked for"),
        pytest.param(Verdict.REFUSED, 1, ["a", "c"], id="a refusal frees nothing and starts no rest"),
        pytest.param(Verdict.FAILED, 1, ["b"], id="an outage does not cost it its place"),
        pytest.param(Verdict.REFUSED, 10, ["b"], id="retried"),
    ],
)
def test_after_an_attempt(verdict, ago_s, expected):
    assert victims(run(A, B, C, attempts=tried(B, verdict, ago_s))) == expected


@pytest.mark.parametrize(
    ("since_s", "grace_s", "expected"),
    [
        pytest.param(11, 600, [], id="counts as freed"),
        pytest.param(12, 600, ["leaving"], id="then its grace period is cut"),
        pytest.param(12, 10, ["a"], id="or, if that cannot be, the next goes"),
    ],
)
def test_a_pod_that_someone_else_deleted(since_s, grace_s, expected):
    leaving = job("leaving", 3, metadata=terminating(since_s=since_s, grace_s=grace_s))

    assert victims(run(A, leaving, used_gb=96, threshold=80, own={"evictionGracePeriodSeconds": 10})) == expected


@pytest.mark.parametrize(
    ("ago_s", "policy", "expected"), [(3.9, "MemoryEvict", []), (4, "MemoryEvict", ["b"]), (1, "CPUEvict", ["b"])]
)
def test_the_rest_after_an_eviction(ago_s, policy, expected):
    assert victims(run(B, attempts=tried(A, Verdict.EVICTED, ago_s, policy))) == expected


@pytest.mark.parametrize(
    ("gate", "config", "named"),
    [
        ("BEMemoryEvict", {"memoryEvictLowerPercent": 82}, "memoryEvictLowerPercent"),
        ("MemoryEvict", {}, "evictEnabledPriorityThreshold"),
        ("MemoryAllocatableEvict", {"memoryAllocatableEvictThresholdPercent": 80}, "memoryAllocatableEvictLower"),
        ("MemoryAllocatableEvict", BY_REQUESTS | {"allocatableEvictPriorityThreshold": 8000}, "at most 7999"),
    ],
)
def test_a_misconfigured_mode_is_named_and_skipped(gate, config, named):
    outcome = run(*ASKING, gates=[gate], config=config, allocatable={"batch_memory": 0})

    assert (victims(outcome), [named in notice.message for notice in outcome.notices]) == ([], [True])


def test_off_unless_enabled():
    outcome = run(B, config={"enable": False}, attempts=refused(B))

    assert (outcome.evictions, outcome.targets, outcome.notices) == ((), (), ())


@pytest.mark.parametrize(
    ("attempts", "held"),
    [
        pytest.param(refused(B), {}, id="others cover the need"),
        pytest.param(refused(B, C), {"b": 20_400_000_000}, id="others do not"),
        pytest.param(refused(B, A, C), {"b": 20_400_000_000}, id="only as many as are needed"),
        pytest.param(refused(A, C) | tried(B, Verdict.REFUSED, 10), {"b": 20_400_000_000}, id="during a retry"),
        pytest.param(tried(B, Verdict.FAILED), {"b": 20_400_000_000}, id="the server is down"),
        pytest.param(tried(B, Verdict.PENDING, 3), {"b": 20_400_000_000}, id="the server hangs"),
        pytest.param(tried(B, Verdict.PENDING, 2), {}, id="too early to tell"),
    ],
)
def test_pods_that_cannot_be_evicted_are_held_at_their_size(attempts, held):
    assert targeted(run(A, B, C, threshold=89, attempts=attempts), MEMORY_MAX) == held  # 9.6G must be freed


def test_a_victim_that_the_agent_cannot_kill_has_ten_seconds():
    service = job("service", 20, qos="LS", priority=7000, labels=ENABLED)

    evictions = *run(B, kernel=V1).evictions, *run(service, gates=["MemoryEvict"], config=BY_PRIORITY).evictions

    assert [each.grace_s for each in evictions] == [10, 10]


def test_a_service_is_never_held():
    service = job("service", 20, qos="LS", priority=7000, labels=ENABLED)

    assert run(service, gates=["MemoryEvict"], config=BY_PRIORITY, attempts=refused(service)).targets == ()


def test_nothing_is_held_if_a_later_mode_covers_the_need():
    service = job("service", 20, qos="LS", priority=7000, labels=ENABLED)

    outcome = run(B, service, gates=MEMORY_GATES, config=BY_PRIORITY, attempts=refused(B))

    assert (victims(outcome), outcome.targets) == (["service"], ())


def test_requests_alone_lower_no_limit():
    fields = {"config": BY_REQUESTS, "allocatable": {"batch_memory": 0}, "attempts": refused(*ASKING)}

    assert run(*ASKING, gates=["MemoryAllocatableEvict"], **fields).targets == ()


@pytest.mark.parametrize(
    ("fields", "limits"),
    [
        pytest.param({}, {"small": 16 * MI, "c": 16 * MI}, id="v2"),
        pytest.param({"kernel": V1}, {}, id="v1 would refuse"),
    ],
)
def test_there_is_no_grace_period_when_the_node_is_about_to_run_out(fields, limits):
    small = job("small", 1)

    # 1G is available, which is 5G less than the reserve.
    outcome = run(small, C, used_gb=119, attempts=refused(small, C), **fields)

    assert targeted(outcome, MEMORY_MAX) == limits
    assert [(each.pod.name, each.grace_s, each.killed) for each in outcome.evictions] == [
        ("small", 1, True),
        ("c", 1, True),
    ]


@pytest.mark.parametrize(
    ("later", "limits"),
    [
        pytest.param({"used_gb": 115}, {"b": 20_400_000_000}, id="it does not follow the pod's growth"),
        pytest.param({"used_gb": 97.2}, {"b": 20_400_000_000}, id="81%"),
        pytest.param({"used_gb": 96}, {}, id="80% ends the shortage"),
        pytest.param({"used_gb": 10, "age_s": 5}, {"b": 20_400_000_000}, id="a stale sample ends nothing"),
        pytest.param({"config": {"enable": False}}, {}, id="turned off"),
    ],
)
def test_the_end_of_a_hold(later, limits):
    state = run(B, attempts=refused(B)).state

    outcome = run(job("b", 20.3), state=state, attempts=refused(B), now_s=NOW_S + 1, **later)

    assert targeted(outcome, MEMORY_MAX) == limits


def changed(attempts, **fields):
    return {pod: replace(attempt, **fields) for pod, attempt in attempts.items()}


@pytest.mark.parametrize("verdict", [Verdict.PENDING, Verdict.FAILED])
def test_a_wait_in_our_own_queue_is_no_outage(verdict):
    outcome = run(A, B, C, attempts=changed(tried(B, verdict, 4), sent=False))

    assert (victims(outcome), outcome.targets) == (["b"], ())


def test_a_round_that_was_cut_short_goes_on_during_the_rest_but_takes_nobody_new():
    attempts = tried(A, Verdict.EVICTED) | tried(C, Verdict.FAILED)

    assert victims(run(A, B, C, threshold=50, attempts=attempts)) == ["c"]


@pytest.mark.parametrize(("pods", "errors", "expected"), [([A, B], 9, ["b"]), ([A, B], 10, ["a"]), ([B], 10, ["b"])])
def test_a_pod_that_keeps_failing_alone_makes_way(pods, errors, expected):
    attempts = changed(tried(B, Verdict.FAILED), errors=errors)

    assert victims(run(*pods, used_gb=96, threshold=80, attempts=attempts)) == expected


@pytest.mark.parametrize(("ago_s", "asked"), [(29, 0), (30, 18)])
def test_many_refusals_are_retried_within_half_a_minute_if_nobody_else_can_go(ago_s, asked):
    pods = [job(f"p{n}", 1) for n in range(100)]
    attempts = {pod: attempt for each in pods for pod, attempt in tried(each, Verdict.REFUSED, ago_s).items()}

    assert len(victims(run(*pods, attempts=attempts))) == asked
