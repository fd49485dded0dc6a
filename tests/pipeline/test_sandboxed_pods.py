"""Pods under gVisor and Kata, whose containers the host cannot see, through the whole pipeline."""

import pytest

from tests.conformance.node import put
from tests.conformance.objects import id_of
from tests.conformance.play import overlay
from tests.support import fake_resctrl
from tests.support.evicting import answering, set_available, thresholds
from tests.support.fake_disks import FakeDisks
from tests.support.guarding import OUTSIDE, PROXY, Guarded
from tests.support.rig import AUTO, GIB, HOT, JOB, WEB
from tests.support.runtimes import DISK_LIMIT, PID, SANDBOXES, WRITES, add, pinned, remove, run, sandbox

CLASS = {"runtimeClassName": "sandbox"}
EVERY_KIND = pytest.mark.parametrize("kind", SANDBOXES)
GUARANTEED = {"containers": {"app": {"limits": {"cpu": 2, "memory": "1Gi"}}}}
SUPPRESS = {"resourceUsedThresholdWithBE": {"enable": True, "cpuSuppressPolicy": "cfsQuota"}}


def batch(milli, limit, **uses):
    return {"qos": "BE", "containers": {"main": {"limits": {"batch-cpu": milli, "batch-memory": limit}, "uses": uses}}}


@pytest.fixture
def boxed(make_rig):
    """Gives a node whose pod `boxed` is in a sandbox, and the target that holds its processes."""

    def make(kind, pod, others=None, **options):
        rig = make_rig({"boxed": CLASS | pod, **(others or {})}, layout=SANDBOXES[kind][0], **options)
        return rig, sandbox(rig, "boxed", kind)

    return make


def busy_node(make_rig, layout, fields):
    """20 CPUs and 32Gi, of which the system uses 1 and 1Gi."""
    pods = {
        "web": {"qos": "LS", "containers": {"app": {"requests": {"cpu": 4}, "uses": {"cpu": 2, "memory": "4Gi"}}}},
        "boxed": batch(9000, "20Gi", cpu=8, memory="18Gi") | fields,
        "small": batch(1000, "2Gi", memory="1Gi"),
    }
    host, config = {"cpus": 20, "system": {"cpu": 1, "memory": "1Gi"}}, {"colocation-config": {"enable": True}}
    gates = ("BatchCapacity", "BECPUSuppress", "BEMemoryEvict")
    return make_rig(pods, layout=layout, host=host, gates=gates, config=config, nodeslo=SUPPRESS)


@EVERY_KIND
@pytest.mark.parametrize("fields", [CLASS, {}], ids=["by its class", "as the node's default"])
def test_its_use_is_its_own_and_not_the_systems(make_rig, kind, fields):
    rig = busy_node(make_rig, SANDBOXES[kind][0], fields)
    sandbox(rig, "boxed", kind)
    asked = answering(rig)

    rig.tick(3)

    assert (asked, rig.warnings) == (["boxed"], "")  # 24Gi is 75%, so 2.24Gi must go
    assert rig["@besteffort", "quota"] == pytest.approx((13 - 2 - 1) * 100_000, abs=2000)
    assert rig.status.snapshot.usage.system.memory_bytes.last(0) == GIB


def test_a_runtime_class_does_not_hide_a_pod_that_runs_outside_its_cgroup(make_rig):
    rig = make_rig({"boxed": JOB | CLASS})
    for target in ("boxed/main", "boxed/@sandbox"):
        remove(rig, target)

    rig.tick()

    assert [notice.reason for notice in rig.status.notices] == ["ContainersNotFound"]


def test_a_runtime_class_with_a_cgroup_for_each_container_is_ordinary(make_rig):
    rig = make_rig({"job": JOB | CLASS}, host={"crun": True})
    put(rig.node.file("job/@sandbox", None, "cgroup.procs"), 10)
    put(rig.node.file("job/main/container", None, "cgroup.procs"), 11)

    rig.tick()

    assert [rig[target, "quota"] for target in ("job/main/container", "job/@sandbox")] == [50_000, "max"]


@pytest.mark.parametrize("fields", [CLASS, {}], ids=["with a class", "without"])
def test_a_restarted_container_that_the_status_is_yet_to_name_is_no_sandbox_but_is_sampled(make_rig, fields):
    rig = busy_node(make_rig, "v2-systemd", fields)
    remove(rig, "boxed/main")
    add(rig, "boxed/new", f"{rig.node.dirs['boxed']}/cri-containerd-new.scope")
    run(rig, "boxed/@sandbox", 10)
    run(rig, "boxed/new", 11)
    asked = answering(rig)

    rig.tick(3)

    assert (asked, [pod.guest for pod in rig.status.snapshot.pods], rig.warnings) == (["boxed"], [None] * 3, "")


def test_the_guard_can_kill_it_although_all_its_memory_is_shared(boxed):
    pod, config = batch(1000, "20Gi", memory="10Gi"), {"colocation-config": {"enable": True}}
    rig, _ = boxed("gvisor-v1-cgroupfs", pod, gates=["PressureGuard", "BatchCapacity"], config=config)
    stat = rig.node.file("boxed", "memory/memory.stat", None)
    put(stat, f"{stat.read_text()}total_shmem {10 * GIB}")
    set_available(rig, 4)

    rig.tick(5)

    # The limit on kubepods is set only where a kill could make room under it. The reserve is 0.8Gi.
    assert rig["@root", "memory.max"] == pytest.approx((10 + 4 - 0.8) * GIB, abs=4096)


def test_the_memory_in_katas_overhead_cgroup_is_the_pods(make_rig):
    pods = {"boxed": batch(1000, "20Gi") | CLASS, "small": batch(1000, "4Gi", memory="3Gi")}
    host = {"system": {"memory": "21Gi"}}  # 20Gi of it are the virtual machine's
    rig = make_rig(pods, layout="v1-cgroupfs", host=host, gates=["BEMemoryEvict"], nodeslo=thresholds())
    sandbox(rig, "boxed", "kata-v1-cgroupfs")
    add(rig, "overhead", f"kata_overhead/{id_of('boxed')}", memory=20 * GIB)
    asked = answering(rig)

    rig.tick(2)

    assert (asked, rig.status.snapshot.usage.system.memory_bytes.last(0)) == (["boxed"], GIB)


@EVERY_KIND
def test_it_is_limited_as_a_whole_and_costs_no_search(boxed, kind):
    rig, _ = boxed(kind, JOB)

    rig.tick()

    limits = {("boxed", "quota"): "50000", ("boxed", "memory.max"): str(2 * GIB)}
    assert {key: value for key, value in rig.changed().items() if key[1] != "shares"} == limits
    assert (rig.tick(12), rig.warnings, rig.pipeline._observer._pods.searching) == ([], "", False)
    assert (rig.restore()[1], rig.changed()) == (True, {})


def test_an_unlimited_init_container_that_has_ended_does_not_set_it_free(boxed):
    rig, _ = boxed("gvisor-v2-systemd", overlay(JOB, {"containers": {"setup": {"kind": "init"}}}))

    rig.tick()

    assert (rig["boxed", "quota"], rig["boxed", "memory.max"]) == (50_000, 2 * GIB)


def test_on_a_real_kernel_the_quota_that_kata_gave_its_sandbox_makes_way(make_rig):
    rig = make_rig({"boxed": JOB | CLASS}, layout="v1-real")
    remove(rig, "boxed/main")
    rig["boxed/@sandbox", "quota"] = 200_000

    rig.tick()

    assert (rig["boxed", "quota"], rig["boxed/@sandbox", "quota"], rig.warnings) == (50_000, 50_000, "")
    assert (rig.restore()[1], rig["boxed", "quota"], rig["boxed/@sandbox", "quota"]) == (True, "max", 200_000)


@EVERY_KIND
def test_it_is_held_to_its_cpus_and_set_free(boxed, kind):
    rig, holder = boxed(kind, GUARANTEED | pinned("2-3"), gates=["CPUSetAllocator"])

    rig.tick()
    assert rig[holder, "cpuset"] == "2-3"
    rig.edit(pods={"boxed": pinned("4-5")}).tick()
    assert rig[holder, "cpuset"] == "4-5"
    assert (rig.restore()[1], rig.changed()) == (True, {})


@EVERY_KIND
def test_suppression_reaches_it_under_a_static_cpu_manager(boxed, kind):
    web = {"containers": {"app": {"requests": {"cpu": 4}, "uses": {"cpu": 4}}}}
    nodeslo = {"resourceUsedThresholdWithBE": {"enable": True, "cpuSuppressThresholdPercent": 75}}
    host = {"cpus": 8, "cpu_manager": "static"}
    rig, holder = boxed(kind, JOB, {"web": web}, gates=["BECPUSuppress"], nodeslo=nodeslo, host=host)

    rig.tick(3)

    first, last = map(int, rig[holder, "cpuset"].split("-"))
    assert last - first + 1 == 6 - 4
    rig.edit(nodeslo=None).tick()
    assert rig.changed() == {}


def guarded(make_rig, pods):
    def make(every_pod, **options):
        sandbox(rig := make_rig(every_pod, **options), "boxed", "gvisor-v2-systemd")
        return rig

    return Guarded(make, pods)


def test_the_guard_cuts_it_among_the_services(make_rig):
    node = guarded(make_rig, {"boxed": OUTSIDE | CLASS})

    node.until_a_trial()

    assert node.rig["boxed/@sandbox", "quota"] == 80_000  # the guard's floor


def test_the_guard_cuts_it_in_the_besteffort_tier(make_rig):
    job = {"qos": "BE", "containers": {"main": {"requests": {"batch-cpu": 2000}, "uses": {"cpu": 8}}}}
    node = guarded(make_rig, {"boxed": job | CLASS, "proxy": PROXY})

    node.until_a_trial()

    assert node.rig["boxed/@sandbox", "quota"] == pytest.approx(80_000, abs=200)  # the guard's floor


@EVERY_KIND
def test_a_service_bursts_at_its_pods_quota(boxed, kind):
    rig, _ = boxed(kind, HOT, nodeslo=AUTO)

    rig.tick(2)

    assert (rig["boxed", "burst"], rig["boxed", "quota"]) == (200_000, 240_000)
    rig.edit(nodeslo=None).tick()
    assert rig.changed() == {}


@pytest.mark.parametrize("kind", ["gvisor-v2-systemd", "gvisor-v1-cgroupfs"])
def test_a_services_limit_is_normalized(boxed, kind):
    node = {"annotations": {"node.koordinator.sh/cpu-normalization-ratio": "2.00"}}
    rig, _ = boxed(kind, WEB, gates=["CPUNormalization"], node=node)

    rig.tick()

    assert rig.changed() == {("boxed", "quota"): "100000"}


@pytest.mark.parametrize("kind", ["gvisor-v2-systemd", "gvisor-v2-cgroupfs"])
def test_its_memory_is_protected_and_throttled(boxed, kind):
    asked = {"enable": True, "minLimitPercent": 50, "throttlingPercent": 50}
    rig, holder = boxed(kind, WEB, nodeslo={"resourceQOSStrategy": {"lsClass": {"memoryQOS": asked}}})

    rig.tick()

    assert [rig[target, "memory.min"] for target in ("boxed", holder)] == [GIB // 2] * 2
    assert rig[holder, "memory.high"] == 3 * GIB // 2
    rig.edit(nodeslo=None).tick()
    assert rig.changed() == {}


@EVERY_KIND
def test_its_threads_join_their_resctrl_group(boxed, kind, monkeypatch):
    rig, _ = boxed(kind, JOB, gates=["RdtResctrl"], nodeslo=fake_resctrl.classes(be={}))
    fake = fake_resctrl.FakeResctrl(rig.roots.sys_fs / "resctrl", monkeypatch)
    fake.threads[PID] = ""

    rig.tick()

    assert fake.threads == {PID: "BE"}
    assert (rig.restore()[1], fake.threads) == (True, {PID: ""})


@EVERY_KIND
def test_it_has_one_oom_score(boxed, kind):
    scores = {"koordinator.sh/oom-score-adj": "700", "koordinator.sh/oom-score-adj-spec": {"app": 100}}
    rig, _ = boxed(kind, WEB | {"annotations": scores}, gates=["OOMScoreAdj"])
    put(score := rig.roots.proc / f"{PID}/oom_score_adj", 998)

    rig.tick()

    assert int(score.read_text()) == 700
    assert "oom-score-adj-spec is ignored" in rig.warnings
    assert (rig.restore()[1], int(score.read_text())) == (True, 998)


@pytest.mark.parametrize("kind", ["gvisor-v1-cgroupfs", "kata-v1-cgroupfs"])
def test_on_v1_a_limit_on_a_disk_is_set_where_its_processes_are(boxed, kind, monkeypatch):
    rig, holder = boxed(kind, JOB, gates=["BlkIOReconcile"], nodeslo=DISK_LIMIT)
    disks = FakeDisks(rig, monkeypatch)

    rig.tick()
    assert disks[holder, WRITES] == "8:0 100"
    rig.edit(nodeslo=None).tick()
    assert disks[holder, WRITES] == ""
