"""One value per file, drift, and the way back to the originals."""

import shutil

import pytest

from cgroups.knobs import CPU_BURST_US
from koordlet.enforce.backends.cgroup.planner import Planner
from koordlet.model.feature import Feature, Gate
from koordlet.model.outcome import Outcome, Target
from tests.conformance.play import overlay
from tests.support.rig import AUTO, BURST, GIB, HOT, JOB, PAUSED, PROTECT, WEB, intercept_writes, resized

EVERY_LAYOUT = ["v2-systemd", "v2-cgroupfs", "v2-crio", "v2-kind", "v1-cgroupfs", "v1-docker", "v1-real"]


@pytest.mark.parametrize("layout", EVERY_LAYOUT)
def test_all_that_was_written_is_undone_after_a_crash(make_rig, layout):
    rig = make_rig({"web": HOT, "job": JOB}, layout=layout, nodeslo=AUTO | PROTECT)
    rig.tick(3)
    assert (rig["web/app", "burst"], rig["job", "quota"]) == (200_000, 50_000)

    _, complete = rig.restore()

    assert complete
    assert rig.changed() == {}


def test_a_tick_in_which_nothing_changed_writes_nothing_not_even_the_journal(make_rig):
    rig = make_rig({"web": WEB, "job": JOB}, nodeslo=AUTO | PROTECT)
    rig.tick(3)
    state = {path: path.stat().st_mtime_ns for path in rig.state_dir.iterdir()}

    assert rig.tick(70) == []
    assert {path: path.stat().st_mtime_ns for path in rig.state_dir.iterdir()} == state


@pytest.mark.parametrize("settled_s", range(20, 25))
def test_drift_is_repaired_within_four_ticks(make_rig, settled_s):
    rig = make_rig({"job": JOB})
    rig.tick(settled_s)
    rig["job/main", "quota"] = "max"

    [write] = rig.tick(4)

    assert (write.new, write.repair, write.routine) == ("50000 100000", True, False)


def test_a_tier_is_repaired_at_the_next_tick_as_a_routine(make_rig):
    rig = make_rig({"web": WEB}, nodeslo=PROTECT)
    rig.tick(20)
    for _ in range(5):
        rig["@burstable", "memory.min"] = 0
        [write] = rig.tick()
        assert (write.new, write.routine) == (str(GIB // 2), True)
        rig.tick()


def test_a_tighter_limit_of_someone_else_stands(make_rig):
    rig = make_rig({"job": JOB})
    rig.tick()
    rig["job/main", "quota"] = 20_000

    assert rig.tick(5) == []


@pytest.mark.parametrize("layout", ["v2-systemd", "v1-real"])
def test_the_real_period_is_used(make_rig, layout):
    rig = make_rig({"job": JOB, "web": WEB}, layout=layout, host={"period": 20_000}, nodeslo=BURST)
    rig.tick()

    assert (rig["job/main", "quota"], rig["web/app", "burst"], rig["web", "burst"]) == (10_000, 40_000, 40_000)


def test_under_crun_the_inner_cgroup_gets_the_containers_values(make_rig):
    rig = make_rig({"job": JOB, "web": HOT}, layout="v2-crio", host={"crun": True}, nodeslo=AUTO)
    rig.tick(2)

    assert rig["job/main/container", "quota"] == 50_000
    assert (rig["web/app/container", "burst"], rig["web/app/container", "quota"]) == (200_000, 240_000)
    assert (rig["web", "burst"], rig["web", "quota"]) == (200_000, 240_000)


def test_a_pods_quota_is_the_kubelets_plus_its_containers_raises(make_rig):
    pod = overlay(HOT, {"containers": {"calm": {"limits": {"cpu": 1}}}})
    rig = make_rig({"web": pod}, layout="v1-cgroupfs", nodeslo=AUTO)

    rig.tick(3)

    assert (rig["web/app", "quota"], rig["web/calm", "quota"], rig["web", "quota"]) == (288_000, 100_000, 388_000)
    assert rig["web/app", "burst"] == 200_000, "a burst stays under the kubelet's quota"


def test_a_restarted_agent_goes_on_from_the_raised_quota(make_rig):
    rig = make_rig({"web": HOT}, nodeslo=AUTO)
    rig.tick(3)

    assert rig.start().tick() == []
    rig.tick()
    assert rig["web/app", "quota"] == 345_600


def test_an_idle_cgroup_gets_no_weight(make_rig):
    rig = make_rig({"job": JOB}, layout="v1-real")
    rig["job", "idle"] = 1

    rig.tick()

    assert rig.warnings == ""
    assert (rig["job", "quota"], rig["job/main", "shares"]) == (50_000, 512)


def test_on_v1_the_runtime_can_still_start_a_container_at_its_native_limit(make_rig):
    rig = make_rig({"job": {"containers": {"main": {"limits": {"cpu": 2, "batch-cpu": 500}}}}}, layout="v1-real")
    rig.tick()
    assert rig["job/main", "quota"] == 50_000

    rig["job/main", "quota"] = 200_000  # the kernel would refuse this under a pod at 50000

    assert rig["job", "quota"] == 200_000


def test_absurd_limits_are_cut_to_what_the_kernel_takes(make_rig):
    huge = {"containers": {"main": {"limits": {"batch-cpu": 10**18, "batch-memory": 2**63 - 1}}}}
    rig = make_rig({"job": huge}, layout="v1-real")
    rig.tick()

    assert (rig.warnings, rig.tick(5)) == ("", [])
    assert (rig["job", "shares"], rig["job", "memory.max"]) == (262_144, "max")


@pytest.mark.parametrize("agent_is_up", [True, False], ids=["seen in mid-resize", "seen afterwards"])
def test_a_resize_to_the_very_quota_that_we_held_moves_the_original(make_rig, agent_is_up):
    rig = make_rig({"web": HOT}, nodeslo={"cpuBurstStrategy": {"policy": "auto", "cfsQuotaBurstPercent": 120}})
    rig.tick(2)
    assert rig["web/app", "quota"] == 240_000

    if agent_is_up:
        rig.edit(pods=resized(2.4, actuated=2)).tick()
    else:
        rig.kill()
    rig.edit(pods=resized(2.4, actuated=2.4), nodeslo=None).tick()
    rig.restore()

    assert rig.changed() == {("web", "quota"): "240000", ("web/app", "quota"): "240000"}


def test_raised_quotas_step_aside_for_a_resize(make_rig):
    rig = make_rig({"web": HOT}, nodeslo=AUTO)
    rig.tick(4)

    rig.edit(pods=resized(1, actuated=2)).tick()

    assert (rig["web", "quota"], rig["web/app", "quota"], rig["web/app", "burst"]) == (200_000, 200_000, 100_000)


def test_stopping_withdraws_what_loosens_and_leaves_the_rest(make_rig):
    rig = make_rig({"web": HOT, "job": JOB}, nodeslo=AUTO | PROTECT)
    rig.tick(3)
    before = rig.changed()

    rig.pipeline.withdraw()

    loosened = {(target, knob) for target in ("web", "web/app") for knob in ("quota", "burst")}
    assert loosened < before.keys()
    assert rig.changed() == {key: value for key, value in before.items() if key not in loosened}


def test_closing_a_gate_undoes_its_writes_at_every_level_after_a_restart(make_rig):
    rig = make_rig({"web": WEB}, nodeslo=PROTECT)
    rig.tick()
    assert {target for target, _ in rig.changed()} == {"@root", "@burstable", "web", "web/app"}

    rig.gates = ()
    rig.start().tick()

    assert rig.changed() == {}
    assert "gate CgroupReconcile is closed" in rig.warnings


def test_a_paused_node_gets_no_write_and_no_undo(make_rig):
    rig = make_rig({"web": WEB, "job": JOB}, nodeslo=BURST)
    rig.tick()
    rig.edit(node=PAUSED, nodeslo=PROTECT)
    rig["job", "quota"] = "max"

    assert rig.tick(10) + rig.pipeline.withdraw() == []

    rig.edit(node={"annotations": {"koordlet.koordinator.sh/pause": "false"}}).tick()
    assert (rig["job", "quota"], rig["web", "burst"], rig["web", "memory.min"]) == (50_000, 0, GIB // 2)


def test_a_paused_pod_is_frozen_alone(make_rig):
    rig = make_rig({"web": WEB, "other": WEB}, nodeslo=BURST)
    rig.tick()

    rig.edit(pods={"web": PAUSED}, nodeslo=PROTECT).tick(5)

    assert (rig["web/app", "burst"], rig["web/app", "memory.min"]) == (200_000, 0)
    assert (rig["other/app", "burst"], rig["other/app", "memory.min"]) == (0, GIB // 2)


@pytest.mark.parametrize("layout", ["v2-systemd", "v1-real"])
def test_a_cgroup_that_vanishes_between_plan_and_write_is_routine(make_rig, monkeypatch, layout):
    rig = make_rig({"job": JOB, "other": JOB}, layout=layout)
    folder = rig.node.file("job/main", "cpu/x", "x").parent

    def write_after_removal(_write, proceed):
        if folder.exists():
            folder.rmdir() if layout == "v1-real" else shutil.rmtree(folder)
        proceed()

    intercept_writes(monkeypatch, write_after_removal)
    for _ in range(6):
        rig.tick()
        assert rig.warnings == ""
    assert rig["other/main", "quota"] == 50_000


def test_a_new_cgroup_at_the_same_path_does_not_inherit_the_journal(make_rig):
    rig = make_rig({"job": JOB}, layout="v1-real")
    rig.tick()
    folder = rig.node.file("job/main", "cpu/x", None).parent
    folder.rmdir()
    folder.mkdir()
    rig["job/main", "shares"] = 512  # by chance, the value that we had written

    rig.restore()

    assert rig["job/main", "shares"] == 512


def test_a_refused_write_is_named_retried_and_holds_up_no_other(make_rig):
    rig = make_rig({"job": JOB}, layout="v1-real")
    rig["job/main", "burst"] = 90_000  # the kernel refuses a quota below this

    rig.tick()
    assert "refuses cpu.cfs_quota_us of default/job/main" in rig.warnings
    assert (rig["job/main", "shares"], rig["job/main", "memory.max"]) == (512, 2 * GIB)

    rig["job/main", "burst"] = 0
    rig.tick(4)
    assert (rig["job/main", "quota"], rig.warnings) == (50_000, "")
    rig.restore()
    assert rig.changed() == {}


def test_a_file_that_the_kernel_lacks_is_named_once(make_rig):
    rig = make_rig({"web": WEB, "other": WEB}, host={"lacks": ["burst"]}, nodeslo=BURST)
    rig.tick()

    [notice] = rig.status.notices
    assert (notice.setting, notice.features) == ("cpu.max.burst", ("CPUBurst",))
    assert "Linux 5.14" in notice.message


def test_a_missing_file_that_two_policies_ask_for_in_different_pods_is_one_notice(make_rig):
    def asking(name, position):
        def decide(snapshot, _state):
            return Outcome((Target(snapshot.pods[position].cgroup, CPU_BURST_US, 1000, "why"),))

        return Feature(name=name, gates=(Gate(name),), decide=decide)

    features = [asking("Zed", 0), asking("Abe", 1)]
    rig = make_rig({"web": WEB, "other": WEB}, host={"lacks": ["burst"]}, gates=["Zed", "Abe"], features=features)
    rig.tick()

    assert [notice.features for notice in rig.status.notices] == [("Abe", "Zed")]


def test_a_bug_in_planning_one_pod_is_reported_as_ours_with_one_traceback(make_rig, monkeypatch, caplog):
    rig, plan = make_rig({"job": JOB, "other": JOB}), Planner.plan
    with monkeypatch.context() as patch:
        broken = rig.node.dirs["job"]
        patch.setattr(
            Planner, "plan", lambda self, scope, *more: 1 / 0 if scope == broken else plan(self, scope, *more)
        )
        rig.tick(9)

    assert [(notice.reason, notice.features) for notice in rig.status.notices] == [("PolicyFailed", ("BatchResource",))]
    assert [record.exc_info[0] for record in caplog.records if record.exc_info] == [ZeroDivisionError]
    assert (rig["job", "quota"], rig["other", "quota"]) == ("max", 50_000)
    rig.tick(4)
    assert (rig["job", "quota"], rig.warnings) == (50_000, "")


def test_garbage_in_one_file_spoils_only_that_file(make_rig):
    rig = make_rig({"job": JOB})
    rig.node.file("job/main", None, "memory.max").write_text("lots\n")

    rig.tick()

    assert [("memory.max is left alone" in n.text, n.features) for n in rig.status.notices] == [
        (True, ("BatchResource",))
    ]
    assert (rig["job/main", "quota"], rig["job", "memory.max"]) == (50_000, 2 * GIB)


def test_a_dry_run_tells_each_write_once_and_changes_nothing(make_rig):
    rig = make_rig({"web": WEB, "job": JOB}, nodeslo=BURST).start(dry_run=True)

    planned = rig.tick(20)

    assert len(planned) == rig.status.planned_writes == 8
    assert (rig.changed(), list(rig.state_dir.iterdir())) == ({}, [])
    assert [(w.path, w.new) for w in rig.start().tick()] == [(w.path, w.new) for w in planned]
