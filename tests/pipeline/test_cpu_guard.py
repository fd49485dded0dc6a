"""The pressure guard for CPU, through the whole pipeline, on made-up counters."""

import shutil
import statistics

import psutil
import pytest

from tests.conformance.play import overlay
from tests.support.guarding import GUARD, JOB, OUTSIDE, PROXY, WEB, Guarded
from tests.support.rig import PAUSED

SUPPRESS = {"resourceUsedThresholdWithBE": {"enable": True, "cpuSuppressPolicy": "cfsQuota"}}


def test_while_no_service_waits_batch_pods_are_only_made_idle(make_rig):
    node = Guarded(make_rig, {"job": JOB, "proxy": PROXY})
    node.run(30)

    assert {key for key in node.rig.changed() if key[1] != "shares"} == {("job", "idle")}


@pytest.mark.parametrize(
    ("gone", "idle"),
    [(["job/main"], 1), (["job/main", "job/@sandbox"], 0)],
    ids=["its container restarts", "the kubelet is yet to start it"],
)
def test_a_batch_pod_is_idle_once_the_runtime_has_begun_on_it(make_rig, gone, idle):
    rig = Guarded(make_rig, {"job": JOB}).rig
    del rig.node.use["job/main"]
    for target in gone:
        shutil.rmtree(rig.node.file(target, None, "cpu.max").parent)

    rig.edit().tick(2)

    assert rig["job", "idle"] == idle


def test_a_trial_cuts_to_the_floor_and_says_why(make_rig):
    node = Guarded(make_rig, {"job": JOB})

    node.until_a_trial()

    [write] = node.rig.status.writes
    assert node.rig["job/main", "quota"] == 80_000
    assert write.reason == (
        "a trial of whether a cut helps default/web, whose work takes 30% longer by waiting for a CPU: "
        "batch work may use 800m"
    )


def test_a_cut_that_does_not_help_lasts_a_second(make_rig):
    node = Guarded(make_rig, {"job": JOB})

    allowed = node.run(120, own_ms=300)

    assert (allowed.count(0.8), allowed.count(16), node.rig["job/main", "quota"]) == (1, 119, "max")


def test_a_cut_that_helps_stays_until_the_harm_ends(make_rig):
    node = Guarded(make_rig, {"job": JOB})
    node.run(12, harm_ms=400)

    # Beside the floor it waits 4%, so it is to wait 14.4% at most, which it does beside 2.88 cores.
    assert 2.2 < statistics.median(node.run(40, harm_ms=400)) < 3.2
    assert node.run(20)[-1] == 16
    assert node.rig["job/main", "quota"] == "max"


def test_waiting_that_is_long_only_beside_tiny_requests_brings_no_trial(make_rig):
    """It waits twice as long as it runs, which is 4% of the time."""
    node = Guarded(make_rig, {"job": JOB, "web": overlay(WEB, {"containers": {"app": {"uses": {"cpu": 0.02}}}})})

    assert set(node.run(30, harm_ms=40)) == {16}


def test_time_that_a_hypervisor_took_is_not_held_against_batch_work(make_rig, monkeypatch):
    node = Guarded(make_rig, {"job": JOB})
    times, began_s = psutil.cpu_times, node.rig.now_s
    monkeypatch.setattr(psutil, "cpu_times", lambda: times()._replace(steal=16 * 0.15 * (node.rig.now_s - began_s)))

    assert set(node.run(20, own_ms=300)) == {16}
    assert min(node.run(8, own_ms=600)) == 0.8


@pytest.mark.parametrize("layout", ["v2-systemd", "v1-cgroupfs"])
def test_busy_pods_share_a_cut_by_their_requests_and_nothing_else_is_throttled(make_rig, layout):
    def job(millicores, cores):
        return overlay(JOB, {"containers": {"main": {"requests": {"batch-cpu": millicores}, "uses": {"cpu": cores}}}})

    pods = {"large": job(3000, 4), "small": job(1000, 4), "resting": job(4000, 0), "proxy": PROXY}
    node = Guarded(make_rig, pods, layout=layout)

    node.until_a_trial()

    quotas = {target: int(value) for (target, knob), value in node.rig.changed().items() if knob == "quota"}
    assert quotas == {"large/main": 60_000, "small/main": 20_000, "resting/main": 40_000}


def test_a_pod_gains_nothing_by_more_containers(make_rig):
    def worker(millicores):
        return {"requests": {"batch-cpu": millicores}, "uses": {"cpu": 2}}

    node = Guarded(make_rig, {"job": {"qos": "BE", "containers": {"a": worker(3000), "b": worker(1000)}}})

    node.until_a_trial()

    assert (node.rig["job/a", "quota"], node.rig["job/b", "quota"]) == (60_000, 20_000)


def test_a_large_pod_that_is_nearly_idle_leaves_its_share_to_the_busy(make_rig):
    large = overlay(JOB, {"containers": {"main": {"requests": {"batch-cpu": 14000}, "uses": {"cpu": 0.05}}}})
    node = Guarded(make_rig, {"job": JOB, "large": large})

    node.until_a_trial()

    assert node.rig["job/main", "quota"] == pytest.approx(75_000, abs=10)


def test_a_cut_does_not_stay_on_a_pod_whose_object_has_gone(make_rig):
    node = Guarded(make_rig, {"job": overlay(JOB, {"containers": {"main": {"limits": {"batch-cpu": 2000}}}})})
    node.until_a_trial()

    node.rig.node.file("job/main", None, "cgroup.procs").write_text("4242\n")
    node.rig.edit(pods={"job": None}).tick()

    assert (node.rig["job/main", "quota"], node.rig["job", "quota"]) == ("max", 200_000)


def test_a_batch_pod_among_the_services_loses_its_weight_and_is_cut_too(make_rig):
    node = Guarded(make_rig, {"job": OUTSIDE})

    node.until_a_trial()

    assert node.rig.changed().keys() == {("job", "shares"), ("job/main", "quota")}
    assert (node.rig["job", "shares"], node.rig["job/main", "quota"]) == (1, 80_000)


def test_a_pods_pause_does_not_stop_the_guard_but_the_nodes_does(make_rig):
    node = Guarded(make_rig, {"job": overlay(OUTSIDE, PAUSED)})
    node.until_a_trial()
    assert node.rig["job/main", "quota"] == 80_000
    node.run(400)

    node.rig.edit(node=PAUSED).tick()

    assert (set(node.run(20, harm_ms=900)), node.rig["job/main", "quota"]) == ({16}, "max")


def test_suppression_bounds_the_tier_and_the_guard_cuts_below_it(make_rig):
    node = Guarded(make_rig, {"job": JOB}, nodeslo=GUARD | SUPPRESS)

    node.until_a_trial()

    budget_us = pytest.approx(640_000, abs=17_000)  # 65% of 16 cores, less the service's 4
    assert (node.rig["@besteffort", "quota"], node.rig["job/main", "quota"]) == (budget_us, 80_000)


def test_batch_work_that_uses_next_to_nothing_is_not_tried(make_rig):
    node = Guarded(make_rig, {"job": overlay(JOB, {"containers": {"main": {"uses": {"cpu": 0.9}}}})})

    assert set(node.run(20, own_ms=900)) == {16}


@pytest.mark.parametrize("layout", ["v2-systemd", "v1-cgroupfs"])
@pytest.mark.parametrize(
    "end",
    [
        pytest.param(lambda rig: rig.pipeline.withdraw(), id="the agent stops"),
        pytest.param(lambda rig: rig.start().tick(), id="the next agent starts after a crash"),
        pytest.param(lambda rig: rig.edit(nodeslo={}).tick(), id="it is turned off"),
        pytest.param(lambda rig: rig.edit(node=PAUSED).tick(), id="the Node is paused"),
        pytest.param(lambda rig: rig.edit(node=PAUSED).start().tick(), id="it is paused after a crash"),
    ],
)
def test_a_cut_does_not_outlast_the_guard(make_rig, end, layout):
    limited = overlay(JOB, {"containers": {"main": {"limits": {"batch-cpu": 2000}}}})
    node = Guarded(make_rig, {"job": limited, "other": OUTSIDE}, layout=layout)
    node.until_a_trial()
    assert (node.rig["job/main", "quota"], node.rig["other/main", "quota"]) == (40_000, 40_000)

    end(node.rig)

    assert node.rig["job/main", "quota"] == 200_000
    assert ("other/main", "quota") not in node.rig.changed()


@pytest.mark.parametrize(("nodeslo", "warns"), [(GUARD, True), ({}, False)], ids=["written as on", "by default"])
def test_without_psi_or_the_hosts_threads_it_says_that_it_is_blind(make_rig, nodeslo, warns):
    fields = {"nodeslo": nodeslo, "host": {"psi": False}, "node": {"allocatable": {"kubernetes.io/batch-cpu": "9000"}}}
    rig = make_rig({"web": WEB, "job": JOB}, gates=("PressureGuard",), **fields)

    rig.tick(3)

    assert ("needs hostPID" in rig.warnings) == warns
