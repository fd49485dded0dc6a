"""The promises, for every kind of dial."""

import copy
import errno
from typing import NamedTuple

import pytest

from cgroups.errors import RefusedError
from cgroups.files import write_file
from koordlet.enforce.backends import tunables
from koordlet.model.writes import Result
from tests.conformance.node import put
from tests.support.fake_disks import FakeDisks
from tests.support.rig import JOB, PAUSED

GATES = ("SystemConfig", "BlkIOReconcile", "OOMScoreAdj")
MODEL = {"enableUserModel": True, "modelReadBPS": 500}


class Crash(BaseException):
    pass


class Case(NamedTuple):
    ask: dict
    file: str | tuple[str, str]  # below the node's folder, or a target and a per-disk file
    foreign: str  # what somebody else writes
    layout: str = "v2-systemd"


def system(**settings):
    return {"nodeslo": {"systemStrategy": settings}}


def blkio(**configs):
    blocks = {name: [{"type": "device", "name": "/dev/sda", "ioCfg": config}] for name, config in configs.items()}
    classes = {name: {"blkioQOS": {"enable": True, "blocks": each}} for name, each in blocks.items()}
    return {"nodeslo": {"resourceQOSStrategy": classes}}


def throttle(key, name):
    return Case(blkio(beClass={key: 4242}), ("job/main", f"blkio.throttle.{name}_device"), "8:0 77", "v1-cgroupfs")


SCORE = {"pods": {"job": {"annotations": {"koordinator.sh/oom-score-adj": "424"}}}}
CASES = {
    "sysctl": Case(system(schedIdleSaverWmark=4242), "proc/sys/kernel/sched_idle_saver_wmark", "77"),
    "sysfs": Case(system(memcgReapBackGround=1), "sys/kernel/mm/memcg_reaper/reap_background", "77"),
    "OOM score": Case(SCORE, "proc/11/oom_score_adj", "77"),
    "io.max": Case(blkio(beClass={"writeBPS": 4242}), ("@besteffort", "io.max"), "8:0 wbps=77"),
    "io.weight": Case(blkio(beClass={"ioWeightPercent": 42}), ("@besteffort", "io.weight"), "8:0 77"),
    "io.cost.qos": Case(blkio(cgroupRoot={"readLatency": 4242}), ("", "io.cost.qos"), "8:0 enable=0 ctrl=auto"),
    "io.cost.model": Case(blkio(cgroupRoot=MODEL), ("", "io.cost.model"), "8:0 ctrl=auto"),
    "v1 read bytes": throttle("readBPS", "read_bps"),
    "v1 write bytes": throttle("writeBPS", "write_bps"),
    "v1 reads": throttle("readIOPS", "read_iops"),
    "v1 writes": throttle("writeIOPS", "write_iops"),
}
HELD = {
    "sysctl": "4242",
    "sysfs": "1",
    "OOM score": "424",
    "io.max": "8:0 rbps=max wbps=4242 riops=max wiops=max",
    "io.weight": "default 100\n8:0 42",
    "io.cost.qos": "8:0 enable=1 ctrl=user rpct=95.00 rlat=4242 wpct=95.00 wlat=3000 min=1.00 max=10000.00",
    "io.cost.model": "8:0 ctrl=user model=linear rbps=500 rseqiops=7 rrandiops=7 wbps=7 wseqiops=7 wrandiops=7",
}


class Bench:
    def __init__(self, make_rig, monkeypatch, name):
        self.case, self.held = CASES[name], HELD.get(name, "8:0 4242")
        self.rig = rig = make_rig({"job": JOB}, layout=self.case.layout, gates=GATES)
        disks, file = FakeDisks(rig, monkeypatch), self.case.file
        put(rig.node.file("job/main", "cpu/cgroup.procs", "cgroup.procs"), 11)
        if isinstance(file, str):
            put(rig.node.root / file, 0)
        for cost in ("io.cost.qos", "io.cost.model") if rig.node.v2 else ():  # a disk's line never goes again
            write_file(str(disks.path("", cost)), "8:0 ctrl=auto")
        self.path = rig.node.root / file if isinstance(file, str) else disks.path(*file)
        self.original = self.text

    @property
    def text(self):
        return self.path.read_text().strip()

    def on(self):
        return self.rig.edit(**copy.deepcopy(self.case.ask))

    def off(self):
        self.rig.case["pods"]["job"].get("annotations", {}).pop("koordinator.sh/oom-score-adj", None)
        return self.rig.edit(nodeslo=None)

    def overwrite(self):
        write_file(str(self.path), self.case.foreign)
        return self.text

    def writes(self, seconds):
        return [write for write in self.rig.tick(seconds) if write.path == str(self.path)]


@pytest.fixture(params=CASES)
def bench(request, make_rig, monkeypatch):
    return Bench(make_rig, monkeypatch, request.param)


def test_it_is_set_once_and_undone_when_no_longer_asked_for(bench):
    assert bench.rig.tick() == []
    bench.on()
    [write] = bench.writes(1)
    journal = (bench.rig.state_dir / "journal.jsonl").read_bytes()

    assert (bench.text, write.result, write.repair, bench.rig.warnings) == (bench.held, Result.DONE, False, "")
    assert bench.rig.tick(5) + bench.rig.start().tick() == []
    assert (bench.rig.state_dir / "journal.jsonl").read_bytes() == journal
    bench.off().tick()
    assert (bench.text, list(bench.rig.pipeline._journal)) == (bench.original, [])


def test_it_outlives_sigterm_and_is_restored(bench):
    bench.on().tick()

    assert (bench.rig.pipeline.withdraw(), bench.text) == ([], bench.held)
    assert (bench.rig.restore()[1], bench.text) == (True, bench.original)


@pytest.mark.parametrize("written", [False, True], ids=["before the write", "after the write"])
def test_a_crash_round_the_write_can_be_undone(bench, monkeypatch, written):
    def fatal(path, text):
        if written or path != str(bench.path):
            write_file(path, text)
        if path == str(bench.path):
            raise Crash

    with monkeypatch.context() as patch:
        patch.setattr(tunables, "write_file", fatal)
        with pytest.raises(Crash):
            bench.on().tick()
    assert bench.text == (bench.held if written else bench.original)
    if written:
        bench.rig.start().tick()

    assert (bench.rig.restore()[1], bench.text) == (True, bench.original)


def test_a_foreign_write_is_repaired_and_becomes_the_original(bench):
    bench.on().tick()
    theirs = bench.overwrite()

    [write] = bench.writes(4)

    assert (write.repair, bench.text) == (True, bench.held)
    assert (bench.rig.restore()[1], bench.text) == (True, theirs)


def test_an_undo_leaves_what_is_no_longer_ours(bench):
    bench.on().tick()
    theirs = bench.overwrite()

    assert (bench.rig.restore()[1], bench.text) == (True, theirs)


def test_a_dry_run_tells_once_and_writes_nothing(bench):
    bench.on().start(dry_run=True)

    assert [write.result for write in bench.writes(9)] == [Result.PLANNED]
    assert (bench.text, list(bench.rig.state_dir.iterdir())) == (bench.original, [])


def test_a_paused_node_is_neither_written_nor_undone(bench):
    assert bench.on().edit(node=PAUSED).tick(5) == []
    bench.rig.case["node"] = {}
    bench.rig.edit().tick()

    assert (bench.off().edit(node=PAUSED).tick(5), bench.text) == ([], bench.held)


def test_a_refusal_is_named_and_retried_and_is_no_repair(bench, monkeypatch):
    def refuse(path, text):
        raise RefusedError(path, text, errno.EINVAL, "Invalid argument")

    with monkeypatch.context() as patch:
        patch.setattr(tunables, "write_file", refuse)
        bench.on()
        assert [write.result for write in bench.writes(5)] == [Result.REFUSED] * 2
        assert f"the kernel refuses {bench.path.name} of " in bench.rig.warnings
    [write] = bench.writes(4)
    assert (write.repair, bench.text, bench.rig.warnings) == (False, bench.held, "")

    with monkeypatch.context() as patch:
        patch.setattr(tunables, "write_file", refuse)
        assert not bench.rig.restore()[1]
    assert (bench.rig.restore()[1], bench.text) == (True, bench.original)


def test_no_record_no_write(bench):
    (bench.rig.state_dir / "journal.tmp").mkdir()

    assert (bench.on().tick(), bench.text) == ([], bench.original)
    assert "the journal cannot be" in bench.rig.warnings


def test_a_file_that_the_kernel_lacks_is_named_and_not_made(bench):
    bench.path.unlink()
    put(bench.rig.node.file("job/main", "cpu/cgroup.procs", "cgroup.procs"), 0)  # as v2 shows a hidden process

    bench.on().tick()

    [notice] = bench.rig.status.notices
    assert (notice.reason, bench.path.exists()) == ("UnsupportedSetting", False)
    assert str(bench.path) in notice.message or "hostPID" in notice.message


@pytest.mark.parametrize("name", ["sysctl", "sysfs", "OOM score"])
def test_a_restore_that_cannot_see_the_file_fails_and_keeps_the_original(make_rig, monkeypatch, name):
    bench = Bench(make_rig, monkeypatch, name)
    bench.on().tick()
    hidden = bench.path.rename(bench.path.with_name("hidden"))

    status, complete = bench.rig.restore()

    assert (complete, ["cannot be undone" in notice.message for notice in status.notices]) == (False, [True])
    hidden.rename(bench.path)
    assert (bench.rig.restore()[1], bench.text) == (True, bench.original)
