"""The queue between the tick and the API server, and the metrics of its verdicts."""

import threading
from unittest.mock import Mock

import pytest
from msgspec.structs import replace

from koordlet.api.notices import Subject
from koordlet.cluster.evictions import Evictions, Line
from koordlet.model.evictions import Answer, Attempt, Eviction, Verdict
from koordlet.telemetry.evictions import EvictionMetrics
from tests.cluster.kit import Clock

A, B = (Eviction(Subject("Pod", "default", name, name), "CPUEvict", "why", 10, {"need": 1}) for name in "ab")
EVICTED = Answer(Verdict.EVICTED)


def verdicts(evictions):
    return {pod.name: attempt.verdict for pod, attempt in evictions.attempts().items()}


def test_each_is_sent_once_in_order_and_later_forgotten():
    sent, clock = [], Clock()
    evictions = Evictions(lambda eviction: sent.append(eviction) or EVICTED, clock)

    evictions.submit([B, A])
    evictions.submit([A])
    assert (sent, verdicts(evictions)) == ([], {"a": Verdict.PENDING, "b": Verdict.PENDING})
    evictions.flush()
    assert (sent, verdicts(evictions)) == ([B, A], {"a": Verdict.EVICTED, "b": Verdict.EVICTED})
    assert [len(evictions.take_attempts()) for _ in range(2)] == [2, 0]
    clock.now_s += 301
    assert verdicts(evictions) == {}


def many(count):
    return [replace(A, pod=Subject("Pod", "default", f"p{n}", str(n))) for n in range(count)]


def test_what_our_own_limit_holds_up_is_left_to_the_next_round_and_blamed_on_nobody():
    def wait_turn():
        clock.now_s += 2

    clock = Clock()
    evictions = Evictions(lambda _: EVICTED, clock, Line(wait_turn))

    evictions.submit(many(5))
    evictions.flush()

    assert [(each.verdict, each.cause) for each in evictions.take_attempts()] == [(Verdict.EVICTED, "")] * 3
    assert [pod.name for pod, each in evictions.attempts().items() if not each.sent] == ["p3", "p4"]

    evictions.submit(many(10)[3:])
    evictions.flush(only_round=True)
    assert len(evictions.take_attempts()) == 7


def test_what_is_asked_for_again_stays_in_the_queue():
    clock = Clock()
    evictions = Evictions(lambda _: EVICTED, clock)

    for still_needed in ([A, B], [B]):
        evictions.submit(still_needed)
        clock.now_s += 3
    evictions.flush()

    assert [each.eviction for each in evictions.take_attempts()] == [B]


@pytest.mark.parametrize(("retry_after_s", "requests", "pause_s"), [(0, 2, 1), (2, 1, 2), (30, 1, 3)])
def test_a_failing_server_is_not_sent_the_whole_round(retry_after_s, requests, pause_s):
    evictions = Evictions(lambda _: Answer(Verdict.FAILED, "down", retry_after_s), Clock())

    evictions.submit(many(200))
    evictions.flush()

    assert (len(evictions.take_attempts()), evictions.pause_s) == (requests, pause_s)
    assert set(verdicts(evictions).values()) == {Verdict.FAILED}


def test_pods_that_fail_alone_do_not_hold_the_others_up():
    own_fault = Answer(Verdict.FAILED, "webhook", maybe_pods_fault=True)
    evictions = Evictions(lambda eviction: own_fault if eviction.pod.name < "p2" else EVICTED, Clock())

    for _ in range(2):
        evictions.submit(many(4))
        evictions.flush()

    assert list(verdicts(evictions).values()) == [Verdict.FAILED] * 2 + [Verdict.EVICTED] * 2


def test_slow_answers_are_waited_for_together():
    together = threading.Barrier(3, timeout=2)
    evictions = Evictions(lambda _: (together.wait(), EVICTED)[1], Clock(), Line(max_in_flight=3))

    evictions.submit(many(6))
    evictions.flush()

    assert [each.verdict for each in evictions.take_attempts()] == [Verdict.EVICTED] * 6


@pytest.mark.parametrize("first_hangs_for_good", [True, False])
def test_a_silent_server_is_asked_again_on_a_new_connection_and_the_pod_counts_once(monkeypatch, first_hangs_for_good):
    def send(_eviction):
        requests.append(threading.current_thread())
        if requests[-1] is requests[0]:
            released.wait(30)
            return Answer(Verdict.FAILED, "timed out") if first_hangs_for_good else EVICTED
        return EVICTED

    monkeypatch.setattr("koordlet.cluster.evictions.ANSWER_S", 0.1)
    requests, released, clock, reconnect = [], threading.Event(), Clock(), Mock()
    evictions = Evictions(send, clock, Line(reconnect=reconnect))

    for _ in range(2):
        evictions.submit([A])
        evictions.flush()
    assert (len(requests), reconnect.called, verdicts(evictions)) == (1, True, {"a": Verdict.PENDING})
    clock.now_s += 3
    evictions.submit([A])
    evictions.flush(only_round=True)
    released.set()
    requests[0].join()

    assert ([each.verdict for each in evictions.take_attempts()], evictions.pause_s) == ([Verdict.EVICTED], 0)


def test_a_kill_overtakes_the_queue_and_a_cancelled_round_sends_nothing():
    sent, kill = [], replace(B, killed=True, grace_s=1)
    evictions = Evictions(lambda eviction: sent.append(eviction) or EVICTED, Clock())

    evictions.submit([A, B, kill])
    evictions.flush()
    evictions.submit([A, *many(3)])  # by a round that has not seen the answer
    evictions.cancel()
    evictions.flush()

    assert (sent, verdicts(evictions)["a"]) == ([kill, A], Verdict.EVICTED)


def test_only_the_same_cause_is_a_repeat():
    causes = ["budget", "budget", "webhook"]
    evictions = Evictions(lambda _: Answer(Verdict.REFUSED, causes.pop(0)), Clock())

    for _ in range(3):
        evictions.submit([A])
        evictions.flush()

    assert [attempt.repeated for attempt in evictions.take_attempts()] == [False, True, False]


def test_series_that_name_a_pod_expire():
    def named():
        samples = [sample for family in metrics.collect("n1") for sample in family.samples]
        return [(sample.name, sample.labels.get("pod_name"), sample.value) for sample in samples]

    clock = Clock()
    metrics = EvictionMetrics(clock)
    metrics.count(Attempt(A, Verdict.EVICTED, clock()))
    metrics.count(Attempt(B, Verdict.REFUSED, clock(), "budget"))
    totals = [*[("koordlet_evictions_total", None, 1)] * 2, ("koordlet_pod_eviction", None, 1)]

    assert named() == [*totals, ("koordlet_pod_eviction_detail", "a", 1), ("koordlet_eviction_figure", "a", 1)]
    clock.now_s += 300
    assert named() == totals
