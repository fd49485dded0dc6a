"""CPUs that somebody set aside, and sets that somebody chose, on a made-up node of 16 CPUs with adjacent siblings."""

import json
import math
import shutil

import pytest

from koordlet.api.names import BATCH_CPU, MID_CPU
from koordlet.features.eviction import cpu_eviction
from tests.conformance.node import put, uid_of
from tests.support.evicting import ENABLED
from tests.support.guarding import Guarded

TIER, N = "@besteffort", "node.koordinator.sh/"
JOB = {"qos": "BE", "containers": {"main": {}}}
PINNED = {"containers": {"main": {"limits": {"cpu": 4, "memory": "1Gi"}, "uses": {"cpu": 1}}}}
BOTH_VERSIONS = pytest.mark.parametrize("layout", ["v2-systemd", "v1-cgroupfs"])
TWO_KEPT = {"allocatable": {"cpu": 14}}


def service(cores):
    return {"qos": "LS", "containers": {"app": {"requests": {"cpu": 1}, "uses": {"cpu": cores}}}}


def suppress(policy="cpuset", percent=65):
    thresholds = {"enable": True, "cpuSuppressPolicy": policy, "cpuSuppressThresholdPercent": percent}
    return {"resourceUsedThresholdWithBE": thresholds}


def annotated(name, **value):
    return {"annotations": {N + name: value}}


def set_aside(rig, *, state=None, config=None, mounted=True, sysfs=(), effective=None, own=(), quota=None):
    if state:
        put(rig.roots.kubelet / "cpu_manager_state", json.dumps({"policyName": "static"} | state))
    if config:
        put(rig.roots.kubelet / "config.yaml", config)
    if not mounted:
        shutil.rmtree(rig.roots.kubelet)
    for name, cpus in dict(sysfs).items():
        put(rig.roots.sys / "devices/system/cpu" / name, cpus)
    if effective:
        put(rig.node.file("@root", "cpuset/cpuset.effective_cpus", "cpuset.cpus.effective"), effective)
    for target, cpus in dict(own).items():
        rig[target, "cpuset"] = cpus
    if quota:
        put(rig.roots.cgroup / "cpu.max", quota)
    rig.before = rig.node.read()
    return rig


@pytest.fixture
def squeezed(make_rig):
    """The service leaves batch work its minimum of two CPUs."""

    def make(pods=None, *, node=None, layout="v2-systemd", **aside):
        pods = {"web": service(10), "job": JOB} | (pods or {})
        rig = make_rig(pods, gates=["BECPUSuppress"], nodeslo=suppress(), node=node or {}, layout=layout)
        set_aside(rig, **aside).tick(2)
        return rig

    return make


STATIC = {"defaultCpuSet": "0-15"}


@pytest.mark.parametrize(
    ("given", "cpus"),
    [
        pytest.param({}, "0-1", id="nothing"),
        pytest.param({"config": "reservedSystemCPUs: 0-2", "state": STATIC}, "4-5", id="the kubelet's list"),
        pytest.param({"config": "reservedSystemCPUs: 0-1"}, "2-3", id="...without a static manager"),
        pytest.param({"state": {"defaultCpuSet": "4-15"}}, "4-5", id="strict-cpu-reservation"),
        pytest.param({"node": TWO_KEPT, "mounted": False}, "14-15", id="a list that cannot be seen"),
        pytest.param(
            {"node": TWO_KEPT, "state": {"defaultCpuSet": "0-2", "entries": {"db": {"main": "3-15"}}}},
            2,
            id="the kubelet's amount, and its pins",
        ),
        pytest.param({"sysfs": {"isolated": "0-3"}}, "4-5", id="isolcpus"),
        pytest.param({"sysfs": {"nohz_full": "1-5"}}, "6-7", id="nohz_full"),
        pytest.param({"sysfs": {"nohz_full": "    (null)", "isolated": ""}}, "0-1", id="neither"),
        pytest.param({"sysfs": {"online": "0,4-15"}}, "4-5", id="offline"),
        pytest.param({"effective": "8-11", "own": {"@root": "0-15"}}, "8-9", id="a set above kubepods"),
        pytest.param({"own": {TIER: "6-15"}}, "6-7", id="a set on the tier"),
        pytest.param({"node": annotated("reservation", resources={"cpu": "3"})}, "4-5", id="the Node's amount"),
        pytest.param({"node": annotated("reservation", reservedCPUs="0-1")}, "2-3", id="the Node's list"),
        pytest.param({"node": annotated("system-qos-resource", cpuset="0-1")}, "2-3", id="the system's"),
        pytest.param({"own": {"web/app": "0-3"}}, "4-5", id="a plugin's pin of a service"),
        pytest.param({"own": {"web/app": "0-11"}}, "0-1", id="...but not its pool"),
    ],
)
def test_batch_work_keeps_off(squeezed, given, cpus):
    rig = squeezed(**given)

    assert (rig["job/main", "cpuset"], rig.warnings) == (cpus, "")


def test_a_broken_kubelet_configuration_is_named_and_its_last_list_stands(squeezed):
    rig = squeezed(config="reservedSystemCPUs: 0-1")

    set_aside(rig, config="reservedSystemCPUs: [").tick()
    rig.now_s += 60
    rig.tick(2)

    assert (rig[TIER, "cpuset"], "config.yaml" in rig.warnings) == ("2-3", True)


@BOTH_VERSIONS
def test_a_tier_that_the_operator_holds_to_some_cpus_is_narrowed_within_them_across_a_restart(squeezed, layout):
    rig = squeezed(layout=layout, own=dict.fromkeys((TIER, "job", "job/main", "job/@sandbox"), "8-11"))
    assert set(rig.changed().values()) == {"8-9"}

    rig.edit(node=annotated("reservation", reservedCPUs="8-9")).start().tick(3)
    assert set(rig.changed().values()) == {"10-11"}

    assert (rig.restore()[1], rig.changed()) == (True, {})


@BOTH_VERSIONS
def test_a_runtimes_cpus_for_sandboxes_stay_theirs(squeezed, layout):
    rig = squeezed(layout=layout, own={"job/@sandbox": "0-1"})

    assert rig.changed() == {("job/main", "cpuset"): "2-3"}


@BOTH_VERSIONS
def test_a_plugins_set_is_narrowed_within_itself_and_a_quota_keeps_the_total(squeezed, layout):
    """65% of 16 CPUs less 10 is 400m."""
    rig = squeezed({"other": JOB}, layout=layout, own={"other/main": "8-11"})

    sets = {("job/main", "cpuset"): "0-1", ("other/main", "cpuset"): "8-9"}
    assert rig.changed() == sets | {(TIER, "quota"): "40000"}
    assert (rig.restore()[1], rig.changed()) == (True, {})


def test_on_v1_the_tier_stays_wide_for_a_plugin_that_has_pinned_a_service(squeezed):
    rig = squeezed(layout="v1-cgroupfs", own={"web/app": "0-3"})

    assert rig.changed() == {("job/main", "cpuset"): "4-5"}


def test_a_set_that_a_plugin_writes_later_is_not_moved_and_the_tier_makes_way(squeezed):
    rig = squeezed()

    rig["job/main", "cpuset"] = "12"
    writes = rig.tick(5)

    assert [write for write in writes if str(write.owner) == "default/job/main"] == []
    assert rig.changed() == {("job/main", "cpuset"): "12"}


def test_the_scheduler_cannot_move_a_set_that_a_plugin_chose(make_rig):
    given = {"qos": "LSR", "annotations": {"scheduling.koordinator.sh/resource-status": {"cpuset": "4-7"}}}
    rig = make_rig({"db": PINNED | given}, gates=["CPUSetAllocator", "UnsetCPUQuota"])

    set_aside(rig, own={"db/main": "6-9"}).tick(2)

    assert (rig.changed(), "holds its container main to 6-9" in rig.warnings) == ({}, True)


def test_the_batch_pool_leaves_out_what_the_kernel_and_the_kubelet_set_aside_but_services_keep_it(make_rig):
    rig = make_rig({"web": service(1), "job": JOB}, gates=["CPUSetAllocator", "BECPUManager"])

    set_aside(rig, config="reservedSystemCPUs: 0-1", sysfs={"isolated": "12-15"}).tick(2)

    assert rig.changed() == {("job/main", "cpuset"): "2-11", ("job/@sandbox", "cpuset"): "2-11"}


FOUR_PINNED = {"defaultCpuSet": "0-11", "entries": {uid_of("db"): {"main": "12-15"}}}


# The service uses 1 core and so does the other pod. 50% of 16 CPUs less those is 6000m.
@pytest.mark.parametrize(
    ("given", "offered_milli", "budget_milli"),
    [
        pytest.param({}, 6000, 6000, id="all"),
        pytest.param({"effective": "0-7"}, 2000, 2000, id="a node in a container"),
        pytest.param({"quota": "600000 100000"}, 1000, 1000, id="...with a quota"),
        pytest.param({"sysfs": {"online": "0-9"}}, 3000, 3000, id="offline"),
        pytest.param({"sysfs": {"isolated": "8-15"}}, 2000, 2000, id="isolcpus"),
        pytest.param({"sysfs": {"nohz_full": "8-15"}}, 2000, 6000, id="nohz_full, which services use"),
        pytest.param({"state": FOUR_PINNED}, 5000, 6000, id="a pinned pod uses its own CPUs"),
        pytest.param({"own": {TIER: "0-2"}}, 3000, 6000, id="a set on the tier"),
        pytest.param({"effective": "2-15", "node": TWO_KEPT}, 4000, 4000, id="reserved CPUs count once"),
    ],
)
def test_capacity_and_the_budget_follow_the_cpus_that_can_be_used(make_rig, given, offered_milli, budget_milli):
    config = {"colocation-config": {"enable": True, "cpuReclaimThresholdPercent": 50}}
    objects = {"config": config, "nodeslo": suppress("cfsQuota", 50), "node": given.pop("node", {})}
    rig = make_rig({"web": service(1), "db": PINNED}, gates=["BatchCapacity", "BECPUSuppress"], **objects)

    set_aside(rig, **given).tick(2)

    assert (rig.status.offer.amounts[BATCH_CPU], rig[TIER, "quota"]) == (offered_milli, budget_milli * 100)


def test_mid_capacity_is_no_more_than_is_idle_on_the_pods_cpus(make_rig):
    config = {"enable": True, "midReclaimMode": "static", "midStaticCPUReservedPercent": 50}
    rig = make_rig({"web": service(1)}, gates=["BatchCapacity"], config={"colocation-config": config})

    set_aside(rig, effective="0-3").tick(2)

    assert (rig.status.offer.amounts[MID_CPU], rig.status.offer.amounts[BATCH_CPU]) == (3000, 0)


def test_where_kubepods_lacks_the_controller_the_cpus_are_those_of_the_root(make_rig):
    config = {"colocation-config": {"enable": True}}
    rig = make_rig({"web": service(1)}, gates=["BatchCapacity"], config=config, host={"lacks": ["cpuset"]})
    rig.node.file("@root", None, "cpuset.cpus.effective").unlink()
    put(rig.roots.cgroup / "cpuset.cpus.effective", "0-3")

    rig.tick(2)

    assert rig.status.offer.amounts[BATCH_CPU] == 1400


FOUR_CPUS = {"effective": "0-3"}


@pytest.mark.parametrize(
    ("given", "system", "pod", "used_milli"),
    [
        pytest.param({}, 0, 3.5, None, id="3.5 of 16"),
        pytest.param(FOUR_CPUS, 0, 3.5, 3500, id="3.5 of 4"),
        pytest.param(FOUR_CPUS, 12, 2, None, id="a busy host around the node"),
        pytest.param({"sysfs": {"online": "0-3"}}, 1.5, 2, 3500, id="the system has no other CPUs"),
    ],
)
def test_eviction_by_use_follows_the_pods_cpus(make_rig, given, system, pod, used_milli):
    job = {"qos": "BE", "labels": ENABLED, "containers": {"main": {"uses": {"cpu": pod}}}}
    thresholds = {"enable": True, "cpuEvictThresholdPercent": 80, "evictEnabledPriorityThreshold": 7999}
    objects = {"nodeslo": {"resourceUsedThresholdWithBE": thresholds}, "host": {"system": {"cpu": system}}}
    rig = make_rig({"job": job}, gates=["CPUEvict"], **objects)

    set_aside(rig, **given).tick(2)

    evictions = cpu_eviction.decide(rig.status.snapshot, -math.inf).evictions  # without the rest after a start
    expected = [pytest.approx(used_milli, abs=20)] if used_milli else []
    assert [each.figures["used_millicores"] for each in evictions] == expected


@pytest.mark.parametrize(("system", "cores", "raised"), [(0, 3, False), (12, 1, True)])
def test_quota_burst_follows_the_load_on_the_pods_cpus(make_rig, system, cores, raised):
    """It stops at 50% of them."""
    web = {"qos": "LS", "containers": {"app": {"limits": {"cpu": cores}, "uses": {"cpu": cores, "throttled": 1}}}}
    nodeslo = {"cpuBurstStrategy": {"policy": "cfsQuotaBurstOnly"}}
    rig = make_rig({"web": web}, gates=["CPUBurst"], nodeslo=nodeslo, host={"system": {"cpu": system}})

    set_aside(rig, **FOUR_CPUS).tick(3)

    assert (rig["web/app", "quota"] > cores * 100_000) is raised


def test_the_guards_floor_is_a_twentieth_of_the_pods_cpus(make_rig):
    node = Guarded(make_rig, {"job": {"qos": "BE", "containers": {"main": {"uses": {"cpu": 2}}}}})
    set_aside(node.rig, **FOUR_CPUS)
    node.run(2)

    node.until_a_trial()

    assert node.rig["job/main", "quota"] == 20_000


def use(rig, cores):
    """Make the service use so many cores from now on. The stand-in's counters are a rate times the clock."""
    rig.used = getattr(rig, "used", rig.node.use["web"]["cpu"] * rig.now_s) + cores
    for target in ("@root", "web"):
        rig.node.use[target]["cpu"] = rig.used / (rig.now_s + 1)
    return rig.tick()


@pytest.mark.parametrize(("layout", "files"), [("v2-systemd", 1), ("v1-cgroupfs", 10)])
def test_a_service_that_wobbles_costs_one_change(make_rig, layout, files):
    """65% of 40 CPUs is 26. On v1 the change is a write for the tier, and three for each pod."""
    pods = {"web": service(10), "a": JOB, "b": JOB, "c": JOB}
    rig = make_rig(pods, gates=["BECPUSuppress"], nodeslo=suppress(), host={"cpus": 40}, layout=layout)
    rig.tick(3)

    writes = [write for cores in (10, 12.5) * 20 for write in use(rig, cores)]

    assert (len(writes), rig[TIER, "cpuset"]) == (files, "0-13")


def test_a_cut_within_a_hundredth_of_the_node_is_not_made_and_a_large_one_reaches_every_cgroup(make_rig):
    rig = make_rig({"web": service(9.9), "job": JOB}, gates=["BECPUSuppress"], nodeslo=suppress(), host={"cpus": 40})
    rig.tick(3)

    assert (use(rig, 10.2), rig[TIER, "cpuset"]) == ([], "0-16")

    use(rig, 22.5)
    assert set(rig.changed().values()) == {"0-3"}
