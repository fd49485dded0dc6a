"""The pressure guard for CPU, through the whole pipeline, on made-up counters."""

import shutil

import psutil
import pytest

from tests.conformance.play import overlay
from tests.support.guarding import GUARD, JOB, OUTSIDE, PROXY, WEB, Guarded
from tests.support.rig import PAUSED

SUPPRESS = {"resourceUsedThresholdWithBE": {"enable": True, "cpuSuppressPolicy": "cfsQuota"}}


def test_while_no_service_waits_batch_pods_are_only_made_idle(make_rig):
    node = Guarded(make_rig, {"job": JOB, "proxy": PROXY})
    node.fast_polls(30)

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


def test_one_beat_of_waiting_halves_what_batch_work_uses_and_says_why(make_rig):
    node = Guarded(make_rig, {"job": JOB})

    node.fast_polls(1, waited_ms=25)

    [write] = node.rig.status.writes
    assert node.rig["@besteffort", "quota"] == pytest.approx(400_000, abs=10)
    assert write.reason == "default/web waited 25 ms for a CPU while it ran 100 ms: batch work may use 4000m"


def test_time_that_a_hypervisor_took_is_not_held_against_batch_work(make_rig, monkeypatch):
    node = Guarded(make_rig, {"job": JOB})
    times = psutil.cpu_times
    monkeypatch.setattr(psutil, "cpu_times", lambda: times()._replace(steal=16 * 0.025))  # 25 ms of each CPU

    node.fast_polls(1, waited_ms=50)
    assert node.rig["@besteffort", "quota"] == "max"

    node.fast_polls(1, waited_ms=25)
    assert node.rig["@besteffort", "quota"] == pytest.approx(400_000, abs=10)


def test_the_cut_is_lifted_after_the_waiting_has_ended(make_rig):
    node = Guarded(make_rig, {"job": JOB})
    node.fast_polls(1, waited_ms=25)

    node.fast_polls(100)

    assert node.rig["@besteffort", "quota"] == "max"


def test_the_tiers_other_pods_keep_their_use_and_headroom_above_the_floor(make_rig):
    node = Guarded(make_rig, {"job": JOB, "proxy": PROXY})

    node.fast_polls(3, waited_ms=90)

    assert node.rig["@besteffort", "quota"] == pytest.approx(80_000 + 30_000 + 10_000, abs=200)


def test_a_batch_pod_among_the_services_loses_its_weight_and_is_cut_by_its_containers(make_rig):
    node = Guarded(make_rig, {"job": OUTSIDE})

    node.fast_polls(1, waited_ms=25)

    assert node.rig.changed().keys() == {("job", "shares"), ("job/main", "quota")}
    assert (node.rig["job", "shares"], node.rig["job/main", "quota"]) == (1, pytest.approx(400_000, abs=10))


def test_a_pods_pause_does_not_stop_the_guard_but_the_nodes_does(make_rig):
    node = Guarded(make_rig, {"job": overlay(OUTSIDE, PAUSED)})
    node.fast_polls(1, waited_ms=25)
    halved = node.rig["job/main", "quota"]
    assert halved != "max"

    node.rig.edit(node=PAUSED).tick()
    node.fast_polls(5, waited_ms=90)

    assert node.rig["job/main", "quota"] == halved


def test_with_suppression_the_smaller_quota_rules(make_rig):
    node = Guarded(make_rig, {"job": JOB}, nodeslo=GUARD | SUPPRESS)
    budget_us = pytest.approx(640_000, abs=17_000)  # 65% of 16 cores, less the service's 4
    assert node.rig["@besteffort", "quota"] == budget_us

    node.fast_polls(1, waited_ms=25)
    assert node.rig["@besteffort", "quota"] == pytest.approx(400_000, abs=10)

    node.fast_polls(100)
    assert node.rig["@besteffort", "quota"] == budget_us


@pytest.mark.parametrize("pods", [{}, {"job": overlay(JOB, {"containers": {"main": {"uses": {"cpu": 0}}}})}])
def test_there_are_no_beats_without_batch_work(make_rig, pods):
    node = Guarded(make_rig, pods)
    node.rig.tick(61)

    assert not node.rig.pipeline.polling_fast


def test_turning_it_off_in_mid_cut_undoes_everything(make_rig):
    node = Guarded(
        make_rig, {"job": overlay(JOB, {"containers": {"main": {"requests": {"batch-cpu": 0}}}}), "other": OUTSIDE}
    )
    node.fast_polls(1, waited_ms=90)
    assert node.rig["@besteffort", "quota"] != "max"

    node.rig.edit(nodeslo={}).tick()

    assert node.rig.changed() == {}
    assert not node.rig.pipeline.polling_fast


def test_without_psi_or_the_hosts_threads_it_says_that_it_is_blind(make_rig):
    rig = make_rig({"web": WEB, "job": JOB}, gates=("PressureGuard",), nodeslo=GUARD, host={"psi": False})
    rig.tick(2)
    rig.pipeline.fast_poll()
    rig.tick()

    assert "needs hostPID" in rig.warnings
