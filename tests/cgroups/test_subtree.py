"""What runs in a cgroup or below it, on scratch cgroups of the running kernel."""

import os
import subprocess
import uuid
from contextlib import ExitStack
from pathlib import Path

import pytest

from cgroups.hierarchy import Hierarchy
from tests.support.needs import need_cgroup_v1

ROOT = Path("/sys/fs/cgroup")


class Scratch:
    def __init__(self, mount, stack):
        self.top, self._mount, self._stack = f"koordlet-test-{uuid.uuid4().hex}", mount, stack
        self.make("")

    def make(self, path):
        (folder := self._mount / self.top / path).mkdir()
        self._stack.callback(folder.rmdir)
        return folder

    def start(self, path):
        process = self._stack.enter_context(subprocess.Popen(["sleep", "600"]))
        self._stack.callback(process.kill)
        (self._mount / self.top / path / "cgroup.procs").write_text(str(process.pid))
        return process


@pytest.fixture
def v1():
    need_cgroup_v1()
    with ExitStack() as stack:
        yield Scratch(ROOT / "cpu", stack)


def test_each_read_of_a_v1_list_is_fresh(v1):
    tree = Hierarchy(ROOT)

    def read():
        return tree.populated(v1.top), set(tree.threads(v1.top)), set(tree.processes(v1.top))

    assert read() == (False, set(), set())
    first = v1.start("")
    assert read() == (True, {first.pid}, {first.pid})
    second = v1.start("")
    assert read() == (True, {first.pid, second.pid}, {first.pid, second.pid})
    for process in (first, second):
        process.kill()
        process.wait()
    assert read() == (False, set(), set())


def test_what_runs_in_nested_cgroups_is_listed_and_keeps_no_descriptor(v1):
    for path in ("init.scope", "docker", "docker/a"):
        v1.make(path)
    started = {v1.start(path).pid for path in ("", "init.scope", "docker/a")}
    tree, descriptors = Hierarchy(ROOT), len(os.listdir("/proc/self/fd"))

    assert set(tree.threads(v1.top)) == set(tree.processes(v1.top)) == started
    assert len(os.listdir("/proc/self/fd")) <= descriptors


def test_a_threaded_cgroup_of_v2_is_listed_although_it_refuses_to_name_processes():
    """Kata and libvirt make those, for a virtual machine's CPUs."""
    if not os.access(ROOT / "unified/cgroup.procs", os.W_OK):
        pytest.skip("needs root, and a hybrid host")
    with ExitStack() as stack:
        scratch, tree = Scratch(ROOT / "unified", stack), Hierarchy(ROOT / "unified")
        threaded = scratch.make("vcpus")
        (threaded / "cgroup.type").write_text("threaded")
        pid = scratch.start("").pid
        (threaded / "cgroup.threads").write_text(str(pid))

        assert tree.processes(scratch.top) == tree.threads(scratch.top) == [pid]


def test_a_walk_is_bounded_and_takes_the_upper_levels_first(tmp_path):
    (tmp_path / "cgroup.controllers").touch()
    (tmp_path / "deep").joinpath(*"x" * 20).mkdir(parents=True)
    for number in range(1100):
        (tmp_path / f"wide/{number % 2}/{number}").mkdir(parents=True)
    tree = Hierarchy(tmp_path)

    wide = list(tree.subtree("wide"))

    assert (len(wide), set(wide[:3])) == (1000, {"wide", "wide/0", "wide/1"})
    assert len(list(tree.subtree("deep"))) == 17
