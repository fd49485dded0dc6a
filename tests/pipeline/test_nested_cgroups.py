"""Pods that make cgroups of their own, as systemd and Docker do, through the whole pipeline."""

import os
import subprocess

import pytest

from tests.conformance.node import put
from tests.support import fake_resctrl
from tests.support.fake_disks import FakeDisks
from tests.support.needs import need_cpuset_v1
from tests.support.rig import GIB, JOB, PAUSED, PROTECT, WEB
from tests.support.runtimes import DISK_LIMIT, PID, WRITES, nest, pinned, run


def docker_in(rig, container, **values):
    return nest(rig, nest(rig, container, "docker"), "inner", **values)


def test_a_real_process_in_a_nested_cgroup_moves_with_its_container(make_rig):
    need_cpuset_v1()
    db = {"containers": {"app": {"limits": {"cpu": 1, "memory": "1Gi"}}}} | pinned("1")
    host = {"cpus": 2, "real_cpuset": True}
    real = make_rig({"db": db, "web": WEB}, layout="v1-real", host=host, gates=["CPUSetAllocator"])
    early = docker_in(real, "web/app")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        put(real.node.file(early, "cpuset/cgroup.procs", None), process.pid)

        real.tick()
        assert (os.sched_getaffinity(process.pid), real.warnings) == ({0}, "")
        late = nest(real, "web/app", "late")  # a copy of our set

        real.edit(pods={"db": None}).tick()
        assert (os.sched_getaffinity(process.pid), real[late, "cpuset"]) == ({0, 1}, "0-1")


def test_on_a_real_kernel_a_nested_quota_makes_way_only_if_it_is_too_large(make_rig):
    rig = make_rig({"job": JOB}, layout="v1-real")
    large, small = docker_in(rig, "job/main", quota=300_000), nest(rig, "job/main", "small", quota=10_000)

    rig.tick()

    targets = ("job", "job/main", "job/main/docker", large, small)
    assert [rig[target, "quota"] for target in targets] == [50_000, 50_000, "max", 50_000, 10_000]
    assert (rig.restore()[1], rig.changed()) == (True, {})


def test_a_protection_reaches_a_cgroup_that_is_made_later(make_rig):
    """Without memory_recursiveprot, a child that claims nothing gets nothing."""
    rig = make_rig({"web": WEB}, nodeslo=PROTECT)
    put(count := rig.node.file("web", None, "cgroup.stat"), "nr_descendants 2")
    rig.tick(15)
    inner = docker_in(rig, "web/app")
    put(count, "nr_descendants 4")

    rig.tick(4)

    assert [rig[target, "memory.min"] for target in ("web/app/docker", inner)] == [GIB // 2] * 2
    rig.edit(nodeslo=None).tick()
    assert rig.changed() == {}


@pytest.mark.parametrize("layout", ["v2-systemd", "v1-cgroupfs"])
def test_nested_threads_join_their_resctrl_group_and_leave_it(make_rig, monkeypatch, layout):
    rig = make_rig({"job": JOB}, layout=layout, gates=["RdtResctrl"], nodeslo=fake_resctrl.classes(be={}))
    fake = fake_resctrl.FakeResctrl(rig.roots.sys_fs / "resctrl", monkeypatch)
    run(rig, docker_in(rig, "job/main"))
    fake.threads[PID] = ""

    rig.tick()

    assert fake.threads == {PID: "BE"}
    assert (rig.restore()[1], fake.threads) == (True, {PID: ""})


def test_nested_processes_get_the_containers_oom_score(make_rig):
    rig = make_rig({"web": WEB | {"annotations": {"koordinator.sh/oom-score-adj": "700"}}}, gates=["OOMScoreAdj"])
    run(rig, nest(rig, "web/app", "init.scope"))
    put(score := rig.roots.proc / f"{PID}/oom_score_adj", 998)

    rig.tick()

    assert (int(score.read_text()), rig.warnings) == (700, "")
    assert (rig.restore()[1], int(score.read_text())) == (True, 998)


def test_on_v1_each_nested_cgroup_gets_the_limit_on_a_disk(make_rig, monkeypatch):
    rig = make_rig({"job": JOB}, layout="v1-cgroupfs", gates=["BlkIOReconcile"], nodeslo=DISK_LIMIT)
    inner = docker_in(rig, "job/main")
    disks = FakeDisks(rig, monkeypatch)

    rig.tick()
    assert disks[inner, WRITES] == "8:0 100"
    rig.edit(nodeslo=None, pods={"job": PAUSED}).tick()
    assert disks[inner, WRITES] == "8:0 100"
    rig.edit(pods={"job": {"annotations": dict.fromkeys(PAUSED["annotations"], "false")}}).tick(4)
    assert disks[inner, WRITES] == ""
