"""The order of the capacity updates and the evictions."""

import threading
from unittest.mock import Mock

import pytest

from koordlet.agent.publisher import Publisher
from koordlet.agent.wiring import Cluster
from koordlet.api.names import BATCH_CPU
from koordlet.api.notices import Subject
from koordlet.cluster.evictions import Evictions
from koordlet.model.cluster import ClusterState, ExtendedResources, Inputs
from koordlet.model.evictions import Answer, Eviction, Verdict
from koordlet.model.status import Status
from koordlet.testing import container, node, pod
from tests.support.builders import snapshot

STATE = ClusterState(node(), tuple(pod(name, container(batch_cpu=500)) for name in ("victim", "other")))


def evict(sync, send):
    cluster = Cluster(Mock(inputs=lambda: Inputs(STATE)), Mock(sync=sync), evictions=Evictions(send))
    jobs = []
    publisher = Publisher("node-1", cluster, None, Mock(), jobs.append)
    victim = Eviction(Subject.of("Pod", STATE.pods[0].metadata), "test", "", 1)
    publisher.post(
        Status(offer=ExtendedResources({BATCH_CPU: 0}, reasons={BATCH_CPU: "busy"}), evictions=(victim,)), STATE, 0
    )
    jobs.pop(0)()
    return jobs


@pytest.mark.parametrize(
    ("answer", "held_after"), [(Answer(Verdict.EVICTED), 500), (Answer(Verdict.REFUSED, "no"), 1000)]
)
def test_capacity_falls_before_the_eviction_and_comes_back_after_a_refusal(answer, held_after):
    calls = []

    later = evict(
        lambda _node, _offer, held, **_: calls.append(held[BATCH_CPU]) or (), lambda _: calls.append("evict") or answer
    )
    later[-1]()

    assert calls == [500, "evict", held_after]


def test_a_capacity_update_that_hangs_does_not_hold_the_eviction_up():
    evicted, gave_up = threading.Event(), []

    evict(
        lambda *_, **__: gave_up.append(not evicted.wait(30)) or (), lambda _: evicted.set() or Answer(Verdict.EVICTED)
    )

    assert evicted.is_set()
    assert not any(gave_up)


def test_a_halt_needs_no_tick_and_ends_with_its_cause():
    offered = []
    publisher = Mock(sync=lambda _node, offer, *_, **__: offered.append(offer.amounts[BATCH_CPU]) or ())
    publisher = Publisher(
        "node-1", Cluster(Mock(inputs=lambda: Inputs(STATE)), publisher), None, Mock(), lambda job: job()
    )
    status = Status(offer=ExtendedResources({BATCH_CPU: 9000}, reasons={BATCH_CPU: "idle"}))

    publisher.post(status, STATE, 0)
    publisher.halt("the agent is stalled")
    publisher.post(status, STATE, 10)
    publisher.halt("")
    publisher.post(status, STATE, 20)

    assert offered == [9000, 1000, 1000, 9000]


def test_events_are_no_part_of_the_job_that_lowers_capacity():
    jobs, cluster = [], Cluster(Mock(inputs=lambda: Inputs(STATE)), Mock(sync=Mock(return_value=())), Mock())
    Publisher("node-1", cluster, None, Mock(), jobs.append).post(Status(offer=ExtendedResources()), None, 0)

    done = []
    for job in jobs:
        job()
        done.append((cluster.recorder.flush.call_count, cluster.publisher.sync.call_count))

    assert done == [(1, 0), (1, 1)]


def test_a_raise_may_go_at_once_after_a_change_of_settings_or_a_halt():
    cluster = Cluster(Mock(inputs=lambda: Inputs(STATE)), Mock(sync=Mock(return_value=())))
    publisher, allowed = Publisher("node-1", cluster, None, Mock(), lambda job: job()), []

    for step, (percent, halt) in enumerate([(60, ""), (60, ""), (80, ""), (80, "stalled"), (80, "")]):
        settings = snapshot(config={"colocation-config": {"cpuReclaimThresholdPercent": percent}})
        cluster.publisher.reset_mock()
        publisher.halt(halt)
        publisher.post(Status(snapshot=settings, offer=ExtendedResources({BATCH_CPU: step})), STATE, step)
        allowed.append(cluster.publisher.allow_raise.called)

    assert allowed == [True, False, True, True, True]
