"""Ties among victims, by their place in a queue's gangs. The node has 120G, and by default all must go."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cgroups.knobs import MEMORY_MAX
from koordlet.api import names
from koordlet.api.gangs import gang_of
from koordlet.features.eviction import cpu_eviction, memory_eviction
from koordlet.features.eviction.thresholds import MEMORY_GATES
from koordlet.features.pressure_guard import memory_guard
from koordlet.model.evictions import Attempt, Verdict
from koordlet.testing import pod
from tests.support.builders import NOW_S, targeted
from tests.support.evicting import ENABLED, answering, job, loaded_node, terminating, thresholds, tried, victims
from tests.support.gangs import (
    DRIVER,
    GROUP,
    KUEUE,
    PLACEHOLDER,
    TASK_GROUP,
    YUNIKORN,
    in_yunikorn,
    member,
    placeholder,
    starved_node,
)

JOB = {"ownerReferences": [{"kind": "Job", "name": "train", "uid": "1"}]}


def run(*pods, need_gb=108, gates=("BEMemoryEvict",), config=None, **fields):
    """`need_gb` is a multiple of 1.2, which is one percent."""
    lower = 96 - round(need_gb / 1.2)
    spec = thresholds(memoryEvictThresholdPercent=96, memoryEvictLowerPercent=lower, **config or {})
    return memory_eviction.decide(loaded_node(pods, gates, spec, used_gb=116, **fields), None)


def rules(outcome):
    return {each.pod.name: "".join(each.reason.split("; ")[2:]) for each in outcome.evictions}


def test_the_order_and_the_rule_behind_each_place():
    pods = [
        job("driver", 20, labels=DRIVER),
        member("a-large", 9, "a"),
        member("b-large", 8, "b"),
        member("a-small", 2, "a"),
        member("b-small", 3, "b"),
        job("lone-small", 1),
        job("lone-large", 4),
    ]

    assert list(rules(run(*pods)).items()) == [
        ("lone-large", "lone pods go before gang members"),
        ("lone-small", "lone pods go before gang members"),
        ("a-large", "it breaks a gang (pod group 'a'), as no lone pod of its priority can go"),
        ("a-small", "the rest of a broken gang (pod group 'a') goes before a second gang"),
        ("b-large", "it breaks a gang (pod group 'b'), as no lone pod of its priority can go"),
        ("b-small", "the rest of a broken gang (pod group 'b') goes before a second gang"),
        ("driver", "drivers and originators go last, and no other pod of its priority can go"),
    ]


def test_no_rule_is_named_where_none_decided():
    assert rules(run(job("a", 5), job("b", 6), member("higher", 1, "g", priority=1), need_gb=9.6)) == {"b": "", "a": ""}


def test_a_lone_pod_names_the_driver_that_it_spares():
    outcome = run(job("driver", 20, labels=DRIVER), job("executor", 3), need_gb=2.4)

    assert rules(outcome) == {"executor": "lone pods go before drivers and originators"}


@pytest.mark.parametrize(
    "lower",
    [
        {"priority": 5000},
        {"annotations": {names.EVICTION_PRIORITY: "-1"}},
        {"labels": ENABLED | DRIVER | {names.SUB_PRIORITY: "1"}},
    ],
)
def test_each_of_upstreams_priorities_comes_first(lower):
    driver = member("driver", 3, "g", **{"labels": ENABLED | DRIVER} | lower)
    config = {"evictEnabledPriorityThreshold": 7999}

    outcome = run(job("lone", 5, labels=ENABLED), driver, gates=["MemoryEvict"], config=config)

    assert victims(outcome) == ["driver", "lone"]


def test_a_gang_that_broke_at_a_lower_priority_stays_broken():
    pods = member("a-low", 1, "a", priority=1), member("b", 9, "b", priority=2), member("a-high", 2, "a", priority=2)

    assert victims(run(*pods)) == ["a-low", "a-high", "b"]


def test_a_gang_that_one_mode_breaks_is_broken_for_the_next():
    mid = {"qos": "LS", "priority": 7000, "labels": ENABLED}
    pods = member("a-batch", 3, "a"), member("b-mid", 9, "b", **mid), member("a-mid", 2, "a", **mid)

    outcome = run(*pods, gates=MEMORY_GATES, config={"evictEnabledPriorityThreshold": 7999})

    assert victims(outcome) == ["a-batch", "a-mid", "b-mid"]


A_REST, B = member("a-rest", 3, "a"), member("b", 5, "b")


@pytest.mark.parametrize(
    ("verdict", "first"),
    [(Verdict.EVICTED, "a-rest"), (Verdict.GONE, "a-rest"), (Verdict.REFUSED, "b"), (Verdict.FAILED, "b")],
)
def test_a_gang_is_remembered_after_its_evicted_pod_has_left(verdict, first):
    [earlier] = run(member("a-first", 9, "a"), A_REST, B, need_gb=2.4).evictions

    outcome = run(A_REST, B, need_gb=2.4, attempts={earlier.pod: Attempt(earlier, verdict, NOW_S - 60)})

    assert (earlier.pod.name, victims(outcome)) == ("a-first", [first])


def test_a_member_that_someone_else_deleted_has_broken_its_gang():
    leaving = member("a-leaving", 1, "a", metadata=terminating(since_s=1, grace_s=30))

    assert victims(run(leaving, A_REST, B, need_gb=2.4)) == ["a-rest"]


def test_a_placeholder_that_gives_way_breaks_nothing():
    replaced = placeholder("replaced", metadata=terminating(since_s=0, grace_s=0))

    assert victims(run(replaced, in_yunikorn("real", 3), B, need_gb=2.4)) == ["b"]


def test_a_gang_goes_when_the_lone_pod_is_refused():
    lone = job("lone", 9)

    assert victims(run(lone, B, need_gb=2.4, attempts=tried(lone, Verdict.REFUSED))) == ["b"]


def test_the_fallback_holds_the_pods_that_eviction_would_take():
    lone = job("lone", 3)

    outcome = run(lone, B, need_gb=2.4, attempts=tried(lone, Verdict.FAILED) | tried(B, Verdict.FAILED))

    assert list(targeted(outcome, MEMORY_MAX)) == ["lone"]


@pytest.mark.parametrize(
    ("policy", "gate", "by_requests"),
    [
        (memory_eviction, "MemoryAllocatableEvict", True),
        (cpu_eviction, "CPUAllocatableEvict", True),
        (cpu_eviction, "BECPUEvict", True),
        (memory_eviction, "BEMemoryEvict", False),
        (memory_eviction, "MemoryEvict", False),
        (cpu_eviction, "CPUEvict", False),
        (memory_guard, "PressureGuard", False),
    ],
)
def test_placeholders_go_first_only_where_requests_must_be_freed(policy, gate, by_requests):

    outcome = policy.decide(starved_node(gate), 0 if policy is cpu_eviction else None)

    assert victims(outcome) == (["holder", "lone", "b", "real"] if by_requests else ["lone", "b", "real", "holder"])
    assert rules(outcome)["holder"].startswith("placeholders go first" if by_requests else "placeholders go after")


@pytest.mark.parametrize(("namespace", "order"), [("default", ["b", "first"]), ("other", ["first", "b"])])
def test_an_originator_is_known_by_its_placeholders_in_its_own_namespace(namespace, order):
    owned = {"ownerReferences": [{"kind": "Pod", "name": "first", "uid": "u"}]}
    pods = in_yunikorn("first", 9, metadata={"uid": "u"}), placeholder("holder", 0, metadata=owned, namespace=namespace)

    assert victims(run(*pods, B)) == order


def test_a_pod_cannot_break_another_namespaces_gang():
    stranger = member("stranger", 9, "a", namespace="other")

    assert victims(run(stranger, A_REST, B)) == ["stranger", "b", "a-rest"]


def test_a_gangs_name_stays_short_text_in_the_reason():
    [eviction] = run(job("a", 9, annotations={f"{KUEUE}workload": "\x1b[2J\n" + "x" * 200_000})).evictions

    assert (eviction.reason.isprintable(), len(eviction.reason) < 400, len(eviction.gang.name)) == (True, True, 253)


def yunikorn(labels=None, annotations=None, scheduler="yunikorn"):
    return {"labels": labels, "annotations": TASK_GROUP | (annotations or {}), "schedulerName": scheduler}


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"labels": {f"{KUEUE}pod-group-name": "g", f"{KUEUE}managed": "true"}}, "g"),
        ({"labels": {f"{KUEUE}pod-group-name": "g"}, "annotations": {f"{KUEUE}pod-group-name": "first"}}, "first"),
        ({"annotations": {f"{KUEUE}workload": "w"}}, "w"),
        ({"labels": {f"{KUEUE}podset": "main"}, "metadata": JOB}, "Job/train"),
        pytest.param({"metadata": JOB}, None, id="a Job outside Kueue"),
        pytest.param(
            {"labels": {f"{KUEUE}managed": "true"}, "annotations": {f"{KUEUE}workload": "w"}}, None, id="plain"
        ),
        pytest.param(
            {"labels": {f"{KUEUE}pod-group-name": "g"}, "annotations": {f"{KUEUE}pod-group-total-count": "1"}},
            None,
            id="a group of one",
        ),
        (yunikorn({f"{YUNIKORN}app-id": "1", "applicationId": "3"}, {f"{YUNIKORN}app-id": "2"}), "1"),
        (yunikorn({"applicationId": "3"}, {f"{YUNIKORN}app-id": "2"}), "2"),
        (yunikorn({"applicationId": "3", "spark-app-selector": "4"}), "3"),
        (yunikorn({"spark-app-selector": "4"}), "4"),
        (yunikorn({"applicationId": "yunikorn-default-autogen"}), None),
        (yunikorn({"applicationId": "default-uniqueautogen"}), None),
        (yunikorn({"applicationId": "3"}, scheduler="default-scheduler"), None),
        pytest.param({"labels": {"applicationId": "3"}, "schedulerName": "yunikorn"}, None, id="no task group"),
        ({"labels": {f"{GROUP}/name": "g"}}, "g"),
        ({"annotations": {"gang.scheduling.koordinator.sh/name": "g"}}, "g"),
        ({"labels": {GROUP: ""}}, None),
    ],
)
def test_which_gang_a_pod_is_in(fields, name):
    gang = gang_of(job("a", **fields).view.pod)

    assert (gang and gang.name) == name


def test_equal_names_under_two_schedulers_are_two_gangs():
    assert gang_of(pod(labels={GROUP: "g"})) != gang_of(pod(annotations={f"{KUEUE}workload": "g"}))


MARKS = st.fixed_dictionaries(
    {
        "priority": st.integers(0, 2),
        "namespace": st.sampled_from(["default", "other"]),
        "labels": st.fixed_dictionaries({}, optional={GROUP: st.sampled_from("ab"), "spark-role": st.just("driver")}),
        "annotations": st.sampled_from([{}, PLACEHOLDER, TASK_GROUP | {f"{YUNIKORN}app-id": "a"}]),
    }
)


@given(st.lists(st.tuples(st.integers(3, 9), MARKS), max_size=8))
def test_no_mark_lets_a_pod_escape_or_pass_a_higher_priority(drawn):
    pods = [job(str(place), gb, schedulerName="yunikorn", **marks) for place, (gb, marks) in enumerate(drawn)]

    order = [int(name) for name in victims(run(*pods))]

    assert sorted(order) == list(range(len(drawn)))
    assert [drawn[place][1]["priority"] for place in order] == sorted(marks["priority"] for _, marks in drawn)


def test_through_the_whole_pipeline_a_broken_gang_is_finished_first(make_rig):
    def using(memory, gang):
        return {"qos": "BE", "labels": {GROUP: gang}, "containers": {"main": {"uses": {"memory": memory}}}}

    pods = {"a-large": using("10Gi", "a"), "b": using("8Gi", "b"), "a-small": using("6Gi", "a")}
    rig = make_rig(pods, gates=["BEMemoryEvict"], nodeslo=thresholds())
    asked = answering(rig)

    rig.tick(33)  # until the first is overdue

    assert asked == ["a-large", "a-small"]
