"""An edit plans a settled pod's files only in part. The rest must stay watched, and be undone."""

import os

import pytest

from tests.conformance.play import overlay
from tests.support.rig import GIB, JOB, PROTECT, WEB

BURST, MIN = ("web/app", "burst"), ("web/app", "memory.min")
SETTLED_S, RESYNC_S = 12, 6


def spec(burst_percent, min_percent=50):
    memory = {"resourceQOSStrategy": {"lsClass": {"memoryQOS": {"minLimitPercent": min_percent}}}}
    burst = {"cpuBurstStrategy": {"policy": "cpuBurstOnly", "cpuBurstPercent": burst_percent}}
    return overlay(PROTECT, memory) | burst


@pytest.fixture
def rig(make_rig):
    made = make_rig({"web": WEB, "job": JOB}, nodeslo=spec(100))
    made.tick(SETTLED_S)
    return made


@pytest.mark.parametrize("overwritten", [BURST, MIN])
@pytest.mark.parametrize("ticks_after_the_edit", [0, 1, SETTLED_S])
@pytest.mark.parametrize(("edit", "wanted"), [(spec(50), (100_000, GIB // 2)), (spec(100, 25), (200_000, GIB // 4))])
def test_what_is_overwritten_around_an_edit_is_repaired(rig, edit, wanted, overwritten, ticks_after_the_edit):
    rig.edit(nodeslo=edit).tick(ticks_after_the_edit)

    rig[overwritten] = 0
    rig.tick(RESYNC_S)

    assert (rig[BURST], rig[MIN]) == wanted
    assert rig.tick(RESYNC_S) == []


def test_everything_is_undone_after_several_edits(rig):
    for edit in (spec(50), spec(50, 25), spec(80, 75)):
        rig.edit(nodeslo=edit).tick()
    assert (rig[BURST], rig[MIN]) == (160_000, GIB * 3 // 4)

    assert (rig.restore()[1], rig.changed()) == (True, {})


def test_only_counters_stay_open(rig):
    links = (os.path.realpath(f"/proc/self/fd/{number}") for number in os.listdir("/proc/self/fd"))
    names = {os.path.basename(link) for link in links if link.startswith(str(rig.roots.cgroup))}

    assert names.isdisjoint({"cpu.max", "cpu.max.burst", "cpu.weight", "memory.min", "memory.max"})
