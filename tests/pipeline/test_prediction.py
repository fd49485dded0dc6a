"""The whole tick, on a node of 16 CPUs whose service requests 4 and uses 1."""

import pytest

from koordlet.api.names import BATCH_CPU, MID_CPU, MID_MEMORY
from tests.support.builders import GI
from tests.support.forecasting import predictor

WEB = {"containers": {"app": {"requests": {"cpu": 4, "memory": "8Gi"}, "uses": {"cpu": 1, "memory": "1Gi"}}}}
WITH_MID = {"colocation-config": {"enable": True, "midMemoryThresholdPercent": 50}}
RECLAIMABLE = {MID_CPU: 4000 - 1166, MID_MEMORY: 8 * GI - (1097586419 + 5 * 2**20) * 11 // 10}


def mid(rig):
    return {name: rig.status.offer.amounts[name] for name in RECLAIMABLE}


def test_mid_capacity_comes_after_a_minute_and_is_there_at_once_after_a_restart(make_rig):
    rig = make_rig({"web": WEB}, config=WITH_MID, nodeslo=predictor("daily"))

    rig.tick(55)
    assert mid(rig) == dict.fromkeys(RECLAIMABLE, 0)
    rig.tick(15)
    assert mid(rig) == RECLAIMABLE
    assert rig.status.offer.amounts[BATCH_CPU] == pytest.approx(9600 - 1000 - 2834, abs=2)
    assert "too little history for the daily predictor" in rig.status.offer.reasons[BATCH_CPU]

    rig.start().tick(2)
    assert (mid(rig), rig.warnings) == (RECLAIMABLE, "")

    rig.edit(config={"colocation-config": {"enable": False}}).tick()
    assert (rig.status.offer.amounts, rig.status.gauges) == ({}, ())


def test_a_mid_pod_is_limited_but_not_idled_or_starved(make_rig):
    limits = {MID_CPU: 3000, MID_MEMORY: "2Gi"}
    pods = {
        "web": {"containers": {"app": {"requests": {"cpu": 14}, "uses": {"cpu": 12}}}},
        "stream": {"containers": {"main": {"limits": limits, "uses": {"cpu": 3}}}},
        "job": {"containers": {"main": {"limits": {"batch-cpu": 8000}, "uses": {"cpu": 1}}}},
    }
    nodeslo = {
        "resourceUsedThresholdWithBE": {"enable": True, "cpuSuppressPolicy": "cfsQuota"},
        "extensions": {"koordlet": {"pressureGuard": {"enable": True}}},
    }
    gates = ("BatchResource", "BECPUSuppress", "PressureGuard")
    rig = make_rig(pods, layout="v2-cgroupfs", nodeslo=nodeslo, gates=gates)

    rig.tick(4)

    for target in ("stream", "stream/main"):
        assert [rig[target, knob] for knob in ("quota", "memory.max", "idle")] == [300_000, 2 * GI, 0]
    assert rig["job", "idle"] == 1
    assert rig["@besteffort", "quota"] >= 300_000, "the services alone are over the threshold"
    rig.restore()
    assert rig.changed() == {}
