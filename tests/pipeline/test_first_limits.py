"""A new batch container is bounded before its pod's status names it, and on a paused Node."""

import threading
from contextlib import closing

import pytest

from koordlet.host.cgroup_watcher import CgroupWatcher
from koordlet.host.kernel import Host
from koordlet.model.writes import Result
from tests.conformance.objects import id_of
from tests.nri import containers
from tests.support.rig import BURST, GIB, JOB, PAUSED, WEB

MAIN = "job/main"
STAGED = {
    "containers": {
        "fetch": {"kind": "init"},
        "main": {"limits": {"batch-cpu": 500, "batch-memory": "1Gi"}},
        "unpack": {"kind": "init", "limits": {"batch-cpu": 2000, "batch-memory": "3Gi"}},
    }
}
NONE = ("max", "max")


def limits(rig, target):
    return rig[target, "quota"], rig[target, "memory.max"]


@pytest.fixture(params=["v2-systemd", "v1-cgroupfs"])
def staged(make_rig, request):
    """Its container `main` is yet to be created."""
    rig = make_rig({"job": STAGED}, layout=request.param)
    containers.remove(rig.node, MAIN)
    rig.load(containers.write_unnamed(rig.node, rig.case, MAIN))
    rig.tick(60)  # the search for a running container's cgroup has long slowed down
    return rig


def test_an_unnamed_container_has_the_largest_limit_that_it_may_have_until_it_is_named(staged):
    containers.start(staged.node, MAIN)

    staged.tick()
    assert [limits(staged, each) for each in ("job", "job/@sandbox", MAIN)] == [NONE, NONE, (200_000, 3 * GIB)]

    staged.edit().tick()
    assert limits(staged, MAIN) == (50_000, GIB)
    assert (staged.restore()[1], limits(staged, MAIN)) == (True, NONE)


@pytest.mark.parametrize(
    ("other", "unnamed", "bound"),
    [
        pytest.param({"kind": "sidecar"}, MAIN, (50_000, GIB), id="a running sidecar has no limit"),
        pytest.param({"requests": {"cpu": "100m"}}, MAIN, (50_000, GIB), id="a running neighbour has no limit"),
        pytest.param({}, "job/other", NONE, id="it is the neighbour itself"),
    ],
)
def test_a_container_that_runs_is_not_the_new_one(make_rig, other, unnamed, bound):
    rig = make_rig({"job": {"containers": {"other": other, "main": STAGED["containers"]["main"]}}})
    containers.remove(rig.node, unnamed)
    rig.load(containers.write_unnamed(rig.node, rig.case, unnamed))
    rig.tick(60)
    containers.start(rig.node, unnamed)

    rig.tick()

    assert (limits(rig, unnamed), limits(rig, "job/@sandbox")) == (bound, NONE)


def test_the_bound_is_repaired_after_the_runtime_writes_its_own_values(staged):
    containers.start(staged.node, MAIN)
    staged.tick(2)
    staged[MAIN, "quota"] = "max"

    staged.tick()

    assert limits(staged, MAIN) == (200_000, 3 * GIB)


def test_systemds_reset_of_the_pod_is_repaired_before_the_status_names_a_container(make_rig):
    rig = make_rig({"job": JOB})
    containers.remove(rig.node, MAIN)
    rig.load(containers.write_unnamed(rig.node, rig.case, MAIN))
    rig.tick()
    containers.start(rig.node, MAIN)
    rig.tick(60)
    assert len(rig.status.snapshot.pods[0].sandboxes) == 2  # the agent has seen the new cgroup
    rig["job", "quota"] = rig["job", "memory.max"] = "max"

    rig.tick(5)

    assert limits(rig, "job") == (50_000, 2 * GIB)


def test_an_init_container_without_a_limit_is_freed_once_it_is_named(staged):
    containers.start(staged.node, MAIN)
    staged.tick()
    path = containers.write_unnamed(staged.node, staged.case, MAIN) / "node.yaml"
    path.write_text(path.read_text().replace(id_of("job/fetch"), id_of(MAIN)))

    staged.load(path.parent)
    staged.tick()

    assert limits(staged, MAIN) == NONE


def test_a_new_container_of_such_a_pod_wakes_the_agent(staged):
    woken = threading.Event()
    with closing(CgroupWatcher(Host(staged.roots).tree, woken.set)) as births:
        births.watch_pods(staged.status.snapshot.pods)

        containers.start(staged.node, MAIN)

        assert woken.wait(60)


def test_a_paused_node_limits_a_new_batch_pod_and_changes_nothing_else(make_rig):
    gates = ("BatchResource", "CPUBurst", "PressureGuard")
    rig = make_rig({"job": JOB, "web": WEB}, gates=gates, nodeslo=BURST)
    rig.tick(2)
    rig.edit(node=PAUSED, nodeslo={"extensions": {"koordlet": {"pressureGuard": {"enable": True}}}}).tick()
    rig[MAIN, "quota"] = 900_000
    rig.node.start_pod("late", JOB)

    writes = rig.edit(pods={"late": JOB}).tick(10)

    assert {(str(write.owner), write.policy) for write in writes} == {
        ("default/late", "BatchResource"),
        ("default/late/main", "BatchResource"),
    }
    assert limits(rig, "late") == limits(rig, "late/main") == (50_000, 2 * GIB)
    rig["late/main", "quota"] = "max"
    assert rig.start().tick(10) == []


@pytest.mark.parametrize("paused", [{"node": PAUSED}, {"pods": {"job": PAUSED}}], ids=["the Node", "the pod"])
@pytest.mark.parametrize(
    ("layout", "written", "quota"),
    [
        pytest.param("v2-systemd", "max", 50_000, id="systemd's reset"),
        pytest.param("v2-systemd", 900_000, 900_000, id="an edit by hand"),
        pytest.param("v2-cgroupfs", "max", "max", id="an edit by hand, as there is no systemd"),
    ],
)
def test_under_a_pause_only_systemds_reset_of_a_starting_pod_is_repaired(make_rig, paused, layout, written, quota):
    rig = make_rig({"job": JOB}, layout=layout)
    containers.remove(rig.node, MAIN)
    rig.edit(**paused).load(containers.write_unnamed(rig.node, rig.case, MAIN))
    rig.tick()
    assert rig["job", "quota"] == 50_000
    containers.start(rig.node, MAIN)
    rig["job", "quota"] = written

    rig.edit().tick(5)

    assert rig["job", "quota"] == quota


def test_on_v1_a_first_limit_fits_under_the_quota_that_the_paused_tier_keeps(make_rig):
    thresholds = {"enable": True, "cpuSuppressPolicy": "cfsQuota", "cpuSuppressThresholdPercent": 10}
    options = {"gates": ("BatchResource", "BECPUSuppress"), "nodeslo": {"resourceUsedThresholdWithBE": thresholds}}
    rig = make_rig({"job": JOB}, layout="v1-real", host={"cpus": 2}, **options)
    rig.tick(3)
    rig.node.start_pod("late", JOB)

    writes = rig.edit(node=PAUSED, pods={"late": JOB}).tick()

    assert {write.result for write in writes} == {Result.DONE}
    assert [rig[each, "quota"] for each in ("@besteffort", "late", "late/main")] == [20_000] * 3
