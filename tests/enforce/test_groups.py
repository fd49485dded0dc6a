import os

import pytest

from cgroups.files import write_file
from tests.conformance.node import put
from tests.support.fake_resctrl import FakeResctrl, classes, run_in
from tests.support.rig import JOB, PAUSED, WEB


@pytest.fixture
def make_node(make_rig, monkeypatch):
    def make(nodeslo, layout="v2-systemd", **hardware):
        rig = make_rig({"job": JOB, "web": WEB}, layout=layout, gates=["RdtResctrl"], nodeslo=nodeslo)
        fake = FakeResctrl(rig.roots.sys_fs / "resctrl", monkeypatch, **hardware)
        for target, threads in {"job/@sandbox": [10], "job/main": [11, 12], "web/app": [21]}.items():
            run_in(rig, target, threads)
            fake.threads |= dict.fromkeys(threads, "")
        return rig, fake

    return make


@pytest.mark.parametrize("layout", ["v2-systemd", "v1-cgroupfs"])
def test_an_enabled_class_gets_a_group_its_masks_and_its_threads(make_node, layout):
    rig, fake = make_node(classes(be={"mbaPercent": 45}), layout)

    rig.tick()

    assert fake.groups.keys() == {"", "BE"}
    assert fake.groups["BE"] == {"L3": {0: 0b111, 2: 0b111}, "MB": {0: 50, 2: 50}}
    assert fake.threads == {10: "BE", 11: "BE", 12: "BE", 21: ""}
    assert (rig.tick(10), rig.warnings) == ([], "")


@pytest.mark.parametrize(
    ("block", "hardware", "expected"),
    [
        pytest.param(
            {"catRangeStartPercent": 95, "catRangeEndPercent": 100},
            {"min_bits": 2, "bandwidth": False},
            {"L3": {0: 0x300, 2: 0x300}},
            id="an empty mask at the top widens downward",
        ),
        pytest.param(
            {"mbaPercent": 1},
            {"caches": ("L3CODE", "L3DATA"), "domains": (1,)},
            {"L3CODE": {1: 7}, "L3DATA": {1: 7}, "MB": {1: 20}},
            id="CDP, and the least bandwidth",
        ),
    ],
)
def test_the_hardware_accepts_what_is_written(make_node, block, hardware, expected):
    rig, fake = make_node(classes(be=block), **hardware)
    rig.tick()

    assert (fake.groups["BE"], rig.tick(5), rig.warnings) == (expected, [], "")


@pytest.mark.parametrize("undo", [lambda rig: rig.restore(), lambda rig: rig.edit(nodeslo=None).start().tick()])
def test_only_the_groups_that_we_made_are_removed(make_node, undo):
    rig, fake = make_node(classes(be={}, ls={"catRangeStartPercent": 50}))
    for group in ("LS", "theirs"):
        os.mkdir(fake.root / group)
    write_file(str(fake.root / "LS/schemata"), "L3:0=f")
    write_file(str(fake.root / "theirs/tasks"), "11")
    write_file(str(fake.root / "theirs/tasks"), "12")
    rig.tick()
    assert (fake.groups["LS"]["L3"], fake.threads[11], fake.threads[21]) == ({0: 0x3E0, 2: 0x3E0}, "BE", "LS")

    undo(rig)

    assert fake.groups.keys() == {"", "LS", "theirs"}
    assert fake.groups["LS"]["L3"] == {0: 0xF, 2: 0x3FF}
    assert fake.threads == {10: "", 11: "theirs", 12: "theirs", 21: ""}
    assert (rig.state_dir / "journal.jsonl").exists()
    assert rig.restore()[0].writes == ()


def test_with_no_group_to_be_had_the_kernels_words_are_reported(make_node):
    rig, fake = make_node(classes(ls={}, be={}), closids=2)

    rig.tick()

    assert [("Out of CLOSIDs" in n.text, n.features) for n in rig.status.notices] == [(True, ("RdtResctrl",))]
    assert (fake.groups.keys(), fake.threads[21]) == ({"", "LS"}, "LS")
    rig.edit(nodeslo=classes(be={})).tick()
    assert (fake.groups.keys(), rig.warnings) == ({"", "BE"}, "")


def test_new_threads_join_and_dead_or_hidden_ones_are_passed_over(make_node):
    rig, fake = make_node(classes(be={}))
    rig.tick()
    fake.threads[14] = ""
    run_in(rig, "job/main", [0, 11, 12, 13, 14])

    rig.tick(4)

    assert (fake.threads[14], rig.warnings) == ("BE", "")


def test_a_deleted_pod_that_still_runs_does_not_keep_a_class_that_is_turned_off(make_node):
    rig, fake = make_node(classes(be={}))
    put(rig.node.file("job/main", None, "cgroup.procs"), 11)
    rig.tick()
    assert (rig.edit(pods={"job": None}).tick(5), fake.threads[11]) == ([], "BE")

    rig.edit(nodeslo=None).tick()

    assert (fake.groups.keys(), fake.threads[11], rig.restore()[0].writes) == ({""}, "", ())


def test_threads_follow_their_pods_class_unless_it_is_paused(make_node):
    rig, fake = make_node(classes(be={}, ls={}))
    rig.tick()

    rig.edit(pods={"web": {"qos": "BE"} | PAUSED}).tick()
    assert fake.threads[21] == "LS"
    rig.edit(pods={"web": {"annotations": {"koordlet.koordinator.sh/pause": "false"}}}).tick()
    assert fake.threads[21] == "BE"
    rig.edit(pods={"web": {"qos": "SYSTEM"}}).tick()
    assert fake.threads[21] == ""


def test_a_dry_run_makes_no_group(make_node):
    rig, fake = make_node(classes(be={}))

    planned = rig.start(dry_run=True).tick(10)

    assert [write.file for write in planned] == ["BE", "schemata", "tasks", "tasks"]
    assert (fake.groups.keys(), set(fake.threads.values())) == ({""}, {""})


def test_a_plan_has_no_schemata_for_a_new_group_that_is_to_have_everything(make_node):
    rig, _ = make_node(classes(ls={}))

    planned, made = rig.start(dry_run=True).tick(), rig.start().tick()

    assert [write.file for write in planned] == [write.file for write in made] == ["LS", "tasks"]


def test_a_mount_whose_name_is_not_utf8_does_not_hide_resctrl(make_node):
    rig, fake = make_node(classes(be={"mbaPercent": 45}))
    (rig.roots.proc / "mounts").write_bytes(b"/dev/sdb /mnt/donn\xe9es ext4 rw 0 0\n")

    rig.tick()

    assert (fake.groups.keys(), rig.warnings) == ({"", "BE"}, "")
