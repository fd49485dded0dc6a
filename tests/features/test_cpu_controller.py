"""The guard's controller, against a model node of 8 CPUs whose service waits in proportion to what batch work uses."""

import random
from itertools import pairwise

import pytest

from koordlet.features.pressure_guard.cpu_controller import Bounds, CpuPressureController, adjust_limit
from koordlet.model.usage import Wait

CAPACITY, FLOOR, IDLE = 8000, 400, 6000
BOUNDS = Bounds(tolerance=0.1, floor_milli=FLOOR, capacity_milli=CAPACITY)
FAST_POLLS_PER_S = 10


class Node:
    def __init__(self):
        self.controller, self.now_s, self.random = CpuPressureController(), 0.0, random.Random(1)

    @property
    def batch_milli(self):
        return min(self.controller.allowed_milli or IDLE, IDLE)

    def run(self, seconds, *, harm=0.0, own=0.0, ran_us=60_000, noise=0.0):
        """`harm` is the waiting, per time run, that uncut batch work causes. Returns its use at each fast poll."""
        used = []
        for _ in range(round(seconds * FAST_POLLS_PER_S)):
            self.now_s += 1 / FAST_POLLS_PER_S
            level = (own + harm * self.batch_milli / IDLE) * self.random.uniform(1 - noise, 1 + noise)
            self.controller = adjust_limit(
                self.controller, {"web": Wait(level * ran_us, ran_us)}, self.batch_milli, BOUNDS, self.now_s
            )
            used.append(self.batch_milli)
        return used


def mean(values):
    return sum(values) / len(values)


def cuts(used):
    return sum(after < before for before, after in pairwise(used))


def test_waiting_within_the_tolerance_cuts_nothing():
    assert set(Node().run(120, harm=0.06, noise=0.9)) == {IDLE}


def test_a_service_that_hardly_runs_cannot_hold_batch_work_down():
    assert set(Node().run(120, harm=8, ran_us=100)) == {IDLE}


def test_the_first_beat_of_heavy_waiting_brings_a_cut():
    node = Node()
    node.run(5)

    assert node.run(0.1, harm=0.5)[0] <= IDLE / 2


def test_batch_work_keeps_its_floor():
    assert min(Node().run(60, harm=50)) == FLOOR


@pytest.mark.parametrize("harm", [0.2, 0.4, 0.8])
def test_it_settles_where_waiting_is_bearable(harm):
    node = Node()
    node.run(120, harm=harm, noise=0.3)

    used = node.run(300, harm=harm, noise=0.3)

    assert 0.04 <= harm * mean(used) / IDLE <= 0.1
    assert cuts(used) <= 6  # it tries a step up about once a minute


def test_it_gives_back_in_steps_once_the_waiting_ends():
    node = Node()
    node.run(2, harm=1)

    used = node.run(15)

    assert used[0] < IDLE / 4
    assert all(before <= after <= before + max(before / 4, 200) for before, after in pairwise(used))
    assert node.controller.allowed_milli is None


@pytest.mark.parametrize("own", [0.15, 0.5, 2])
def test_a_cut_that_does_not_help_is_given_back_and_not_repeated(own):
    node = Node()
    first = node.run(20, own=own, noise=0.3)

    later = node.run(300, own=own, noise=0.3)

    assert min(first) == FLOOR
    assert set(later) == {IDLE}


def test_only_what_batch_work_adds_to_a_services_own_waiting_counts():
    node = Node()
    node.run(120, own=0.5, harm=0.6)

    assert FLOOR * 1.5 < mean(node.run(120, own=0.5, harm=0.6)) < IDLE / 2


def test_a_services_own_level_is_forgotten_when_it_falls():
    node = Node()
    node.run(20, own=1)
    node.run(120)

    assert min(node.run(1, harm=0.5)) < IDLE / 2


def test_bearable_waiting_of_its_own_does_not_make_a_cut_last_for_ever():
    node = Node()
    node.run(0.3, harm=1)
    assert node.batch_milli < IDLE / 2

    assert node.run(90, own=0.09)[-1] == IDLE


@pytest.mark.parametrize(("spell_s", "every_s"), [(0.1, 1), (0.1, 3), (0.3, 10)])
def test_a_service_that_waits_for_itself_in_spells_does_not_hold_batch_work_down(spell_s, every_s):
    node = Node()

    def cycles(seconds):
        return [
            used for _ in range(seconds // every_s) for used in node.run(spell_s, own=1.6) + node.run(every_s - spell_s)
        ]

    cycles(120)

    assert mean(cycles(600)) > IDLE * 0.8
    assert min(node.run(2, harm=1)) <= IDLE / 2
