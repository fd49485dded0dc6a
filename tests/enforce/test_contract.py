"""What every backend promises. To add a backend, give it a row in CASES."""

import copy
import errno
import os
import re
from typing import NamedTuple

import pytest
from msgspec.structs import replace

from cgroups.errors import RefusedError
from cgroups.files import write_file
from koordlet.features import FEATURES
from koordlet.model.outcome import DesiredState
from koordlet.model.writes import Result
from tests.conformance.node import put
from tests.conformance.objects import uid_of
from tests.support.fake_disks import FakeDisks
from tests.support.fake_resctrl import FakeResctrl, classes, run_in
from tests.support.rig import JOB, PAUSED, Crash, intercept_writes

V1, V2 = "v1-cgroupfs", "v2-systemd"
PID, OWN_GROUP = 11, f"koordlet-{uid_of('job')}"


class Case(NamedTuple):
    policy: str
    ask: dict  # the edit that turns it on
    file: str | tuple[str, str]  # below the node's folder, or a target and the name of its file
    held: str  # what the file then reads
    foreign: str  # what somebody else writes
    layout: str = V2


def nodeslo(**spec):
    return {"nodeslo": spec}


def annotated(key, value):
    return {"pods": {"job": {"annotations": {key: value}}}}


def sda(**config):
    return [{"type": "device", "name": "/dev/sda", "ioCfg": config}]


def blkio(name, **config):
    return nodeslo(resourceQOSStrategy={name: {"blkioQOS": {"enable": True, "blocks": sda(**config)}}})


def throttle(key, name):
    file = "job/main", f"blkio.throttle.{name}_device"
    return Case("BlkIOReconcile", blkio("beClass", **{key: 4242}), file, "8:0 4242", "8:0 77", V1)


IO_MAX = "8:0 rbps=max wbps=4242 riops=max wiops=max"
CASES = {
    "cgroup file": Case(
        "CgroupReconcile",
        nodeslo(resourceQOSStrategy={"beClass": {"memoryQOS": {"enable": True, "minLimitPercent": 50}}}),
        ("job/main", "memory.min"),
        str(2**30),
        "8192",
    ),
    "batch limit": Case("BatchResource", {}, ("job/main", "cpu.max"), "50000 100000", "77000 100000"),
    "sysctl": Case(
        "SystemConfig",
        nodeslo(systemStrategy={"schedIdleSaverWmark": 4242}),
        "proc/sys/kernel/sched_idle_saver_wmark",
        "4242",
        "77",
    ),
    "sysfs": Case(
        "SystemConfig",
        nodeslo(systemStrategy={"memcgReapBackGround": 1}),
        "sys/kernel/mm/memcg_reaper/reap_background",
        "1",
        "77",
    ),
    "OOM score": Case(
        "OOMScoreAdj", annotated("koordinator.sh/oom-score-adj", "424"), f"proc/{PID}/oom_score_adj", "424", "77"
    ),
    "tier's io.max": Case(
        "BlkIOReconcile", blkio("beClass", writeBPS=4242), ("@besteffort", "io.max"), IO_MAX, "8:0 wbps=77"
    ),
    "pod's io.max": Case(
        "BlkIOReconcile",
        annotated("koordinator.sh/blkioQOS", {"blocks": sda(writeBPS=4242)}),
        ("job", "io.max"),
        IO_MAX,
        "8:0 wbps=77",
    ),
    "io.weight": Case(
        "BlkIOReconcile",
        blkio("beClass", ioWeightPercent=42),
        ("@besteffort", "io.weight"),
        "default 100\n8:0 42",
        "8:0 77",
    ),
    "io.cost.qos": Case(
        "BlkIOReconcile",
        blkio("cgroupRoot", readLatency=4242),
        ("", "io.cost.qos"),
        "8:0 enable=1 ctrl=user rpct=95.00 rlat=4242 wpct=95.00 wlat=3000 min=1.00 max=10000.00",
        "8:0 enable=0 ctrl=auto",
    ),
    "io.cost.model": Case(
        "BlkIOReconcile",
        blkio("cgroupRoot", enableUserModel=True, modelReadBPS=500),
        ("", "io.cost.model"),
        "8:0 ctrl=user model=linear rbps=500 rseqiops=7 rrandiops=7 wbps=7 wseqiops=7 wrandiops=7",
        "8:0 ctrl=auto",
    ),
    "v1 read bytes": throttle("readBPS", "read_bps"),
    "v1 write bytes": throttle("writeBPS", "write_bps"),
    "v1 reads": throttle("readIOPS", "read_iops"),
    "v1 writes": throttle("writeIOPS", "write_iops"),
    "schemata": Case(
        "RdtResctrl",
        {"nodeslo": classes(be={})},
        "sys/fs/resctrl/BE/schemata",
        "L3:0=0007;2=0007\n     MB:0= 100;2= 100",
        "L3:2=ff",
    ),
    "class's threads": Case("RdtResctrl", {"nodeslo": classes(be={})}, "sys/fs/resctrl/BE/tasks", str(PID), ""),
    "pod's group": Case(
        "Resctrl",
        annotated("node.koordinator.sh/resctrl", {"mb": {"schemata": {"percent": 50}}}),
        f"sys/fs/resctrl/{OWN_GROUP}/tasks",
        str(PID),
        "",
    ),
}
OF_A_POD = ["cgroup file", "batch limit", "OOM score", "pod's io.max", "v1 reads", "class's threads", "pod's group"]
BY_SETTINGS = [name for name, case in CASES.items() if case.ask]  # a batch limit needs only its gate
WITH_A_VALUE = [name for name, case in CASES.items() if case.foreign]  # a thread is moved, and not written over
TUNABLES = [name for name, case in CASES.items() if case.policy in ("SystemConfig", "OOMScoreAdj", "BlkIOReconcile")]


class Bench:
    """A node with one batch pod, whose container has one process, and the file that a case is about."""

    def __init__(self, make_rig, monkeypatch, case):
        self.case, self.held = case, case.held
        self.rig = rig = make_rig({"job": JOB}, layout=case.layout, gates=[case.policy])
        disks, self.resctrl = FakeDisks(rig, monkeypatch), FakeResctrl(rig.roots.sys_fs / "resctrl", monkeypatch)
        self.path = rig.node.root / case.file if isinstance(case.file, str) else disks.path(*case.file)
        self.processes = rig.node.file("job/main", "cpu/cgroup.procs", "cgroup.procs")
        put(self.processes, PID)
        run_in(rig, "job/main", [PID])
        self.resctrl.threads[PID] = ""
        if case.policy == "RdtResctrl":  # somebody else's group outlives an undo
            os.mkdir(self.resctrl.root / "BE")
        elif case.policy in ("SystemConfig", "OOMScoreAdj"):
            put(self.path, 0)
        for cost in ("io.cost.qos", "io.cost.model") if rig.node.v2 else ():  # a disk's line never goes again
            write_file(str(disks.path("", cost)), "8:0 ctrl=auto")
        self.original = self.text

    @property
    def text(self):
        return self.path.read_text().strip() if self.path.exists() else ""

    @property
    def undone(self):
        return self.text == self.original and OWN_GROUP not in self.resctrl.groups

    def on(self):
        return self.rig.edit(**copy.deepcopy(self.case.ask))

    def off(self):
        for key in self.case.ask.get("pods", {}).get("job", {}).get("annotations", ()):
            del self.rig.case["pods"]["job"]["annotations"][key]
        return self.rig.edit(nodeslo=None)

    def close_gate(self):
        self.rig.gates = ()
        return self.rig.start()

    def overwrite(self):
        write_file(str(self.path), self.case.foreign)
        return self.text

    def writes(self, seconds):
        return [write for write in self.rig.tick(seconds) if write.path == str(self.path)]

    def rewrite_manifest(self, pattern, replacement):
        manifest = self.rig.node.root / "manifests/node.yaml"
        manifest.write_text(re.sub(pattern, replacement, manifest.read_text()))
        self.rig.load(manifest.parent)

    def delete_pod(self):
        self.rig.edit(pods={"job": None})

    def break_pod(self):
        self.rewrite_manifest("batch-cpu: '500'", "batch-cpu: many")

    def unname_container(self):
        self.rewrite_manifest(r"containerID: \S+", "containerID: ''")

    def restored(self):
        return self.rig.restore()[1] and self.undone


@pytest.fixture(params=CASES)
def bench(request, make_rig, monkeypatch):
    return Bench(make_rig, monkeypatch, CASES[request.param])


def only(names):
    return pytest.mark.parametrize("bench", names, indirect=True)


def refuse(write, _proceed=None):
    raise RefusedError(write.path, write.new, errno.EINVAL, "Invalid argument")


def test_a_target_is_applied_once_and_undone_when_its_gate_closes(bench):
    bench.on()
    [write] = bench.writes(2)
    journal = (bench.rig.state_dir / "journal.jsonl").read_bytes()

    assert (bench.text, write.result, write.repair, write.policy) == (bench.held, Result.DONE, False, bench.case.policy)
    assert (bench.rig.tick(5) + bench.rig.start().tick(), bench.rig.warnings) == ([], "")
    assert (bench.rig.state_dir / "journal.jsonl").read_bytes() == journal
    bench.close_gate().tick()
    assert (bench.undone, bench.rig.restore()[0].writes) == (True, ())


@only(BY_SETTINGS)
def test_nothing_is_written_unasked_and_a_target_that_goes_is_undone_at_once(bench):
    assert bench.rig.tick() == []
    bench.on().tick()
    assert bench.text == bench.held

    bench.off().tick()

    assert (bench.undone, list(bench.rig.pipeline._journal)) == (True, [])


def test_a_value_outlives_sigterm_and_is_restored(bench):
    bench.on().tick()

    assert (bench.rig.pipeline.withdraw(), bench.text) == ([], bench.held)
    assert bench.restored()


@pytest.mark.parametrize("written", [False, True], ids=["before the write", "after the write"])
def test_a_crash_round_the_write_can_be_undone(bench, monkeypatch, written):
    def fatal(write, proceed):
        if written or write.path != str(bench.path):
            proceed()
        if write.path == str(bench.path):
            raise Crash

    with monkeypatch.context() as patch:
        intercept_writes(patch, fatal)
        with pytest.raises(Crash):
            bench.on().tick()
    assert bench.text == (bench.held if written else bench.original)
    if written:
        bench.rig.start().tick()

    assert bench.restored()


@only(WITH_A_VALUE)
def test_drift_is_repaired_and_becomes_the_original(bench):
    bench.on().tick()
    theirs = bench.overwrite()

    [write] = bench.writes(4)

    assert (write.repair, bench.text) == (True, bench.held)
    assert (bench.rig.restore()[1], bench.text) == (True, theirs)


@only(["class's threads", "pod's group"])
def test_a_thread_that_drifts_out_of_its_group_is_moved_back(bench):
    bench.on().tick()
    write_file(str(bench.resctrl.root / "tasks"), str(PID))

    assert (len(bench.writes(4)), bench.text) == (1, bench.held)


@only(WITH_A_VALUE)
def test_an_undo_leaves_what_is_no_longer_ours(bench):
    bench.on().tick()
    theirs = bench.overwrite()

    assert (bench.rig.restore()[1], bench.text) == (True, theirs)


def test_a_dry_run_reports_once_and_writes_nothing(bench):
    bench.on().start(dry_run=True)

    assert [write.result for write in bench.writes(9)] == [Result.PLANNED]
    assert (bench.undone, list(bench.rig.state_dir.iterdir())) == (True, [])
    assert bench.rig.status.planned_writes == len(bench.rig.start().tick())


@only(BY_SETTINGS)
def test_a_paused_node_is_neither_written_nor_undone(bench):
    assert bench.on().edit(node=PAUSED).tick(5) == []
    bench.rig.case["node"] = {}
    bench.rig.edit().tick()

    assert (bench.off().edit(node=PAUSED).tick(5), bench.text) == ([], bench.held)
    assert bench.restored()


@only([name for name in OF_A_POD if name != "pod's group"])  # a pause holds threads, and not their group
def test_a_paused_pod_keeps_its_values(bench):
    bench.on().tick()
    bench.rig.edit(pods={"job": PAUSED})

    bench.close_gate().tick(5)

    assert bench.text == bench.held
    assert bench.restored()


def test_a_refusal_names_its_feature_and_is_retried(bench, monkeypatch):
    with monkeypatch.context() as patch:
        intercept_writes(patch, lambda write, proceed: refuse(write) if write.path == str(bench.path) else proceed())
        bench.on()
        assert [write.result for write in bench.writes(5)] == [Result.REFUSED] * 2
    [notice] = bench.rig.status.notices
    assert (notice.reason, notice.features) == ("WriteRefused", (bench.case.policy,))
    assert bench.path.name in notice.message
    bench.rig.tick(4)
    assert (bench.text, bench.rig.warnings) == (bench.held, "")

    with monkeypatch.context() as patch:
        intercept_writes(patch, refuse)
        assert not bench.rig.restore()[1]
    assert bench.restored()


@only(["batch limit", "sysctl", "OOM score", "tier's io.max"])
def test_the_retry_of_a_refused_write_is_no_repair(bench, monkeypatch):
    with monkeypatch.context() as patch:
        intercept_writes(patch, refuse)
        bench.on().tick()

    assert [write.repair for write in bench.writes(4)] == [False]


def test_no_record_no_write(bench):
    (bench.rig.state_dir / "journal.tmp").mkdir()

    assert (bench.on().tick(), bench.undone) == ([], True)
    assert [notice.reason for notice in bench.rig.status.notices] == ["JournalUnwritable"]


def test_a_failed_policy_keeps_its_values(bench):
    bench.on().tick()
    bench.rig.features = [replace(feature, decide=lambda *_: 1 / 0) for feature in FEATURES]

    assert (bench.rig.start().tick(5), bench.text) == ([], bench.held)
    assert bench.case.policy in bench.rig.status.failed_features
    assert bench.restored()


@only(OF_A_POD)
@pytest.mark.parametrize("lose", [Bench.delete_pod, Bench.break_pod, Bench.unname_container], ids=lambda f: f.__name__)
def test_a_pod_that_is_partly_known_keeps_its_values_until_the_feature_is_off(bench, lose):
    bench.on().tick()

    lose(bench)

    assert (bench.writes(5), bench.text) == ([], bench.held)
    bench.rig.start()
    assert (bench.writes(1), bench.text) == ([], bench.held)
    bench.close_gate().tick()
    # A pod can ask for memory protection with no gate open, so only `restore` shows that it is not wanted.
    assert bench.undone == (bench.case.policy != "CgroupReconcile")
    assert bench.restored()


@only(OF_A_POD)
def test_a_deleted_pod_loses_its_values_when_its_processes_end(bench):
    bench.on().tick()
    bench.delete_pod()
    bench.rig.tick()

    put(bench.processes, "")
    bench.rig.tick(4)

    assert bench.undone or bench.case.policy == "OOMScoreAdj"  # a score goes with its process
    assert not [entry for entry in bench.rig.pipeline._journal if entry.place.startswith(bench.rig.node.dirs["job"])]


def test_a_target_that_changes_between_resyncs_is_written_at_once(bench):
    bench.on().tick()
    enforcer, wanted = bench.rig.pipeline._enforcer, bench.rig.pipeline.desired
    snapshot = bench.rig.status.snapshot  # neither the time nor the objects change

    for _ in range(2):
        enforcer.enforce(snapshot, DesiredState())
        assert bench.undone
        enforcer.enforce(snapshot, wanted)
        assert bench.text == bench.held


@only(TUNABLES)
def test_a_review_shows_a_tunable_under_its_cgroup(bench):
    bench.on().tick()
    [pod], file = bench.rig.status.snapshot.pods, bench.case.file
    target = "job/main" if bench.case.policy == "OOMScoreAdj" else "" if isinstance(file, str) else file[0]
    # A sysctl has no cgroup, and shows its path there.
    cgroup = file.partition("sys/")[2] if isinstance(file, str) and not target else bench.rig.node.dirs.get(target, "")

    reviews = bench.rig.pipeline.review(pod if target.startswith("job") else None)

    assert {(each.cgroup, each.policies) for each in reviews if each.wanted} == {(cgroup, (bench.case.policy,))}


@only(TUNABLES)
def test_a_tunable_that_the_kernel_lacks_is_named_and_not_made(bench):
    bench.path.unlink()
    put(bench.processes, 0)  # as v2 shows a hidden process

    bench.on().tick()

    [notice] = bench.rig.status.notices
    assert (notice.reason, notice.features, bench.path.exists()) == ("UnsupportedSetting", (bench.case.policy,), False)
    assert str(bench.path) in notice.message or "hostPID" in notice.message


@only(["sysctl", "sysfs", "OOM score"])
def test_a_restore_that_cannot_see_the_file_fails_and_keeps_the_original(bench):
    bench.on().tick()
    hidden = bench.path.rename(bench.path.with_name("hidden"))

    status, complete = bench.rig.restore()

    assert (complete, ["cannot be undone" in notice.message for notice in status.notices]) == (False, [True])
    hidden.rename(bench.path)
    assert bench.restored()
