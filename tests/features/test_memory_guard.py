"""The guard's stages, second by second. The node has 120G, so the reserve is 6G."""

import pytest
from msgspec.structs import replace

from cgroups.knobs import MEMORY_HIGH, MEMORY_MAX, MEMORY_SOFT_LIMIT, UNLIMITED
from koordlet.api import names
from koordlet.features.pressure_guard.memory_guard import decide
from koordlet.features.pressure_guard.memory_reserve import reserve_bytes
from koordlet.model.evictions import Attempt, Verdict
from koordlet.model.usage import KubepodsMemory
from koordlet.testing import node
from tests.support import builders
from tests.support.builders import GI, MI, NOW_S, G, snapshot, targeted
from tests.support.evicting import amounts_needed, job, loaded_node, terminating, tried, victims

A, B, WEB = job("a", 10), job("b", 2, priority=1), job("web", 40, qos="LS")
SQUEEZED = {"a": 10 * G, "b": 2 * G}
ROOM_TO_GROW = {name: size + 256 * MI for name, size in SQUEEZED.items()}
KILLED = 16 * MI
V1, NEW_V1 = (replace(builders.V1, release=release) for release in ((6, 0), (6, 1)))


class Guard:
    def __init__(self, enable=True):
        self.spec = {"extensions": {"koordlet": {"pressureGuard": {} if enable is None else {"enable": enable}}}}
        self.now_s, self.state = NOW_S - 1, None

    def run(self, seconds=1, *, available_gb=60, stall=0, pods=(A, B, WEB), kubepods=None, seen=(), **fields):
        """The last second's outcome."""
        for _ in range(seconds):
            self.now_s += 1
            gates, used_gb = ["PressureGuard", "BatchCapacity"], 120 - available_gb
            now = loaded_node(pods, gates, self.spec, used_gb=used_gb, now_s=self.now_s, **fields)
            now.usage.memory_stalls, now.usage.kubepods_memory = {"web": stall}, kubepods
            for name in seen:
                setattr(now.usage, name, self.now_s - 1)
            outcome = decide(now, self.state)
            self.state = outcome.state
        return outcome

    def squeezed(self, *args, **fields):
        return highs(self.run(*args, **fields))


def highs(outcome):
    """The lowest target for each cgroup counts."""
    found = sorted(
        ((w.cgroup.rpartition("/")[2], w.value) for w in outcome.targets if w.knob is MEMORY_HIGH), reverse=True
    )
    return dict(found)


def kubepods(used_gb, charged_gb=0, **fields):
    return KubepodsMemory(int(used_gb * G), int((charged_gb or used_gb) * G), UNLIMITED, **fields)


def graces(outcome):
    return {each.pod.name: each.grace_s for each in outcome.evictions}


def answered(outcome, verdict):
    return {
        each.pod: Attempt(each, verdict, NOW_S, "" if verdict is Verdict.EVICTED else "no")
        for each in outcome.evictions
    }


@pytest.mark.parametrize(
    ("available_gb", "stall", "squeezed"), [(12, 0.049, {}), (5.9, 0, SQUEEZED), (60, 0.05, ROOM_TO_GROW)]
)
def test_the_first_stage_only_squeezes(available_gb, stall, squeezed):
    outcome = Guard().run(available_gb=available_gb, stall=stall)

    assert (highs(outcome), victims(outcome)) == (squeezed, [])


def test_off():
    outcome = Guard(enable=False).run(5, available_gb=1, stall=1)

    assert (outcome.targets, outcome.evictions) == ((), ())


def test_each_round_takes_half_of_the_page_cache_and_never_follows_growth():
    guard = Guard()

    found = [
        guard.squeezed(stall=1, available_gb=11.9, pods=[job("a", 1, cache_gb=cache_gb)])["a"] for cache_gb in (8, 4, 6)
    ]

    assert found == [5 * G + 8 * MI, 3 * G + 8 * MI, 3 * G + 8 * MI]  # the last 16Mi is spared


def test_a_new_pod_keeps_room_to_start():
    assert Guard().squeezed(available_gb=5, pods=[job("a", 0.001)]) == {"a": 64 * MI}


def test_v1_has_the_soft_limit():
    assert targeted(Guard().run(available_gb=5, kernel=V1), MEMORY_SOFT_LIMIT) == SQUEEZED


@pytest.mark.parametrize(
    ("seconds", "available_gb", "stall", "need", "expected"),
    [
        pytest.param(3, 5, 0, set(), [], id="squeezing has 3 s"),
        pytest.param(4, 5, 0, {7 * G}, ["a"], id="then up to twice the reserve is freed"),
        pytest.param(1, 1, 0, {11 * G, 5 * G}, ["b", "a"], id="at once under three fifths of the reserve"),
        pytest.param(4, 11, 0.1, {G}, ["a"], id="stalls double the reserve"),
        pytest.param(20, 12, 1, set(), [], id="stalls alone evict nobody"),
    ],
)
def test_eviction(seconds, available_gb, stall, need, expected):
    outcome = Guard().run(seconds, available_gb=available_gb, stall=stall)

    assert (amounts_needed(outcome), victims(outcome)) == (need, expected)


def test_a_stale_sample_changes_nothing():
    guard = Guard()
    guard.run(available_gb=5)

    outcome = guard.run(20, available_gb=1, age_s=3)

    assert (highs(outcome), victims(outcome)) == (SQUEEZED, [])


def test_refused_pods_are_held_and_all_is_given_back_after_ten_calm_seconds():
    guard, attempts = Guard(), tried(A, Verdict.REFUSED, 0) | tried(B, Verdict.REFUSED, 0)

    assert targeted(guard.run(4, available_gb=5, attempts=attempts), MEMORY_MAX) == {"a": 10_200_000_000}
    assert len(guard.run(9).targets) == 3
    assert guard.run().targets == ()


def test_it_gives_up_on_stalls_that_batch_pods_do_not_cause():
    guard = Guard()

    assert [guard.squeezed(seconds, stall=1) for seconds in (30, 1, 299, 1)] == [ROOM_TO_GROW, {}, {}, ROOM_TO_GROW]


def test_a_shortage_is_answered_even_after_giving_up():
    guard = Guard()
    guard.run(31, stall=1)

    assert guard.squeezed(available_gb=5, stall=1) == SQUEEZED
    assert [guard.squeezed(seconds, stall=1) for seconds in (9, 1)] == [SQUEEZED, {}]


def test_the_last_stall_of_a_long_shortage_is_no_cause_to_give_up():
    guard = Guard()
    guard.run(40, available_gb=5, stall=1)

    assert guard.squeezed(stall=1) == ROOM_TO_GROW


@pytest.mark.parametrize(
    ("enable", "fields", "expected"),
    [
        pytest.param(None, {"config": {"colocation-config": {"enable": True}}}, ["a"], id="the agent lends"),
        pytest.param(None, {"allocatable": {"batch_memory": "1G"}}, ["a"], id="koord-manager lends"),
        pytest.param(None, {}, [], id="nobody lends"),
        pytest.param(False, {"allocatable": {"batch_memory": "1G"}}, [], id="written as off"),
    ],
)
def test_it_is_on_wherever_the_node_lends(enable, fields, expected):
    assert victims(Guard(enable).run(4, available_gb=5, **fields)) == expected


@pytest.mark.parametrize(("memory", "reserve"), [("2Gi", 512 * MI), ("4Gi", 768 * MI), ("100Gi", 5 * GI)])
def test_the_reserve_has_a_floor(memory, reserve):
    assert reserve_bytes(snapshot(on=node(memory=memory))) == reserve


def test_mid_pods_go_too_but_after_batch_pods():
    mid = job("mid", 20, qos=None, asks={"mid_memory": "20G"}, priority=-5)

    assert victims(Guard().run(4, available_gb=5, pods=[mid, B, WEB])) == ["b", "mid"]


def test_a_victim_loses_its_grace_period_when_memory_runs_out():
    guard = Guard()
    first = guard.run(4, available_gb=5)
    attempts = answered(first, Verdict.EVICTED)
    assert (graces(first), targeted(first, MEMORY_MAX)) == ({"a": 30}, {})
    assert victims(guard.run(available_gb=3.7, attempts=attempts)) == []

    last = guard.run(available_gb=3.5, attempts=attempts)

    assert (graces(last), targeted(last, MEMORY_MAX)) == ({"a": 1}, {"a": KILLED})


OPTED_OUT = job("a", 10, annotations={names.EVICTION_POLICY: []})
LATER = job("later", 10, priority=5)


@pytest.mark.parametrize(
    ("pods", "attempts", "killed"),
    [
        pytest.param([A, LATER], {}, "a", id="in the order of eviction"),
        pytest.param(
            [A, job("later", 10, priority=5, metadata=terminating(since_s=1, grace_s=600))],
            {},
            "later",
            id="first what is leaving",
        ),
        pytest.param([A, LATER], tried(A, Verdict.REFUSED), "later", id="a budget holds while another can go"),
        pytest.param([OPTED_OUT, LATER], tried(LATER, Verdict.REFUSED), "later", id="an opt-out holds longest"),
        pytest.param([OPTED_OUT, WEB], {}, "a", id="but not against a service"),
    ],
)
def test_who_is_killed(pods, attempts, killed):
    assert targeted(Guard().run(available_gb=3, pods=pods, attempts=attempts), MEMORY_MAX) == {killed: KILLED}


def test_a_pod_that_opted_out_is_marked_and_not_evicted():
    [eviction] = Guard().run(available_gb=3, pods=[OPTED_OUT]).evictions

    assert (eviction.killed, eviction.only_mark) == (True, True)


def test_a_sample_that_straddles_a_kill_takes_no_second_victim():
    guard = Guard()
    guard.run(available_gb=3, pods=[A, LATER])

    assert targeted(guard.run(available_gb=3, pods=[job("a", 0), LATER]), MEMORY_MAX) == {"a": KILLED}


def test_the_next_is_killed_when_the_first_frees_nothing_for_ten_seconds():
    guard = Guard()

    killed = [set(targeted(guard.run(seconds, available_gb=3, pods=[A, LATER]), MEMORY_MAX)) for seconds in (10, 1)]

    assert killed == [{"a"}, {"a", "later"}]


def test_the_api_server_is_told_of_a_kill_however_late_it_answers():
    guard, dead = Guard(), [job("a")]
    dead[0].view = replace(dead[0].view, cgroup=None)  # the kubelet has removed it
    first = guard.run(available_gb=3, pods=[A])

    later = guard.run(600, pods=dead, attempts=answered(first, Verdict.FAILED))

    assert (later.evictions, later.targets) == (first.evictions, ())
    silent = {pod: replace(each, at_s=guard.now_s) for pod, each in answered(first, Verdict.PENDING).items()}
    assert [guard.run(pods=dead, attempts=silent).evictions for _ in range(3)] == [(), (), first.evictions]
    assert guard.run(pods=dead, attempts=answered(first, Verdict.REFUSED)).evictions == ()


def test_dirty_cache_is_not_available():
    writer = job("writer", 0.1, cache_gb=9, dirty_gb=8)

    assert targeted(Guard().run(available_gb=11, pods=[writer, WEB]), MEMORY_MAX) == {"writer": KILLED}


def test_near_the_reserve_batch_pods_meet_their_limit_before_all_pods_do():
    outcome = Guard().run(available_gb=10, kubepods=kubepods(52))

    # 4.8G and 3G are to be left.
    assert highs(outcome) == {"a": 15_200_000_000, "b": 7_200_000_000, "kubepods": 59 * G}
    assert [target.needs_agent for target in outcome.targets] == [False, False, True]


@pytest.mark.parametrize("pending", [False, True])
def test_only_a_granted_limit_of_its_own_spares_a_pod_the_guards(pending):
    status = {"conditions": [{"type": "PodResizePending"}] * pending}
    limited = job("a", 10, resources={"limits": {"memory": "11G"}}, status=status)

    assert ("a" in highs(Guard().run(available_gb=10, pods=(limited, B, WEB), kubepods=kubepods(52)))) == pending


def test_the_limit_on_kubepods_does_not_follow_what_is_taken_beyond_it():
    guard = Guard()

    found = [guard.squeezed(available_gb=gb, kubepods=kubepods(62 - gb))["kubepods"] for gb in (10, 2.5, 1)]

    assert found == [59 * G] * 3


@pytest.mark.parametrize("pod", [job("a", 0.01), job("a", 0.11), job("a", 10, priority=2_000_000_000)])
def test_services_are_not_held_back_where_no_victim_can_make_room(pod):
    assert "kubepods" not in Guard().squeezed(available_gb=2, pods=[pod, WEB], kubepods=kubepods(50))


def test_services_are_not_held_back_for_long_by_cache_that_cannot_be_reclaimed():
    guard, over = Guard(), {"available_gb": 10, "kubepods": kubepods(52, charged_gb=60, high_bytes=59 * G)}

    assert [targeted(guard.run(seconds, **over), MEMORY_MAX) for seconds in (4, 1)] == [{}, {"a": KILLED}]


@pytest.mark.parametrize(
    ("seen", "marked"),
    [
        (("oom_killed_s", "kubepods_limit_met_s"), [("a", True)]),
        pytest.param(("kubepods_limit_met_s",), [], id="it ended by itself, while cache was reclaimed"),
        pytest.param(("oom_killed_s",), [], id="it met its own limit"),
    ],
)
def test_on_v1_a_pod_that_the_kernel_killed_for_our_limit_is_marked(seen, marked):
    guard = Guard()
    assert targeted(guard.run(available_gb=10, kernel=V1, kubepods=kubepods(52)), MEMORY_MAX) == {"@kubepods": 59 * G}

    outcome = guard.run(available_gb=12, kernel=V1, pods=[job("a", 8), B, WEB], kubepods=kubepods(50), seen=seen)

    assert [(each.pod.name, each.only_mark) for each in outcome.evictions] == marked
    assert outcome.kill_order.doomed == 0


@pytest.mark.parametrize(("request_gb", "available_gb", "expected"), [(80, 10, ["a"]), (80, 11, []), (41, 10, [])])
@pytest.mark.parametrize(("kernel", "grace_s"), [(V1, 10), (builders.V2, 30)])
def test_a_large_tmpfs_goes_before_services_can_need_its_memory(kernel, grace_s, request_gb, available_gb, expected):
    pods = [job("a", 10, tmpfs_gb=10), job("web", 40, qos="LS", asks={"memory": f"{request_gb}G"})]

    assert graces(Guard().run(available_gb=available_gb, pods=pods, kernel=kernel)) == dict.fromkeys(expected, grace_s)


@pytest.mark.parametrize(
    ("kernel", "size_gb", "request_gb", "available_gb", "expected"),
    [
        pytest.param(NEW_V1, 10, 80, 10, {"a": 10}, id="less than the reserve of 6G and 4Gi to grow"),
        pytest.param(NEW_V1, 10, 80, 11, {}, id="room for both"),
        pytest.param(NEW_V1, 10, 43, 9.1, {}, id="room for all that the service may take"),
        pytest.param(NEW_V1, 2, 80, 10, {}, id="too small to matter"),
        pytest.param(V1, 10, 80, 10, {}, id="the OOM killer still waits for its victim"),
        pytest.param(builders.V2, 10, 80, 10, {}, id="the agent can kill"),
    ],
)
def test_without_a_safe_kill_a_heap_goes_before_services_can_need_it(
    kernel, size_gb, request_gb, available_gb, expected
):
    pods = [job("a", size_gb), job("web", 40, qos="LS", asks={"memory": f"{request_gb}G"})]

    assert graces(Guard().run(available_gb=available_gb, pods=pods, kernel=kernel)) == expected


def test_without_a_safe_kill_small_pods_count_together_and_go_by_priority():
    pods = [job("a", 2, priority=1), job("b", 2), job("web", 40, qos="LS", asks={"memory": "80G"})]

    assert graces(Guard().run(available_gb=10, pods=pods, kernel=NEW_V1)) == {"b": 10}


@pytest.mark.parametrize(
    ("others", "verdict", "killed"),
    [
        pytest.param([], Verdict.REFUSED, ["a"], id="a budget"),
        pytest.param([], Verdict.FAILED, ["a"], id="an outage"),
        pytest.param([LATER], Verdict.REFUSED, [], id="another pod can be evicted"),
    ],
)
def test_without_a_safe_kill_a_pod_that_cannot_be_evicted_ahead_is_killed_ahead(others, verdict, killed):
    pods = [A, *others, job("web", 40, qos="LS", asks={"memory": "80G"})]

    outcome = Guard().run(available_gb=10, pods=pods, kernel=NEW_V1, kubepods=kubepods(52), attempts=tried(A, verdict))

    names, doomed = order_of(outcome)
    assert names[:doomed] == killed == [each.pod.name for each in outcome.evictions if each.killed]


GROWING = job("web", 40, qos="LS", asks={"memory": "80G"})
LEAVING = {"metadata": terminating(since_s=1, grace_s=600)}


@pytest.mark.parametrize(
    ("kernel", "pods", "attempts", "killed"),
    [
        pytest.param(NEW_V1, [A, LATER], tried(A, Verdict.EVICTED, 0), ["a"], id="once its eviction is granted"),
        pytest.param(NEW_V1, [job("a", 10, **LEAVING), job("b", 10, **LEAVING)], {}, ["a"], id="deleted, and enough"),
        pytest.param(
            NEW_V1, [job("a", 10, priority=5, **LEAVING), job("b", 10, **LEAVING)], {}, ["b"], id="by priority"
        ),
        pytest.param(NEW_V1, [A, LATER], {}, [], id="a budget is asked first"),
        pytest.param(V1, [job("a", 10, tmpfs_gb=9, **LEAVING)], {}, [], id="a kill at need would free enough"),
        pytest.param(V1, [job("a", 10, tmpfs_gb=10, **LEAVING)], {}, ["a"], id="so that the kubelet frees its tmpfs"),
        pytest.param(builders.V2, [job("a", 10, tmpfs_gb=10, **LEAVING)], {}, [], id="v2 makes the service wait"),
    ],
)
def test_on_v1_no_grace_period_stands_between_a_service_and_its_request(kernel, pods, attempts, killed):
    fields = {"kernel": kernel, "kubepods": kubepods(52), "attempts": attempts}

    outcome = Guard().run(available_gb=10, pods=[*pods, GROWING], **fields)

    names, doomed = order_of(outcome)
    assert names[:doomed] == killed == [each.pod.name for each in outcome.evictions if each.killed]


def order_of(outcome):
    return [each.pod.name for each in outcome.kill_order.victims.values()], outcome.kill_order.doomed


def test_near_the_reserve_the_killer_process_has_its_order():
    pods = [OPTED_OUT, LATER, B, job("web", 40, qos="LS", asks={"memory": "42G"})]

    outcome = Guard().run(available_gb=10, kernel=V1, pods=pods, kubepods=kubepods(62))

    assert order_of(outcome) == (["b", "later", "a"], 0)
    # It is to leave three fifths of the reserve, and the service may still take 2G.
    assert (outcome.kill_order.threshold_bytes, outcome.kill_order.requested_bytes) == (68_400_000_000, 42 * G)
    assert [(each.killed, each.only_mark) for each in outcome.kill_order.victims.values()][1:] == [
        (True, False),
        (True, True),
    ]


def test_a_pod_that_the_tick_kills_heads_the_order():
    assert order_of(Guard().run(available_gb=3, kernel=V1, pods=[LATER, A], kubepods=kubepods(52))) == (
        ["a", "later"],
        1,
    )


@pytest.mark.parametrize(
    "fields",
    [
        pytest.param({"available_gb": 13}, id="far from the reserve"),
        pytest.param({"available_gb": 10, "pods": [job("a", 0.1), WEB]}, id="no victim is worth it"),
        pytest.param(
            {"available_gb": 10, "pods": [job("a", 10, tmpfs_gb=10), WEB], "kernel": V1}, id="a kill frees no tmpfs"
        ),
    ],
)
def test_no_killer_process_is_needed(fields):
    assert Guard().run(kubepods=kubepods(52), **fields).kill_order is None


@pytest.mark.parametrize("pod", [job("a", 10, tmpfs_gb=10), job("a", 0.01, cache_gb=2, dirty_gb=2)])
def test_the_limit_on_kubepods_never_stands_without_the_killer_process(pod):
    outcome = Guard().run(available_gb=10, pods=[pod, WEB], kubepods=kubepods(52))

    assert ("kubepods" in highs(outcome), order_of(outcome)) == (True, (["a"], 0))


def test_the_eviction_of_the_killer_process_victim_is_retried():
    guard = Guard()
    [eviction] = guard.run(available_gb=10, pods=[A], kubepods=kubepods(52)).kill_order.victims.values()
    failed = {eviction.pod: Attempt(eviction, Verdict.FAILED, NOW_S, "no answer")}

    assert guard.run(30, available_gb=20, pods=[job("a")], attempts=failed).evictions == (eviction,)


def test_the_killer_process_victim_is_not_doomed_once_it_has_restarted():
    guard, fields = Guard(), {"available_gb": 10, "kernel": V1, "pods": [A], "kubepods": kubepods(52)}
    [eviction] = guard.run(**fields).kill_order.victims.values()
    failed = {eviction.pod: Attempt(eviction, Verdict.FAILED, NOW_S, "no answer")}

    assert order_of(guard.run(attempts=failed, **fields)) == (["a"], 0)


@pytest.mark.parametrize("paused", [False, True])
def test_without_a_sample_the_order_stands_until_the_node_is_paused(paused):
    first = Guard().run(available_gb=10, kubepods=kubepods(52))
    now = loaded_node([A, B, WEB], ["PressureGuard"], Guard().spec, used_gb=110)
    now.usage.node_memory = None

    outcome = decide(replace(now, settings=replace(now.settings, paused=paused)), first.state)

    assert outcome.kill_order == (None if paused else first.kill_order)


def test_stalls_with_memory_to_spare_do_not_stop_a_pods_growth():
    guard = Guard()

    found = [guard.squeezed(stall=1, pods=[job("a", gb)])["a"] for gb in (1, 1.2, 1.4)]

    assert found == [size + 256 * MI for size in (G, 1_200_000_000, 1_400_000_000)]


def test_separate_short_samples_evict_nobody():
    guard = Guard()

    assert [victims(guard.run(seconds, available_gb=gb)) for seconds, gb in ((1, 5), (4, 7), (1, 5))] == [[]] * 3


def test_a_limit_that_was_never_written_throttles_nobody():
    assert victims(Guard().run(10, available_gb=10, kubepods=kubepods(52, charged_gb=60))) == []


def test_on_v1_a_dead_agents_limit_is_not_taken_for_the_kubelets():
    left = KubepodsMemory(52 * G, 52 * G, 55_300_000_000)  # half the reserve below what is available

    assert victims(Guard().run(available_gb=6.3, kernel=V1, kubepods=left)) == []


def test_on_v1_the_limit_has_room_for_the_kernels_own_memory():
    outcome = Guard().run(available_gb=10, kernel=V1, kubepods=kubepods(52, unsure_bytes=2 * G))

    assert targeted(outcome, MEMORY_MAX) == {"@kubepods": 61 * G}


def test_it_outlasts_the_figures_of_a_node_that_has_stopped_lending():
    last = job("last", 10, asks={"batch_memory": "10G"}, metadata=terminating(since_s=1, grace_s=600))

    assert targeted(Guard(None).run(available_gb=3, pods=[last]), MEMORY_MAX) == {"last": KILLED}


@pytest.mark.parametrize("pod", [A, job("a", 10, asks={"batch_cpu": "1000"})])
def test_a_pod_that_asks_for_no_memory_goes_before_one_that_was_lent_it(pod):
    admitted = job("admitted", 10, asks={"batch_memory": "10G"}, priority=-100)

    assert victims(Guard().run(4, available_gb=5, pods=[admitted, pod])) == ["a"]


@pytest.mark.parametrize(
    ("pod", "fields", "grace_s"),
    [
        pytest.param(A, {"kubepods": kubepods(52)}, 30, id="the killer process can kill it"),
        pytest.param(A, {}, 10, id="kubepods cannot be read"),
        pytest.param(job("a", 20, tmpfs_gb=11), {"kubepods": kubepods(52)}, 10, id="a kill would free little"),
    ],
)
def test_on_v1_a_grace_period_that_nothing_could_end_is_short(pod, fields, grace_s):
    assert graces(Guard().run(4, available_gb=5, pods=[pod], kernel=V1, **fields)) == {"a": grace_s}
