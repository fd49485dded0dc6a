"""The queue between the tick and the API server, and the metrics of its verdicts."""

from koordlet.api.notices import Subject
from koordlet.cluster.evictions import Evictions
from koordlet.model.evictions import Attempt, Eviction, Verdict
from koordlet.telemetry.evictions import EvictionMetrics
from tests.cluster.kit import Clock

A, B = (Eviction(Subject("Pod", "default", name, name), "CPUEvict", "why", 10, {"need": 1}) for name in "ab")


def verdicts(evictions):
    return {pod.name: attempt.verdict for pod, attempt in evictions.attempts().items()}


def test_each_is_sent_once_in_order_and_later_forgotten():
    sent, clock = [], Clock()
    evictions = Evictions(lambda eviction: sent.append(eviction) or (Verdict.EVICTED, ""), clock)

    evictions.submit([B, A])
    evictions.submit([A])
    assert (sent, verdicts(evictions)) == ([], {"a": Verdict.PENDING, "b": Verdict.PENDING})
    evictions.flush()
    assert (sent, verdicts(evictions)) == ([B, A], {"a": Verdict.EVICTED, "b": Verdict.EVICTED})
    assert [len(evictions.take_attempts()) for _ in range(2)] == [2, 0]
    clock.now_s += 301
    assert verdicts(evictions) == {}


def test_one_that_waited_too_long_for_its_turn_is_not_sent():
    def slow(_eviction):
        clock.now_s += 6
        return Verdict.EVICTED, ""

    clock = Clock()
    evictions = Evictions(slow, clock)

    evictions.submit([A, B])
    evictions.flush()

    assert verdicts(evictions) == {"a": Verdict.EVICTED, "b": Verdict.FAILED}


def test_only_the_same_cause_is_a_repeat():
    causes = ["budget", "budget", "webhook"]
    evictions = Evictions(lambda _: (Verdict.REFUSED, causes.pop(0)), Clock())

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
