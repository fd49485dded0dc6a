"""The guard's controller, against a model node of 8 CPUs whose service fares worse the more batch work uses."""

import random
from statistics import mean

import pytest

from koordlet.features.pressure_guard.cpu_controller import Bounds, CpuController, Signal, adjust

CAPACITY, FLOOR, IDLE = 8000, 400, 6000
BOUNDS = Bounds(FLOOR, CAPACITY)
WEB = ("web", "latency")


class Node:
    """A level of 1 is the service's target."""

    def __init__(self, seed=1, goal=0.9):
        self.controller, self.now_s, self.random, self.goal = CpuController(), 0, random.Random(seed), goal
        self.levels = []

    @property
    def batch_milli(self):
        return min(self.controller.allowed_milli(BOUNDS) or IDLE, IDLE)

    def step(self, signals):
        self.now_s += 1
        self.controller = adjust(self.controller, signals, self.batch_milli, BOUNDS, self.now_s)
        return self.batch_milli

    def run(self, seconds, *, own=0.5, harm=0.0, noise=0.0):
        """`harm` is what uncut batch work adds to the level. Returns its use in each second."""
        used, self.levels = [], []
        for _ in range(seconds):
            level = (own + harm * self.batch_milli / IDLE) * self.random.lognormvariate(0, noise)
            self.levels.append(level)
            used.append(self.step({WEB: Signal(level, 1, 0.1, self.goal)}))
        return used


def test_a_service_within_its_limit_cuts_nothing():
    assert set(Node().run(600, harm=0.3, noise=0.1)) == {IDLE}


def test_a_spell_of_two_seconds_cuts_nothing():
    node = Node()

    assert set(node.run(10) + node.run(2, own=50) + node.run(10)) == {IDLE}


def test_a_cut_stays_only_after_it_has_helped_twice_and_its_lifting_has_hurt():
    used = Node().run(10, harm=1.2)

    # The goal of 0.9 lies 2/7 of the way from 0.58, beside the floor, to 1.7.
    assert used == [IDLE] * 5 + [FLOOR, IDLE, IDLE, FLOOR, pytest.approx(2000)]


@pytest.mark.parametrize(("harm", "bearable_milli"), [(0.7, 4286), (1, 3000), (2, 1500), (4, 750)])
def test_batch_work_gets_what_the_target_allows(harm, bearable_milli):
    node = Node()
    node.run(120, harm=harm, noise=0.05)

    used = node.run(1200, harm=harm, noise=0.05)

    assert 0.6 * bearable_milli < mean(used) < bearable_milli
    assert sum(level > 1 for level in node.levels) < 0.12 * 1200


def test_without_a_goal_only_what_batch_work_adds_counts():
    node = Node(goal=None)
    node.run(60, own=2, harm=1)

    # Beside the floor the level is 2.07, so 2.27 is borne, which is reached at 1640m.
    assert 1200 < mean(node.run(300, own=2, harm=1)) < 1800


def test_a_target_out_of_reach_leaves_batch_work_its_floor_while_that_helps():
    node = Node()
    node.run(20, own=2, harm=2)
    used = node.run(300, own=2, harm=2)
    assert min(used) == FLOOR
    assert used.count(FLOOR) > 280

    assert set(node.run(300, own=2)[35:55]) == {IDLE}


def test_a_cut_is_given_up_when_the_service_gets_slow_for_its_own_reasons():
    node = Node()
    node.run(900, harm=1)

    assert mean(node.run(120, own=3)[45:]) > 0.95 * IDLE


def test_the_cut_is_lifted_soon_after_the_harm_ends():
    node = Node()
    node.run(900, harm=4)

    assert node.run(20)[-1] == IDLE
    assert node.controller.allowed_milli(BOUNDS) is None


@pytest.mark.parametrize("noise", [0, 0.1, 0.3, 1])
@pytest.mark.parametrize("seed", range(3))
def test_cuts_that_do_not_help_cost_batch_work_little(seed, noise):
    assert mean(Node(seed).run(7200, own=2, noise=noise)) > 0.97 * IDLE


@pytest.mark.parametrize("busy_s", [1, 2, 3, 5, 10])
@pytest.mark.parametrize("calm_s", [1, 2, 3, 5])
def test_a_cycle_of_load_does_not_pass_for_the_effect_of_a_cut(busy_s, calm_s):
    node, used = Node(), []
    while len(used) < 1800:
        used += node.run(busy_s, own=4) + node.run(calm_s)
        assert node.controller.held_milli is None

    assert mean(used) > 0.98 * IDLE


def test_a_cut_that_makes_it_worse_lasts_one_step():
    assert Node().run(200, own=4, harm=-2).count(FLOOR) == 1


def test_harm_that_comes_after_a_useless_trial_is_answered_after_the_rest():
    node = Node()
    node.run(10, own=1.2)

    used = node.run(120, own=1.2, harm=2)

    assert used.index(FLOOR) == 46  # the rest of 50 s began 3 s before


def test_the_long_useless_trial_of_one_service_does_not_keep_another_waiting():
    node = Node()

    def step(harm):
        slow = Signal(None if node.now_s % 10 else 3, 1, 0.1, 0.9)  # it has a reading every 10 s
        return node.step({("slow", ""): slow, WEB: Signal(0.5 + harm * node.batch_milli / IDLE, 1, 0.1, 0.9)})

    assert [step(0) for _ in range(70)].count(FLOOR) == 10
    assert max([step(2) for _ in range(115)][-5:]) < 2000


def test_the_service_that_needs_the_deeper_cut_rules():
    node = Node()

    def step():
        harms = {"a": 1, "b": 2, "slow anyway": 0}
        levels = {name: (0.5 if harm else 3) + harm * node.batch_milli / IDLE for name, harm in harms.items()}
        return node.step({(name, ""): Signal(level, 1, 0.1, 0.9) for name, level in levels.items()})

    used = [step() for _ in range(280)]

    assert 900 < mean(used[60:]) < 1500


def test_a_trial_waits_for_a_slow_measure_but_not_for_a_service_that_has_gone():
    node = Node()
    assert node.run(6, harm=2)[-1] == FLOOR

    assert [node.step({WEB: Signal(None, 1, 0.1)}) for _ in range(3)] == [FLOOR] * 3
    assert node.step({}) == IDLE


@pytest.mark.parametrize("seconds", range(1, 40))
def test_no_cut_outlasts_its_service(seconds):
    node = Node()
    node.run(seconds, harm=2)

    assert node.step({}) == IDLE
