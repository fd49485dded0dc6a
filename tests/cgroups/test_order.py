import contextlib
import copy
import os
import uuid
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cgroups.errors import RefusedError
from cgroups.files import write_file
from cgroups.hierarchy import Hierarchy
from cgroups.knobs import KNOBS
from cgroups.order import Move, safe_order
from tests.cgroups import kernel_model as model
from tests.support.needs import need_cgroup_v1


def moves_between(start, target):
    return [
        Move(cgroup, KNOBS[knob], start[cgroup][knob], value)
        for cgroup, knobs in target.items()
        for knob, value in knobs.items()
        # Idle cancels a weight, so the merge never asks for both.
        if value != start[cgroup][knob] and not (knob == "cpu.weight" and knobs["cpu.idle"])
    ]


@pytest.mark.parametrize("v2", [False, True], ids=["v1", "v2"])
@settings(max_examples=150)
@given(data=st.data())
def test_every_write_is_accepted_from_any_legal_start_to_any_legal_target(v2, data):
    state, target = data.draw(model.legal_states(v2=v2)), data.draw(model.legal_states(v2=v2))
    moves = data.draw(st.permutations(moves_between(state, target)))

    for move in safe_order(moves):
        assert model.write(state, move.cgroup, move.knob.name, move.new, v2=v2), move

    assert state == target


@given(*[st.lists(st.integers(1, 4) | st.just(model.NO_QUOTA), min_size=2, max_size=2).map(sorted)] * 2, st.booleans())
def test_on_v1_a_memory_limit_never_exceeds_that_of_memory_and_swap(start, target, backwards):
    names = "memory.max", "memory.swap.max"
    state = dict(zip(names, start, strict=True))
    moves = [
        Move("t", KNOBS[name], old, new) for name, old, new in zip(names, start, target, strict=True) if old != new
    ]

    for move in safe_order(reversed(moves) if backwards else moves):
        state[move.knob.name] = move.new
        assert state["memory.max"] <= state["memory.swap.max"]

    assert list(state.values()) == target


@contextlib.contextmanager
def scratch_tree(folder):
    """The model's tree in the running kernel's cpu and cpuset hierarchies, with every knob at its default."""
    name = f"koordlet-test-{uuid.uuid4().hex}"
    root = folder / name
    root.mkdir()
    made = []
    try:
        for controller in ("cpu", "cpuset"):
            for cgroup in ("", *model.TREE):
                path = Path("/sys/fs/cgroup", controller, name, cgroup)
                path.mkdir()
                made.append(path)
                if controller == "cpuset":
                    (path / "cpuset.mems").write_text("0")
                    (path / "cpuset.cpus").write_text("0-1")
            (root / controller).symlink_to(f"/sys/fs/cgroup/{controller}/{name}")
        fresh = {"cpu.max": model.NO_QUOTA, "cpu.max.burst": 0, "cpuset.cpus": 0b11, "cpu.idle": 0, "cpu.weight": 1024}
        yield Hierarchy(root, 0), {cgroup: dict(fresh) for cgroup in model.TREE}
    finally:
        for path in reversed(made):
            os.rmdir(path)


def accepted(tree, move):
    try:
        write_file(tree.file(move.cgroup, move.knob), tree.spell(move.cgroup, move.knob, move.new))
    except RefusedError:
        return False
    return True


def test_the_running_kernel_accepts_the_order(tmp_path):
    need_cgroup_v1()

    @settings(max_examples=40)
    @given(st.lists(model.legal_states(v2=False, cpus=2), min_size=2, max_size=3))
    def check(targets):
        with scratch_tree(tmp_path) as (tree, state):
            for target in targets:
                for move in safe_order(moves_between(state, target)):
                    assert accepted(tree, move), move
                state = target
                for cgroup, knobs in target.items():
                    for name in knobs.keys() - ({"cpu.weight"} if knobs["cpu.idle"] else set()):
                        knob = KNOBS[name]
                        assert knob.parse(Path(tree.file(cgroup, knob)).read_text().strip()) == knobs[name]

    check()


def test_the_model_refuses_just_what_the_running_kernel_refuses(tmp_path):
    need_cgroup_v1()
    refused = set()

    @settings(max_examples=40)
    @given(model.legal_states(v2=False, cpus=2), model.legal_states(v2=False, cpus=2), st.randoms())
    def check(start, target, random):
        with scratch_tree(tmp_path) as (tree, fresh):
            for move in safe_order(moves_between(fresh, start)):
                assert accepted(tree, move)
            state, moves = copy.deepcopy(start), moves_between(start, target)
            random.shuffle(moves)
            for move in moves:
                expected = model.write(state, move.cgroup, move.knob.name, move.new, v2=False)
                assert accepted(tree, move) == expected, move
                refused.update([] if expected else [move.knob.name])

    check()

    assert refused == {"cpu.max", "cpu.max.burst", "cpuset.cpus", "cpu.weight"}
