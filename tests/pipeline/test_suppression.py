"""Suppression through the whole pipeline, on plain folders."""

import errno
import shutil

import pytest
from msgspec.structs import replace

from cgroups.errors import RefusedError
from cgroups.files import write_file
from koordlet.enforce.backends.cgroup.planner import Planner
from tests.conformance.node import put
from tests.support.rig import JOB, PAUSED

WEB = {"qos": "LS", "containers": {"app": {"requests": {"cpu": 4}, "uses": {"cpu": 4}}}}
TIER = "@besteffort"
BOTH_VERSIONS = pytest.mark.parametrize("layout", ["v2-systemd", "v1-cgroupfs"])
BOTH_POLICIES = pytest.mark.parametrize("policy", ["cpuset", "cfsQuota"])


def suppress(policy, percent=75):
    """Of 8 CPUs the service uses 4, so 75% leaves 2 and 100% leaves 4."""
    thresholds = {"enable": True, "cpuSuppressPolicy": policy, "cpuSuppressThresholdPercent": percent}
    return {"resourceUsedThresholdWithBE": thresholds}


@pytest.fixture
def start(make_rig):
    def make(policy, *, job=JOB, host=None, **options):
        host = {"cpus": 8} | (host or {})
        return make_rig(
            {"web": WEB, "job": job}, host=host, gates=["BECPUSuppress"], nodeslo=suppress(policy), **options
        )

    return make


def narrowed(cpus, *targets):
    return {(target, "cpuset"): cpus for target in targets or (TIER, "job", "job/main", "job/@sandbox")}


def held(policy):
    return narrowed("0-1") if policy == "cpuset" else {(TIER, "quota"): "200000"}


@BOTH_VERSIONS
def test_the_policy_that_is_not_in_use_is_undone(start, layout):
    rig = start("cfsQuota", layout=layout)
    for policy in ("cfsQuota", "cpuset", "cfsQuota"):
        rig.edit(nodeslo=suppress(policy)).tick(2)
        assert (rig.changed(), rig.warnings) == (held(policy), "")

    rig.edit(nodeslo=None).tick()

    assert rig.changed() == {}


def test_off_leaves_another_writers_values(start):
    rig = start("cpuset").edit(nodeslo={})
    rig[TIER, "quota"], rig[TIER, "cpuset"] = 70_000, "2-3"

    assert rig.tick(3) == []


@pytest.mark.parametrize(("policy", "knob", "reset"), [("cfsQuota", "quota", "max"), ("cpuset", "cpuset", "")])
def test_a_tier_that_systemd_resets_is_repaired_as_a_routine(start, policy, knob, reset):
    rig = start(policy)
    rig.tick(3)
    rig[TIER, knob] = reset

    [write] = rig.tick()

    assert (write.routine, rig.changed()) == (True, held(policy))


@BOTH_VERSIONS
@BOTH_POLICIES
def test_neither_sigterm_nor_a_restart_sets_batch_work_loose(start, policy, layout):
    rig = start(policy, layout=layout)
    rig.tick(3)

    assert rig.pipeline.withdraw() == []
    assert rig.start().tick(3) == []
    assert rig.changed() == held(policy)
    assert (rig.restore()[1], rig.changed()) == (True, {})


@BOTH_POLICIES
def test_turned_off_while_the_agent_was_dead(start, policy):
    rig = start(policy, layout="v1-cgroupfs")
    rig.tick(2)

    assert rig.edit(nodeslo=None).start().tick()
    assert rig.changed() == {}


def test_a_paused_node_is_left_as_it_is_until_the_pause_ends(start):
    rig = start("cpuset")
    rig.tick(2)

    assert rig.edit(node=PAUSED, nodeslo=suppress("cfsQuota")).tick(2) == []

    rig.edit(node={"annotations": dict.fromkeys(PAUSED["annotations"], "false")}).tick()
    assert rig.changed() == held("cfsQuota")


def test_a_paused_pod_is_narrowed_and_released(start):
    rig = start("cpuset", job=JOB | PAUSED, layout="v1-cgroupfs")
    rig.tick(2)
    assert rig.changed() == held("cpuset")

    rig.edit(nodeslo=None).tick()
    assert rig.changed() == {}


@BOTH_VERSIONS
def test_a_running_pod_that_is_deleted_from_the_api_follows_its_tier(start, layout):
    rig = start("cpuset", layout=layout)
    put(rig.node.file("job/main", "cpu/cgroup.procs", "cgroup.procs"), 4242)
    rig.tick(2)

    rig.edit(pods={"job": None}, nodeslo=suppress("cpuset", 100)).tick(2)
    assert rig.changed() == narrowed("0-3")

    rig.edit(nodeslo=None).tick()
    assert rig.changed() == {}


def test_a_host_application_in_the_tier_follows_it(start):
    rig = start("cpuset", layout="v1-cgroupfs")
    cpus = rig.node.file(TIER, "cpuset/cpuset.cpus", None).parent / "host/app/cpuset.cpus"
    for path in (cpus.parent.with_name(cpus.name), cpus):
        put(path, "0-7")

    rig.tick(2)
    assert cpus.read_text().strip() == "0-1"

    rig.restore()
    assert cpus.read_text().strip() == "0-7"


@BOTH_VERSIONS
def test_without_the_kubelets_folder_only_containers_are_narrowed(start, layout):
    rig = start("cpuset", layout=layout)
    shutil.rmtree(rig.roots.kubelet)

    rig.tick(2)

    assert rig.changed() == narrowed("0-1", "job/main")


def test_without_a_cpuset_controller_the_quota_stands_in(start):
    rig = start("cpuset", host={"lacks": ["cpuset"]})

    rig.tick(2)

    assert rig.changed() == held("cfsQuota")
    assert "suppressed by quota" in rig.warnings


def test_suppression_goes_on_when_the_topology_cannot_be_read(start):
    rig = start("cpuset")
    (rig.roots.sys / "devices/system/cpu/online").unlink()

    rig.tick(2)

    assert rig.changed() == held("cfsQuota")
    assert "cannot sample processors" in rig.warnings


def test_a_dry_run_names_each_write_once_and_makes_none(start):
    rig = start("cpuset").start(dry_run=True)

    assert [write.new for write in rig.tick(4)] == ["0-1"] * 4
    assert (rig.changed(), list(rig.state_dir.iterdir())) == ({}, [])


def test_a_set_that_cannot_be_emptied_gets_every_cpu(start, monkeypatch):
    def populated(path, text):
        if not text:
            raise RefusedError(path, text, errno.ENOSPC, "No space left on device")
        write_file(path, text)

    rig = start("cpuset")
    put(rig.roots.cgroup / "cpuset.cpus.effective", "0-7")
    rig.tick(2)
    monkeypatch.setattr("koordlet.enforce.writer.write_file", populated)

    assert (rig.restore()[1], rig.changed()) == (True, narrowed("0-7"))


def test_on_v1_a_moving_cap_plans_only_the_pods_that_it_can_reach(make_rig, monkeypatch):
    big = {"qos": "BE", "containers": {"main": {"limits": {"batch-cpu": 3000}}}}
    options = {"host": {"cpus": 8}, "gates": ["BECPUSuppress", "BatchResource"], "layout": "v1-cgroupfs"}
    rig = make_rig({"web": WEB, "small": JOB, "big": big}, nodeslo=suppress("cfsQuota", 100), **options)
    rig.tick(3)
    planned, plan = set(), Planner.plan
    monkeypatch.setattr(Planner, "plan", lambda self, scope, *more: planned.add(scope) or plan(self, scope, *more))

    rig.edit(nodeslo=suppress("cfsQuota", 75))
    rig.state = replace(rig.state, pods=tuple(view.pod for view in rig.status.snapshot.pods))  # as a watch keeps them
    rig.tick(2)

    assert [rig[each, "quota"] for each in (TIER, "big/main", "small/main")] == [200_000, 200_000, 50_000]
    assert planned == {"", rig.node.dirs["big"]}


def test_a_dry_run_follows_a_moving_cap_down_to_a_batch_limit_that_was_never_written(make_rig):
    big = {"qos": "BE", "containers": {"main": {"limits": {"batch-cpu": 6000}}}}
    options = {"host": {"cpus": 8}, "gates": ["BECPUSuppress", "BatchResource"], "layout": "v1-cgroupfs"}
    rig = make_rig({"web": WEB, "big": big}, nodeslo=suppress("cfsQuota", 100), **options).start(dry_run=True)
    rig.tick(3)

    rig.edit(nodeslo=suppress("cfsQuota", 75))
    rig.state = replace(rig.state, pods=tuple(view.pod for view in rig.status.snapshot.pods))

    assert {str(write.owner): write.new for write in rig.tick(2)}.get("default/big/main") == "200000"


def test_a_restarted_agent_raises_the_quota_that_it_finds_by_steps(make_rig):
    rig = make_rig({"web": WEB, "job": JOB}, gates=["BECPUSuppress"], nodeslo=suppress("cfsQuota", 30))
    rig.tick(4)
    low_us = rig[TIER, "quota"]

    rig.edit(nodeslo=suppress("cfsQuota", 90)).start().tick(2)

    assert rig[TIER, "quota"] == low_us + 160_000  # a tenth of 16 CPUs
