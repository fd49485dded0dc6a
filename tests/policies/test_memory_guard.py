"""The guard's stages, second by second. The node has 120G, so the reserve is 6G."""

import pytest

from cgroups.knobs import MEMORY_HIGH, MEMORY_MAX, MEMORY_SOFT_LIMIT
from koordlet.model.evictions import Verdict
from koordlet.policies.memory_guard import decide
from tests.support.builders import MI, NOW_S, V1, G, wished
from tests.support.evicting import amounts_needed, job, loaded_node, tried, victims

A, B, WEB = job("a", 10), job("b", 2, priority=1), job("web", 40, qos="LS")
SQUEEZED = {"a": 10 * G, "b": 2 * G}


class Guard:
    def __init__(self, enable=True):
        self.spec = {"extensions": {"koordlet": {"pressureGuard": {"enable": enable}}}}
        self.now_s, self.state = NOW_S - 1, None

    def run(self, seconds=1, *, available_gb=60, stall=0, pods=(A, B, WEB), **fields):
        """The last second's outcome."""
        for _ in range(seconds):
            self.now_s += 1
            used_gb = 120 - available_gb
            snapshot = loaded_node(pods, ["PressureGuard"], self.spec, used_gb=used_gb, now_s=self.now_s, **fields)
            snapshot.usage.memory_stalls = {"web": stall}
            outcome = decide(snapshot, self.state)
            self.state = outcome.state
        return outcome

    def squeezed(self, *args, **fields):
        return wished(self.run(*args, **fields), MEMORY_HIGH)


@pytest.mark.parametrize(
    ("available_gb", "stall", "squeezed"), [(6, 0.049, {}), (5.9, 0, SQUEEZED), (60, 0.05, SQUEEZED)]
)
def test_the_first_stage_only_squeezes(available_gb, stall, squeezed):
    outcome = Guard().run(available_gb=available_gb, stall=stall)

    assert (wished(outcome, MEMORY_HIGH), victims(outcome)) == (squeezed, [])


def test_off():
    outcome = Guard(enable=False).run(5, available_gb=1, stall=1)

    assert (outcome.wishes, outcome.evictions) == ((), ())


def test_each_round_takes_half_of_the_page_cache_and_never_follows_growth():
    guard = Guard()

    found = [guard.squeezed(stall=1, pods=[job("a", 1, cache_gb=cache_gb)])["a"] for cache_gb in (8, 4, 6)]

    assert found == [5 * G + 8 * MI, 3 * G + 8 * MI, 3 * G + 8 * MI]  # the last 16Mi is spared


def test_a_new_pod_keeps_room_to_start():
    assert Guard().squeezed(stall=1, pods=[job("a", 0.001)]) == {"a": 64 * MI}


def test_v1_has_the_soft_limit():
    assert wished(Guard().run(stall=1, kernel=V1), MEMORY_SOFT_LIMIT) == SQUEEZED


@pytest.mark.parametrize(
    ("seconds", "available_gb", "stall", "need", "expected"),
    [
        pytest.param(3, 5, 0, set(), [], id="squeezing has 3 s"),
        pytest.param(4, 5, 0, {7 * G}, ["a"], id="then up to twice the reserve is freed"),
        pytest.param(1, 1, 0, {11 * G}, ["a", "b"], id="at once under half the reserve"),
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

    assert (wished(outcome, MEMORY_HIGH), victims(outcome)) == (SQUEEZED, [])


def test_refused_pods_are_held_and_all_is_given_back_after_ten_calm_seconds():
    guard, attempts = Guard(), tried(A, Verdict.REFUSED, 0) | tried(B, Verdict.REFUSED, 0)

    assert wished(guard.run(4, available_gb=5, attempts=attempts), MEMORY_MAX) == {"a": 10_200_000_000}
    assert len(guard.run(9).wishes) == 3
    assert guard.run().wishes == ()


def test_it_gives_up_on_stalls_that_batch_pods_do_not_cause():
    guard = Guard()

    assert [guard.squeezed(seconds, stall=1) for seconds in (30, 1, 299, 1)] == [SQUEEZED, {}, {}, SQUEEZED]


def test_a_shortage_is_answered_even_after_giving_up():
    guard = Guard()
    guard.run(31, stall=1)

    assert guard.squeezed(available_gb=5, stall=1) == SQUEEZED
    assert [guard.squeezed(seconds, stall=1) for seconds in (9, 1)] == [SQUEEZED, {}]


def test_the_last_stall_of_a_long_shortage_is_no_cause_to_give_up():
    guard = Guard()
    guard.run(40, available_gb=5, stall=1)

    assert guard.squeezed(stall=1) == SQUEEZED
