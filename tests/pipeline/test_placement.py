"""CPU sets through the pipeline: on plain folders, and in scratch cgroups of the running kernel."""

import json
import os
import subprocess

import pytest

from koordlet.model.writes import Result
from tests.conformance.node import put
from tests.conformance.objects import uid_of
from tests.support.needs import need_cpuset_v1
from tests.support.rig import JOB, PAUSED, WEB

STATUS = "scheduling.koordinator.sh/resource-status"
GATES = ("CPUSetAllocator", "UnsetCPUQuota")
NGINX = "host-latency-sensitive/nginx"
SUPPRESS = {"resourceUsedThresholdWithBE": {"enable": True}}


def pinned(cpuset, cores=2, qos="LSR"):
    limits = {"cpu": cores, "memory": "1Gi"}
    return {"qos": qos, "annotations": {STATUS: {"cpuset": cpuset}}, "containers": {"app": {"limits": limits}}}


def applications(**path):
    return {"hostApplications": [{"name": "nginx", "qos": "LS"} | ({"cgroupPath": path} if path else {})]}


def tick(rig, seconds=1):
    writes = rig.tick(seconds)
    assert ([write for write in writes if write.result is Result.REFUSED], rig.warnings) == ([], "")
    return writes


@pytest.fixture
def make_node(make_rig):
    def make(pods=None, *, gates=GATES, host=None, **options):
        pods = {"db": pinned("2-3"), "web": WEB} | (pods or {})
        return make_rig(pods, gates=gates, host={"cpus": 8} | (host or {}), **options)

    return make


@pytest.mark.parametrize("layout", ["v2-systemd", "v2-crio", "v1-cgroupfs"])
def test_the_pool_follows_the_pinned_pod_and_changes_back(make_node, layout):
    rig = make_node({"job": JOB}, layout=layout, host={"crun": layout == "v2-crio"})
    tick(rig)
    held = {target: value for (target, knob), value in rig.changed().items() if knob == "cpuset"}
    inner = {"db/app/container": "2-3", "web/app/container": "0-1,4-7"} if layout == "v2-crio" else {}
    assert held == {"db/app": "2-3", "db/@sandbox": "2-3", "web/app": "0-1,4-7", "web/@sandbox": "0-1,4-7"} | inner
    assert tick(rig, 11) + tick(rig.start()) + rig.pipeline.withdraw() == []

    tick(rig.edit(pods={"db": pinned("6-7")}))
    assert (rig["db/app", "cpuset"], rig["web/app", "cpuset"], rig["db", "quota"]) == ("6-7", "0-5", "max")

    tick(rig.edit(pods={"db": None}))
    assert rig.changed() == {}


def test_numa_nodes_come_from_sysfs(make_node):
    rig = make_node({"web": WEB | {"annotations": {STATUS: {"numaNodeResources": [{"resources": {"cpu": 1}}]}}}})
    for number, cpus in enumerate(("0,2,4,6", "1,3,5,7")):
        put(rig.roots.sys / f"devices/system/node/node{number}/cpulist", cpus)

    tick(rig)

    assert rig["web/app", "cpuset"] == "0,4,6"


def test_the_static_cpu_managers_sets_are_only_ever_narrowed(make_node):
    rig = make_node({"etcd": {"containers": pinned("")["containers"]}})
    state = {"policyName": "static", "defaultCpuSet": "0-5", "entries": {uid_of("etcd"): {"app": "6-7"}}}
    put(rig.roots.kubelet / "cpu_manager_state", json.dumps(state))
    rig["etcd/app", "cpuset"], rig["web/app", "cpuset"], rig["db/app", "cpuset"] = "6-7", "0-5", "0-5"
    tick(rig)
    assert [rig[target, "cpuset"] for target in ("etcd/app", "web/app", "db/app")] == ["6-7", "0-1,4-5", "2-3"]

    rig["web/app", "cpuset"] = "0-4"  # it has pinned another pod
    tick(rig, 4)
    assert rig["web/app", "cpuset"] == "0-1,4"

    rig.restore()
    assert [rig[target, "cpuset"] for target in ("etcd/app", "web/app", "db/app")] == ["6-7", "0-4", "0-5"]


def test_a_conflict_with_the_kubelet_is_named_and_nothing_of_the_pod_is_written(make_node):
    rig = make_node()
    state = {"policyName": "static", "defaultCpuSet": "0-5", "entries": {uid_of("db"): {"app": "6-7"}}}
    put(rig.roots.kubelet / "cpu_manager_state", json.dumps(state))

    assert rig.tick(5) == []
    assert "Pod default/db" in rig.warnings
    assert "the kubelet has pinned the pod to 6-7" in rig.warnings


def test_batch_pools_take_the_place_of_suppression(make_node):
    gates = (*GATES, "BECPUManager", "BECPUSuppress")
    rig = make_node({"job": JOB, "lse": pinned("6-7", qos="LSE")}, gates=gates, nodeslo=SUPPRESS)

    rig.tick(3)

    assert (rig["job/main", "cpuset"], rig["web/app", "cpuset"], rig["@besteffort", "cpuset"]) == ("0-5", "0-1,4-5", "")
    assert rig.warnings == "batch pods are not suppressed, as gate BECPUManager is open"


def test_a_paused_pod_keeps_an_edit_and_a_dry_run_writes_nothing(make_node):
    rig = make_node()
    assert {write.result for write in rig.start(dry_run=True).tick()} == {Result.PLANNED}
    assert rig.changed() == {}
    rig.start().tick()
    rig["web/app", "cpuset"] = "0-7"

    assert rig.edit(pods={"web": PAUSED}).tick(5) == []


@pytest.mark.parametrize(
    "text",
    [
        *({"cpuset": each} for each in ("0-6", "3-2", "0-99999", "2,3;reboot", "٢", 2, "2\n3", "1," * 9000)),
        {"numaNodeResources": [{"node": "x"}]},
        {"numaNodeResources": [{"resources": {"cpu": "1e9e9"}}]},
        "[" * 9000,
        "[]",
    ],
    ids=lambda text: str(text)[:30],
)
def test_a_bad_annotation_gets_one_warning_and_no_write(make_node, text):
    rig = make_node({"db": pinned("") | {"annotations": {STATUS: text}}})

    assert rig.tick() == []

    [notice] = rig.status.notices
    assert (STATUS in notice.message, notice.message.isprintable(), notice.subject.name) == (True, True, "db")


def test_with_the_gate_closed_the_annotation_is_named(make_node):
    rig = make_node(gates=())

    assert (rig.tick(), [STATUS in notice.message for notice in rig.status.notices]) == ([], [True])


@pytest.mark.parametrize("undo", [lambda rig: rig.edit(nodeslo=None).tick(), lambda rig: rig.restore()])
def test_a_host_application_that_is_born_late_gets_the_pool_and_gives_it_back(make_node, undo):
    rig = make_node()
    tick(rig)
    tick(rig.edit(nodeslo=applications()), 12)
    put(file := rig.roots.cgroup / NGINX / "cpuset.cpus", "")

    tick(rig, 4)
    assert file.read_text() == "0-1,4-7\n"

    undo(rig)
    assert file.read_text() == "\n"


def test_a_host_application_stays_off_the_kubelets_pinned_cpus(make_rig):
    rig = make_rig({"web": WEB}, gates=GATES, host={"cpus": 8}, nodeslo=applications())
    state = {"policyName": "static", "defaultCpuSet": "0-5", "entries": {"other": {"app": "6-7"}}}
    put(rig.roots.kubelet / "cpu_manager_state", json.dumps(state))
    put(rig.roots.cgroup / NGINX / "cpuset.cpus", "")

    assert [(str(write.owner), write.new) for write in tick(rig)] == [("nginx", "0-5")]


def test_dots_in_a_host_applications_path_stay_inside_its_base(make_node):
    rig = make_node(nodeslo=applications(base="Kubepods", parentDir="../..", relativePath="../out"))
    inside = rig.node.file("@root", None, "x").with_name("out")
    for folder in (inside, rig.roots.cgroup / "out", rig.node.root / "out"):
        put(folder / "cpuset.cpus", "")

    assert [write.path for write in tick(rig) if str(write.owner) == "out"] == [str(inside / "cpuset.cpus")]


@pytest.mark.parametrize(
    "path",
    [
        {"relativePath": ".."},
        {"base": "Kubepods"},
        {"base": "KubepodsBurstable", "relativePath": "x/.."},
        {"base": "KubepodsBesteffort", "relativePath": "x"},
        {"relativePath": "a\0b"},
    ],
)
def test_a_host_application_without_a_cgroup_of_its_own_is_named(make_node, path):
    rig = make_node(gates=(*GATES, "BatchCapacity"), nodeslo=applications(**path))

    writes = rig.edit(config={"colocation-config": {"enable": True}}).tick(2)

    assert {str(write.owner).partition("/")[0] for write in writes} == {"default"}
    assert [notice.message.partition(":")[0] for notice in rig.status.notices] == [
        "host application 'nginx' is not held to CPUs"
    ]


@pytest.fixture
def real(make_rig):
    need_cpuset_v1()
    pods = {"db": pinned("1", cores=1), "web": WEB, "job": JOB}
    return make_rig(pods, layout="v1-real", host={"cpus": 2, "real_cpuset": True}, gates=(*GATES, "BECPUSuppress"))


def test_real_processes_move_with_their_sets_and_are_set_free(real):
    with (
        subprocess.Popen(["cat"], stdin=subprocess.PIPE) as db,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE) as web,
    ):
        for target, process in (("db/app", db), ("web/app", web)):
            put(real.node.file(target, "cpuset/cgroup.procs", None), process.pid)

        def allowed():
            return [os.sched_getaffinity(process.pid) for process in (db, web)]

        tick(real)
        assert (allowed(), real["db", "quota"], real["db/app", "quota"]) == ([{1}, {0}], "max", "max")
        tick(real.edit(pods={"db": pinned("0", cores=1)}))
        assert allowed() == [{0}, {1}]
        assert (real.restore()[1], allowed(), real.changed()) == (True, [{0, 1}, {0, 1}], {})


def test_a_real_pod_is_born_beside_a_pinned_one_under_suppression(real):
    tick(real.edit(pods={"db": {"qos": "LSE"}}, nodeslo=SUPPRESS), 3)
    late = {"late": WEB, "idle": {"qos": "LS", "containers": {"app": {}}}}
    for name, pod in late.items():
        real.node.start_pod(name, pod)

    tick(real.edit(pods=late))

    assert [real[target, "cpuset"] for target in ("late", "late/app", "idle/app", "job/main")] == ["0-1", 0, 0, 0]
    assert real.restore()[1]
    assert {value for (_, knob), value in real.node.read().items() if knob == "cpuset"} == {"0-1"}


def test_a_real_host_application_comes_goes_and_comes_again(real):
    folder = real.node.scratch_cpuset / "nginx"
    tick(real.edit(nodeslo=applications(relativePath="nginx")))
    for _ in range(2):
        put(folder / "cpuset.cpus", "0-1")
        tick(real, 4)
        assert (folder / "cpuset.cpus").read_text() == "0\n"
        folder.rmdir()
        tick(real, 4)

    assert (real.restore()[1], real.changed()) == (True, {})
