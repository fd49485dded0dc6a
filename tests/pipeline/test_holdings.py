"""No figure is below what pods hold, and an agent that cannot enforce offers no more than that.

The node has 16 CPUs and 32Gi. Its one job holds 500m and 2Gi.
"""

import errno
import json
import tempfile
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from koordlet.api import names
from koordlet.api.notices import Subject
from koordlet.features import FEATURES
from koordlet.features.capacity.holdings import held_by
from koordlet.model.evictions import Attempt, Eviction, Verdict
from koordlet.model.outcome import Outcome
from koordlet.testing import container, pod
from tests.support.rig import GIB, JOB, PAUSED

HELD = {names.BATCH_CPU: 500, names.BATCH_MEMORY: 2 * GIB}
IDLE = {names.BATCH_CPU: 9600, names.BATCH_MEMORY: 32 * GIB - 32 * GIB * 35 // 100}
BUSY = {"containers": {"app": {"uses": {"cpu": 15, "memory": "22Gi"}}}}
TAKEN = {"allocations": [{"priority": "koord-batch", "resources": IDLE}]}


def colocation(**more):
    return {"colocation-config": {"enable": True, **more}}


def published(amounts, origin=IDLE, **annotations):
    recorded = json.dumps({"resources": {name: str(amount) for name, amount in origin.items()}})
    marks = {names.PUBLISHED_BY_AGENT: "true", names.ORIGIN_ALLOCATABLE: recorded}
    return {"allocatable": amounts, "annotations": marks | annotations}


def offered(rig, seconds=2):
    rig.tick(seconds)
    offer = rig.status.offer
    assert {name: sum(term.amount for term in terms) for name, terms in offer.terms.items()} == offer.amounts
    return offer.amounts


@pytest.mark.parametrize(
    ("pods", "case"),
    [
        pytest.param({"web": BUSY}, {}, id="an overloaded node"),
        pytest.param({}, {"config": colocation(batchCPUThresholdPercent=0, batchMemoryThresholdPercent=1)}, id="caps"),
        pytest.param({}, {"node": {"annotations": {names.THIRD_PARTY_ALLOCATIONS: TAKEN}}}, id="third parties"),
        pytest.param({}, {"config": colocation(enable=False), "node": published(IDLE)}, id="colocation off"),
        pytest.param({}, {"gates": ("BatchResource",), "node": published(IDLE)}, id="gate closed"),
        pytest.param({}, {"node": {"allocatable": dict.fromkeys(HELD, 0)}}, id="a restart, on a lower figure"),
        pytest.param({}, {"node": PAUSED}, id="paused"),
    ],
)
def test_the_figure_stands_at_what_pods_hold(make_rig, pods, case):
    assert offered(make_rig({"job": JOB, **pods}, **{"config": colocation()} | case)) == HELD


@pytest.mark.parametrize("case", [{"config": colocation(enable=False)}, {"gates": ("BatchResource",)}])
def test_when_it_is_off_the_figure_goes_with_the_last_pod_and_anothers_is_left_alone(make_rig, case):
    ours = make_rig({"job": JOB}, node=published(IDLE), **case)
    theirs = make_rig({"job": JOB}, node={"allocatable": IDLE}, **case)

    assert (offered(ours), offered(ours.edit(pods={"job": None})), offered(theirs)) == (HELD, {}, {})


def test_after_a_long_time_without_samples_pods_keep_what_they_hold(make_rig):
    rig = make_rig({"job": JOB}, config=colocation(degradeTimeMinutes=1), node=published(IDLE))
    (rig.node.root / "proc/meminfo").unlink()

    assert offered(rig, 70) == HELD


@pytest.mark.parametrize(("origin", "expected"), [(IDLE, IDLE), (dict.fromkeys(HELD, 0), HELD)])
def test_the_next_agent_goes_back_to_the_last_ones_figure_at_once_and_no_further(make_rig, origin, expected):
    assert offered(make_rig({"job": JOB}, config=colocation(), node=published(HELD, origin))) == expected


@pytest.mark.parametrize("policy", ["BatchResource", "BatchCapacity", "MemoryGuard"])
def test_nothing_more_is_offered_while_a_policy_that_lending_needs_fails(make_rig, policy):
    features = [replace(each, decide=lambda *_: 1 / 0) if each.name == policy else each for each in FEATURES]
    gates = ("BatchResource", "BatchCapacity", "PressureGuard")

    rig = make_rig({"job": JOB}, config=colocation(), node=published(IDLE), features=features, gates=gates)

    assert offered(rig) == HELD


def test_nothing_more_is_offered_while_the_state_folder_is_full_though_no_write_is_due(make_rig, monkeypatch):
    def full(**_):
        raise OSError(errno.ENOSPC, "No space left on device")

    rig = make_rig({"job": JOB}, config=colocation())
    assert offered(rig) == IDLE

    with monkeypatch.context() as patch:
        patch.setattr(tempfile, "TemporaryFile", full)
        assert offered(rig, 5) == HELD
        assert "no more batch capacity is offered" in rig.warnings
    assert offered(rig, 5) == IDLE


def test_nothing_more_is_offered_while_the_journal_itself_cannot_be_replaced(make_rig):
    rig = make_rig({"job": JOB}, config=colocation())
    (obstacle := rig.state_dir / "journal.tmp").mkdir()

    assert offered(rig, 6) == HELD
    obstacle.rmdir()
    assert offered(rig, 5) == IDLE


def test_the_figure_falls_in_the_tick_that_chooses_a_victim(make_rig):
    chosen = []

    def evict(_snapshot, _state):
        return Outcome(evictions=tuple(Eviction(each, "test", "", 1) for each in chosen))

    features = [replace(each, decide=evict) if each.name == "CPUBurst" else each for each in FEATURES]
    rig = make_rig({"web": BUSY, "job": JOB, "other": JOB}, config=colocation(), features=features)
    assert offered(rig) == {name: 2 * amount for name, amount in HELD.items()}

    chosen.append(Subject.of("Pod", rig.state.pods[0].metadata))

    assert offered(rig.edit(node={"labels": {"any": "change"}}), 1) == HELD
    assert rig.status.evictions


def job(**fields):
    return pod("job", container(batch_cpu=500, mid_memory=7), **fields)


@pytest.mark.parametrize(
    ("verdict", "counts"),
    [(Verdict.PENDING, False), (Verdict.EVICTED, False), (Verdict.REFUSED, True), (Verdict.FAILED, True)],
)
def test_a_victim_counts_again_if_it_runs_on(verdict, counts):
    subject = Subject.of("Pod", job().metadata)

    held = held_by([job()], {subject: Attempt(Eviction(subject, "test", "", 1), verdict, 0)})

    assert held == ({names.BATCH_CPU: 500, names.MID_MEMORY: 7} if counts else {})


@pytest.mark.parametrize(
    ("holder", "counts"),
    [
        pytest.param(job(status={"phase": "Pending"}), True, id="bound, and yet to be admitted"),
        pytest.param(job(status={"phase": "Succeeded"}), False, id="ended"),
        pytest.param(
            replace(job(), metadata=replace(job().metadata, deletion_timestamp=datetime.now(UTC))),
            False,
            id="terminating",
        ),
    ],
)
def test_which_pods_count(holder, counts):
    assert bool(held_by([holder], {})) == counts


@pytest.mark.parametrize(
    ("policy", "exit_codes", "counts"),
    [
        pytest.param("Never", {"init": 0, "a": 0, "b": 137}, False, id="all have ended"),
        pytest.param("Never", {"init": 0, "a": 0}, True, id="one runs on"),
        pytest.param("Never", {"init": 1}, False, id="an init container has failed"),
        pytest.param("Never", {"sidecar": 1}, True, id="a sidecar is restarted"),
        pytest.param("OnFailure", {"init": 0, "a": 0, "b": 0}, False, id="all have succeeded"),
        pytest.param("OnFailure", {"init": 0, "a": 0, "b": 1}, True, id="one will be tried again"),
        pytest.param("Always", {"init": 0, "a": 0, "b": 0}, True, id="all will be restarted"),
    ],
)
def test_a_pod_stops_counting_when_its_containers_end_and_before_its_phase_says_so(policy, exit_codes, counts):
    ended = [{"name": name, "state": {"terminated": {"exitCode": code}}} for name, code in exit_codes.items()]
    holder = pod(
        "job",
        container("a", batch_cpu=500),
        container("b"),
        init=[container("init"), container("sidecar", sidecar=True)],
        restartPolicy=policy,
        status={"phase": "Running", "containerStatuses": ended},
    )

    assert bool(held_by([holder], {})) == counts
