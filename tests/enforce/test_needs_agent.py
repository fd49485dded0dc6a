"""A value that holds services back stands only while a daemon is there to lift it."""

import pytest

from cgroups.knobs import MEMORY_MAX
from koordlet.model.feature import Feature, Gate
from koordlet.model.outcome import MergeOp, Outcome, Target
from koordlet.model.snapshot import Intervals
from tests.support.rig import GIB, JOB, PAUSED, Rig

ROOT, TIER = ("@root", "memory.max"), ("@besteffort", "memory.max")
MOOD = "koordinator.sh/mood"  # the agent keeps only Koordinator's annotations of a Node


@pytest.fixture
def rig(tmp_path):
    def decide(snapshot, _state):
        mood = snapshot.node.metadata.annotations.get(MOOD)
        if mood == "failing":
            raise RuntimeError
        line = Target(snapshot.tiers.root, MEMORY_MAX, 20 * GIB, "a line", MergeOp.AT_MOST, needs_agent=True)
        other = Target(snapshot.tiers.best_effort, MEMORY_MAX, 8 * GIB, "a limit", MergeOp.AT_MOST)
        return Outcome(undecided=True) if mood == "undecided" else Outcome((line, other))

    made = Rig(
        tmp_path / "node",
        {"job": JOB},
        gates=["Line"],
        features=[Feature(name="Line", gates=(Gate("Line"),), decide=decide)],
    )
    yield made
    made.close()


@pytest.mark.parametrize("node", [PAUSED, {"annotations": {MOOD: "failing"}}], ids=str)
def test_it_goes_when_nobody_would_make_room_under_it(rig, node):
    rig.tick()
    assert rig[ROOT] == 20 * GIB

    rig.edit(node=node).tick()

    assert rig.changed().keys() == {TIER}


@pytest.mark.parametrize("node", [{}, {"annotations": {MOOD: "undecided"}}], ids=str)
def test_it_goes_with_the_daemon_whatever_holds(rig, node):
    rig.tick()
    rig.edit(node=node).tick()
    assert rig[ROOT] == 20 * GIB

    rig.pipeline.withdraw()

    assert rig.changed().keys() == {TIER}


def test_a_single_pass_does_not_write_it(rig):
    rig.start(intervals=Intervals(single_pass=True)).tick()

    assert rig.changed().keys() == {TIER}


def test_a_plan_shows_it(rig):
    writes = rig.start(dry_run=True, intervals=Intervals(single_pass=True)).tick()

    assert {write.reason for write in writes} == {"a line", "a limit"}


def test_it_goes_when_an_agent_starts_on_a_paused_node_and_has_no_target_yet(rig):
    rig.tick()
    rig.kill()

    rig.edit(node={"annotations": PAUSED["annotations"] | {MOOD: "undecided"}}).start().tick()

    assert rig.changed().keys() == {TIER}


@pytest.mark.parametrize("layout", ["v2-systemd", "v1-cgroupfs"])
def test_a_stopping_agent_gives_a_tier_anothers_lower_quota_back(make_rig, layout):
    suppression = {"resourceUsedThresholdWithBE": {"enable": True, "cpuSuppressPolicy": "cfsQuota"}}
    job = {"containers": {"main": {"limits": {"batch-cpu": 1500}}}}
    rig = make_rig({"job": job}, layout=layout, nodeslo=suppression, gates=["BatchResource", "BECPUSuppress"])
    rig["@besteffort", "quota"] = 100_000
    for _ in range(5):
        rig.tick()
    assert rig["@besteffort", "quota"] > rig["job/main", "quota"] == 150_000

    rig.pipeline.withdraw()

    assert rig["@besteffort", "quota"] == 100_000
    assert rig["job/main", "quota"] == (150_000 if layout == "v2-systemd" else 100_000)  # v1 allows none above it
