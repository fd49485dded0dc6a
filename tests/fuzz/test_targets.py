"""A short, seeded run of every target. `python -m tests.fuzz` is the long, coverage-guided one."""

import itertools
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.fuzz.busy_node import PODS
from tests.fuzz.mutation import ODD_WORDS, mutate
from tests.fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_odd_input_gets_a_sound_result_or_the_declared_error(name, tmp_path):
    target = TARGETS[name]
    with target.prepare(tmp_path) as (check, seeds):
        for place, seed in list(seeds.items())[:3]:
            check(place, seed)  # or the variants would only ever be refused

        def variant(number):
            rng = random.Random(number)
            place = rng.choice(list(seeds))
            return place, mutate(seeds[place], rng)

        @settings(max_examples=target.examples)
        @given(st.integers(0, 2**32).map(variant))
        def holds(case):
            target.run(check, *case)

        holds()


@pytest.mark.parametrize("name", ["quantity", "duration", "cpu-list", "knob", "go-flag", "pod-metadata"])
def test_every_odd_word_alone_and_at_either_end_of_a_value(name, tmp_path):
    target = TARGETS[name]
    with target.prepare(tmp_path) as (check, seeds):
        for (place, seed), word in itertools.product(seeds.items(), ODD_WORDS):
            for data in (word, word + seed, seed + word):
                target.run(check, place, data)


def test_a_cache_whose_least_mask_is_wider_than_itself_fails_no_policy(make_node):
    rig = make_node(PODS)
    (rig.roots.sys_fs / "resctrl/info/L3/min_cbm_bits").write_text("8192")

    assert not rig.step().failed_features
