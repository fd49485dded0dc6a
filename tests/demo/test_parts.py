"""The parts on which the demo's claims rest."""

from pathlib import Path

import pytest

from cgroups.knobs import MEMORY_MIN
from koordlet.demo.agent import parse_record, total
from koordlet.demo.errors import NoScratchError
from koordlet.demo.node import ROOT, Node
from koordlet.demo.objects import GIB, Size
from koordlet.demo.scratch import scratch_cgroups, v2_parent
from koordlet.demo.workloads import percentile


def v2_tree(root, enabled):
    """`enabled` has the subtree_control of the root, of `a` and of `a/b`."""
    inherited = "cpu memory"
    for cgroup, controllers in zip((".", "a", "a/b"), enabled, strict=True):
        (root / cgroup).mkdir(exist_ok=True)
        (root / cgroup / "cgroup.controllers").write_text(inherited)
        (root / cgroup / "cgroup.subtree_control").write_text(controllers)
        inherited = controllers
    return root


@pytest.mark.parametrize(
    ("enabled", "own", "parent"),
    [
        pytest.param(("cpu memory", "", ""), ".", ".", id="a process in the root"),
        pytest.param(("cpu memory", "cpu", ""), "a/b", "a", id="beside us, in the same memory cgroup"),
        pytest.param(("cpu", "", ""), "a/b", ".", id="no memory cgroups"),
    ],
)
def test_where_a_v2_scratch_cgroup_goes(tmp_path, enabled, own, parent):
    assert v2_parent(v2_tree(tmp_path, enabled), Path(own)) == tmp_path / parent


@pytest.mark.parametrize(
    "enabled",
    [
        pytest.param(("cpu memory", "cpu memory", ""), id="it would leave our memory cgroup"),
        pytest.param(("", "", ""), id="no cgroup enables cpu"),
    ],
)
def test_no_v2_scratch_cgroup_at_the_hosts_expense(tmp_path, enabled):
    with pytest.raises(NoScratchError, match="does not enable the cpu controller"):
        v2_parent(v2_tree(tmp_path, enabled), Path("a/b"))


@pytest.mark.parametrize(("user", "cause"), [(1000, "need root"), (0, "no cgroup can be made")])
def test_the_cause_of_a_fallback_is_named(tmp_path, monkeypatch, user, cause):
    monkeypatch.setattr("os.geteuid", lambda: user)

    with pytest.raises(NoScratchError, match=cause), scratch_cgroups(tmp_path):
        pass


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda node: Path(node.tree.file(ROOT, MEMORY_MIN)).write_text("1\n"), id="a value"),
        pytest.param(lambda node: (node.folder / "sys-fs/resctrl/LSR").mkdir(), id="a new group"),
        pytest.param(lambda node: (node.folder / "sys-fs/resctrl/BE/tasks").write_text("7\n"), id="a moved thread"),
    ],
)
def test_the_comparison_sees_what_is_left(tmp_path, change):
    node = Node(tmp_path, Size(1000, 4 * GIB), [], None)
    before = node.contents()

    change(node)

    assert node.contents() != before


def test_a_log_line_is_read_with_its_quoted_fields():
    line = r'time=now level=info msg=wrote from="" to="a=1\nb=2" reason="said \"x=y\""'

    assert parse_record(line) == {
        "time": "now",
        "level": "info",
        "msg": "wrote",
        "from": "",
        "to": "a=1\nb=2",
        "reason": 'said "x=y"',
    }


def test_a_metric_is_summed_over_its_own_series():
    assert total('# HELP a x\na{k="1"} 2.0\na{k="2"} 3.0\na_sum{k="1"} 9.0\n', "a") == 5


def test_percentiles_go_by_nearest_rank():
    assert [percentile(range(200, 0, -1), percent) for percent in (50, 99, 100)] == [100, 198, 200]
