"""What can happen between a plan and its writes: the node goes on, the state folder fills up, the agent dies."""

import errno
import os

import pytest

from cgroups.errors import RefusedError
from koordlet.enforce.journal import Journal
from tests.conformance.node import put
from tests.support.rig import BURST, JOB, PAUSED, WEB, Crash, intercept_writes, resized

BY_CPUS = {"resourceUsedThresholdWithBE": {"enable": True, "cpuSuppressThresholdPercent": 25}}


@pytest.fixture
def after_the_record(monkeypatch):
    """Has something happen once, when the next writes have been announced."""

    def arrange(happen):
        record = Journal.record

        def recording(journal, entries):
            monkeypatch.setattr(Journal, "record", record)
            record(journal, entries)
            happen()

        monkeypatch.setattr(Journal, "record", recording)

    return arrange


def fill_state_folder(patch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    patch.setattr(Journal, "_store", full)


@pytest.fixture
def narrowed(make_rig):
    rig = make_rig({"job": JOB}, layout="v1-cgroupfs", gates=["BECPUSuppress"], nodeslo=BY_CPUS)
    rig.tick(2)
    assert rig["job", "cpuset"] == "0-3"
    return rig


@pytest.mark.parametrize("undo", ["turned off", "restore"])
def test_a_pod_that_is_born_during_an_undo_gets_its_cpus_back(narrowed, after_the_record, undo):
    after_the_record(lambda: narrowed.node.start_pod("late", JOB))

    narrowed.restore() if undo == "restore" else narrowed.edit(nodeslo=None).tick(2)

    assert [narrowed[target, "cpuset"] for target in ("late", "late/main")] == ["0-15", "0-15"]


def test_a_newborns_own_cpus_are_not_taken_for_a_copy_of_ours(narrowed):
    narrowed.kill()
    narrowed.node.start_pod("late", JOB)
    narrowed["late/main", "cpuset"] = "1"

    narrowed.restore()

    assert [narrowed[target, "cpuset"] for target in ("late", "late/main")] == ["0-15", 1]


def test_a_value_that_is_written_after_the_plan_is_the_original(make_rig, after_the_record):
    rig = make_rig({"job": JOB})
    after_the_record(lambda: rig.node.write("job", "quota", 70_000))

    rig.tick(2)
    assert rig["job", "quota"] == 50_000

    rig.restore()
    assert rig.changed() == {("job", "quota"): "70000"}


def test_a_cgroup_that_is_born_again_after_the_plan_keeps_its_originals(make_rig, after_the_record):
    rig = make_rig({"job": JOB}, layout="v1-real")
    folder = rig.node.file("job/main", "cpu/x", None).parent
    after_the_record(lambda: (folder.rmdir(), folder.mkdir(), rig.node.write("job/main", "shares", 2)))

    rig.tick(2)
    rig.restore()

    assert rig.changed() == {}


def test_a_full_state_folder_keeps_no_burst_in_the_way_of_a_downsize(make_rig, monkeypatch):
    rig = make_rig({"web": WEB}, nodeslo=BURST)
    rig.tick()
    fill_state_folder(monkeypatch)

    rig.edit(pods=resized(1, actuated=2)).tick()

    assert (rig["web", "burst"], rig["web/app", "burst"]) == (0, 0)
    assert "No space left on device" in rig.warnings


def test_what_could_not_be_stored_is_stored_once_there_is_room(make_rig, monkeypatch):
    rig = make_rig({"web": WEB}, nodeslo=BURST)
    rig.tick()
    with monkeypatch.context() as patch:
        fill_state_folder(patch)
        rig.edit(nodeslo=None).tick()
    rig.tick()
    rig["web", "burst"] = 200_000  # somebody's own, and what ours was

    rig.restore()

    assert rig["web", "burst"] == 200_000


def test_a_crash_before_a_paused_pods_first_limits_does_not_spare_it(make_rig, after_the_record):
    def crash():
        raise Crash

    rig = make_rig({"job": JOB | PAUSED})
    after_the_record(crash)
    with pytest.raises(Crash):
        rig.tick()

    rig.start().tick()

    assert rig["job/main", "quota"] == 50_000


def test_somebodys_burst_that_does_not_fit_under_our_quota_is_not_forgotten(make_rig):
    ratio = {"annotations": {"node.koordinator.sh/cpu-normalization-ratio": "2"}}
    rig = make_rig({"web": WEB}, gates=["CPUBurst", "CPUNormalization"], nodeslo=BURST, node=ratio)
    rig["web/app", "burst"] = 150_000
    rig.tick()
    rig.edit(nodeslo=None).tick(2)
    assert rig["web/app", "burst"] == 100_000

    rig.restore()

    assert rig.changed() == {("web/app", "burst"): "150000"}


def test_a_takeover_after_an_undo_that_left_every_cpu_writes_nothing(make_rig, monkeypatch):
    def populated(write, proceed):
        if not write.new:
            raise RefusedError(write.path, write.new, errno.ENOSPC, os.strerror(errno.ENOSPC))
        proceed()

    intercept_writes(monkeypatch, populated)
    rig = make_rig({"job": JOB}, gates=["BECPUSuppress"], nodeslo=BY_CPUS)
    put(rig.roots.cgroup / "cpuset.cpus.effective", "0-15")
    rig.tick(2)
    rig.edit(nodeslo=None).tick(2)
    assert rig["job", "cpuset"] == "0-15"
    (rig.state_dir / "koordlet.sock").touch()

    assert (rig.start(dry_run=True).tick(), rig.start().tick()) == ([], [])


@pytest.mark.parametrize("ours_milli", [1000, 500], ids=["we hold its value", "we have lowered it since"])
def test_restore_gives_no_quota_back_that_a_resize_has_ruled_out(make_rig, ours_milli):
    mixed = {"containers": {"main": {"limits": {"cpu": 2, "batch-cpu": ours_milli}}}}
    rig = make_rig({"job": mixed}, layout="v1-real")
    rig.tick()
    rig.kill()
    rig["job", "quota"] = 100_000  # the kubelet's write to the container left no trace

    _, complete = rig.restore()

    assert (complete, rig["job/main", "quota"]) == (True, 100_000)


def test_on_v1_a_container_can_restart_at_its_old_size_while_a_downsize_waits(make_rig):
    main = {"limits": {"cpu": 2, "batch-cpu": 1000}}
    rig = make_rig({"job": {"containers": {"main": main}}}, layout="v1-cgroupfs")

    rig.edit(pods={"job": {"containers": {"main": {"limits": {"cpu": 1}, "enacted": main}}}}).tick()

    assert rig["job", "quota"] == 200_000
