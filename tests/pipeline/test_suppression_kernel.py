"""Suppression and cpu.idle in scratch cgroups of the running kernel, which refuses what plain folders accept."""

import subprocess

import pytest

from koordlet.model.writes import Result
from tests.conformance.node import REAL_CPU, put
from tests.support.needs import need_cgroup_v1, need_cpuset_v1, skip_or_fail

TIER = "@besteffort"
JOB = {"qos": "BE", "containers": {"main": {"limits": {"batch-cpu": 1500}}}}
IDLE = {"containers": {"main": {"requests": {"cpu": "100m"}}}}
BY_CPUS = {"resourceUsedThresholdWithBE": {"enable": True}}
GUARD = {"extensions": {"koordlet": {"pressureGuard": {"enable": True, "idleBatchPods": True}}}}


def by_quota(percent):
    """Of 2 idle CPUs."""
    thresholds = {"enable": True, "cpuSuppressPolicy": "cfsQuota", "cpuSuppressThresholdPercent": percent}
    return {"resourceUsedThresholdWithBE": thresholds}


def reserving(cpus):
    return {"annotations": {"node.koordinator.sh/reservation": {"reservedCPUs": cpus}}}


def tick(rig, seconds=1):
    assert [write for write in rig.tick(seconds) if write.result is Result.REFUSED] == []


def values(rig, knob, pod="job"):
    return [rig[target, knob] for target in (TIER, pod, f"{pod}/main")]


@pytest.fixture
def limited(make_rig):
    gates = ["BatchResource", "BECPUSuppress"]
    rig = make_rig({"job": JOB, "web": IDLE}, layout="v1-real", host={"cpus": 2}, gates=gates)
    tick(rig)
    return rig


@pytest.fixture
def narrow(make_rig):
    need_cpuset_v1()

    def make(**host):
        host |= {"cpus": 2, "real_cpuset": True}
        objects = {"nodeslo": BY_CPUS, "node": reserving("0")}
        rig = make_rig({"job": JOB}, layout="v1-real", host=host, gates=["BECPUSuppress"], **objects)
        tick(rig, 2)
        return rig

    return make


def test_the_tier_goes_below_its_pods_own_limits_and_back(limited):
    tick(limited.edit(nodeslo=by_quota(25)), 2)
    assert values(limited, "quota") == [50_000] * 3

    tick(limited.edit(nodeslo=by_quota(100)), 8)
    assert values(limited, "quota") == [200_000, 150_000, 150_000]

    tick(limited.edit(nodeslo=by_quota(0)))
    assert values(limited, "quota") == [2000] * 3

    tick(limited.edit(nodeslo=None))
    assert values(limited, "quota") == ["max", 150_000, 150_000]


def test_capped_quotas_outlive_a_restart_and_are_restored(limited):
    tick(limited.edit(nodeslo=by_quota(25)), 2)

    assert limited.start().tick(3) == []
    assert (limited.restore()[1], limited.changed()) == (True, {})


def test_a_batch_pod_arrives_under_a_quota(limited):
    tick(limited.edit(nodeslo=by_quota(25)), 2)
    limited.node.start_pod("late", JOB)

    tick(limited.edit(pods={"late": JOB}))
    assert values(limited, "quota", "late") == [50_000] * 3

    tick(limited.edit(nodeslo=None))
    assert values(limited, "quota", "late") == ["max", 150_000, 150_000]


def test_a_running_pod_that_is_deleted_from_the_api_does_not_hold_the_tier_up(limited):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        put(limited.node.file("job/main", "cpu/cgroup.procs", None), process.pid)
        tick(limited.edit(pods={"job": None}))

        tick(limited.edit(nodeslo=by_quota(25)), 2)

        assert values(limited, "quota") == [50_000] * 3


def test_the_set_moves_to_another_cpu_and_is_undone(narrow):
    rig = narrow()
    assert values(rig, "cpuset") == [1] * 3

    tick(rig.edit(node=reserving("1")))
    assert values(rig, "cpuset") == [0] * 3

    tick(rig.edit(nodeslo=None))
    assert rig.changed() == {}


@pytest.mark.parametrize("agent", ["knows the pod", "does not know the pod", "is dead", "is dead and returns"])
def test_a_pod_born_under_a_narrow_set_has_every_cpu_after_restore(narrow, agent):
    rig = narrow()
    rig.node.start_pod("late", JOB)
    assert values(rig, "cpuset", "late") == [1] * 3
    if agent in ("knows the pod", "is dead and returns"):
        rig.edit(pods={"late": JOB})
    if agent == "is dead and returns":
        rig.start()
    if agent != "is dead":
        tick(rig.edit(node=reserving("1")), 2)
        assert values(rig, "cpuset", "late") == [0] * 3

    assert rig.restore()[1]
    assert {value for (_, knob), value in rig.node.read().items() if knob == "cpuset"} == {"0-1"}


def test_the_static_cpu_manager_can_give_a_new_container_the_whole_pool(narrow):
    rig = narrow(cpu_manager="static")
    rig.node.start_pod("late", JOB)
    rig["late/main", "cpuset"] = "0-1"

    tick(rig.edit(pods={"late": JOB}))

    assert values(rig, "cpuset") == values(rig, "cpuset", "late") == ["0-1", "0-1", 1]


def test_a_container_that_a_plugin_has_pinned_is_not_moved_and_no_write_is_refused(narrow):
    rig = narrow()
    tick(rig.edit(nodeslo=None))
    rig.node.start_pod("pinned", JOB)
    rig["pinned/main", "cpuset"] = "0"

    tick(rig.edit(pods={"pinned": JOB}, nodeslo=BY_CPUS), 3)

    assert (values(rig, "cpuset"), values(rig, "cpuset", "pinned")) == (["0-1", "0-1", 1], ["0-1", "0-1", 0])
    assert rig[TIER, "quota"] == 30_000  # 65% of 2 CPUs, less the reserved one


@pytest.fixture(params=[False, True], ids=["idle from the start", "weighted first"])
def idled(make_rig, request):
    need_cgroup_v1()
    if not (REAL_CPU / "cpu.idle").exists():
        skip_or_fail("needs cpu.idle (Linux 5.15)")
    rig = make_rig({"job": JOB, "web": IDLE}, layout="v1-real", gates=["BatchResource", "PressureGuard"])
    tick(rig, request.param)
    tick(rig.edit(nodeslo=GUARD), 2)
    assert values(rig, "idle") == [0, 1, 0]
    return rig


@pytest.mark.parametrize("crash", [False, True])
def test_a_pod_that_leaves_idle_gets_its_batch_weight(idled, crash):
    if crash:
        assert idled.start().tick(2) == []

    tick(idled.edit(nodeslo=None))

    assert (idled["job", "idle"], idled["job", "shares"]) == (0, 1536)
    assert (idled.restore()[1], idled.changed()) == (True, {})


def test_restore_gives_an_idle_pod_the_kubelets_weight(idled):
    assert (idled.restore()[1], idled.changed()) == (True, {})


def test_when_a_service_joins_the_tier_idle_moves_to_the_container_and_the_pod_weighs_no_more_than_it(idled):
    proxy = {"containers": {"main": {}}}
    idled.node.start_pod("proxy", proxy)

    tick(idled.edit(pods={"proxy": proxy}), 2)

    assert (values(idled, "idle"), idled["job", "shares"], idled["proxy", "shares"]) == ([0, 0, 1], 2, 2)
    assert idled.restore()[1]
    assert (values(idled, "idle"), idled["job/main", "shares"]) == ([0, 0, 0], 2)
