"""A service names its latency, through the whole pipeline and a real HTTP server."""

import itertools
import statistics
import time

import pytest

from koordlet.host.collectors.latency import page
from tests.conformance.play import overlay
from tests.support.guarding import GUARD, JOB, WEB, Guarded
from tests.support.histograms import answer, serving


@pytest.fixture
def service(monkeypatch):
    monkeypatch.setattr(page, "TIMEOUT_S", 20)  # a busy machine must not fail a scrape
    with serving() as running:
        yield running


def guarded(make_rig, service, pod=None, **options):
    return Guarded(make_rig, {"job": JOB, "web": WEB | (pod or service.pod())}, **options)


def gauge(node, name):
    return next((each.value for each in node.rig.status.gauges if each.name == name), None)


def run(node, service, seconds, slow_percent):
    """Each second has 100 requests, of 5 ms or 50 ms. `slow_percent` is given what batch work may use."""
    allowed = []
    for _ in range(seconds):
        slow = round(slow_percent(node.allowed_cores))
        service.serve(100 - slow, 0.005)
        service.serve(slow, 0.05)
        allowed += node.run(1)
    return allowed


def test_the_target_and_the_measure_are_shown(make_rig, service):
    node = guarded(make_rig, service)

    run(node, service, 2, lambda _: 20)

    # The 90th of 100 requests is the middle one of the 20 between 40 and 80 ms.
    assert gauge(node, "guard_latency_seconds") == pytest.approx(0.06)
    assert gauge(node, "guard_latency_target_seconds") == 0.03
    assert node.rig.pipeline.desired.outcomes["PressureGuard"].pod_notes == {
        "default/web": "its p90 is 60 ms, against a target of 30 ms; batch work has all that is idle"
    }
    assert service.requests[0].splitlines() == [
        "GET /metrics HTTP/1.1",
        f"Host: 127.0.0.1:{service.port}",
        "Accept-Encoding: identity",
        "Accept: text/plain; version=0.0.4",
        "User-Agent: koordlet",
    ]


def test_batch_work_gets_what_the_target_allows_though_the_service_never_waits(make_rig, service):
    node = guarded(make_rig, service)

    allowed = run(node, service, 70, lambda cores: 2.5 * min(cores, 8))

    assert 2.8 < statistics.median(allowed[20:]) <= 4.2  # beyond that, over a tenth of the requests are slow
    assert node.rig.warnings == ""


def test_a_miss_that_no_cut_mends_leaves_batch_work_alone(make_rig, service):
    allowed = run(guarded(make_rig, service), service, 60, lambda _: 50)

    assert (allowed.count(0.8), allowed.count(16)) == (1, 59)


def test_a_service_that_meets_its_target_may_wait(make_rig, service):
    assert set(guarded(make_rig, service).run(20, harm_ms=800)) == {16}


def test_one_that_cannot_be_measured_is_judged_by_its_waiting(make_rig, service):
    service.respond = lambda: [answer(b"", "503 Busy")]

    assert min(guarded(make_rig, service).run(20, harm_ms=800)) == 0.8


def test_a_cut_does_not_wait_for_requests_that_never_come(make_rig, service):
    node = guarded(make_rig, service)
    assert any(run(node, service, 1, lambda _: 50) == [0.8] for _ in range(10))

    allowed = node.run(60)

    assert set(allowed[10:]) == {16}
    assert gauge(node, "guard_latency_seconds") is None


def dripping(head):
    yield head
    for _ in itertools.count():
        time.sleep(0.01)
        yield b"x"


@pytest.mark.parametrize(
    ("respond", "cause"),
    [
        (lambda: [answer(b"", "401 \x1b[2J")], "it answered 401"),
        (lambda: [b"HTTP/1.1 302 Found\r\nLocation: /other\r\nContent-Length: 0\r\n\r\n"], "it answered 302"),
        (lambda: [b"\x15\x03\x01\x00\x02\x02\x50"], "its answer is not plain HTTP, or is cut short"),
        (lambda: [answer(b"x" * 100)[:-1]], "its answer is not plain HTTP, or is cut short"),
        (lambda: [answer(b"x" * (2**21 + 1))], "its page has over 2 MiB"),
        (
            lambda: [b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nffffffffff\r\n", *[b"x" * 2**20] * 9],
            "its page has over 2 MiB",
        ),
        (
            lambda: [b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n-1\r\n", *[b"x" * 2**20] * 9],
            "its page has over 2 MiB",
        ),
        (lambda: [b"HTTP/1.1 200 OK\r\n", *[b"X: %s\r\n" % (b"x" * 60_000)] * 90], "its page has over 2 MiB"),
        (lambda: [answer(b"up 1\n")], "the page has no request_seconds_bucket"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_answer_is_the_pods_warning_and_is_asked_for_seldom(make_rig, service, respond, cause):
    service.respond = respond
    node = guarded(make_rig, service)

    node.run(8)

    assert node.rig.warnings == f"Pod default/web: its latency target cannot be measured: {cause}"
    assert len(service.requests) == 3


@pytest.mark.parametrize("head", [b"HTTP/1.1 200 OK\r\nX-Slow: ", b"HTTP/1.1 200 OK\r\n\r\n"], ids=["headers", "body"])
def test_an_answer_that_drips_is_ended(make_rig, service, head, monkeypatch):
    monkeypatch.setattr(page, "TIMEOUT_S", 0.1)
    service.respond = lambda: dripping(head)
    node = guarded(make_rig, service)

    node.run(1)

    assert "it gave no whole answer in 0.1 s" in node.rig.warnings


def test_the_warning_ends_when_the_page_is_back(make_rig, service):
    working, service.respond = service.respond, list
    node = guarded(make_rig, service)
    node.run(2)
    assert "cannot be measured" in node.rig.warnings

    service.respond = working
    node.run(11)

    assert node.rig.warnings == ""


def rules(**rule):
    return overlay(GUARD, {"extensions": {"koordlet": {"annotationRules": [{"namespaces": ["default"], **rule}]}}})


@pytest.mark.parametrize(
    ("pod", "options", "warning"),
    [
        pytest.param({}, {"trusted": False}, "caps koordlet.koordinator.sh/latency-target", id="no rule names it"),
        pytest.param({}, {"nodeslo": rules(default="allow", latencyTarget="ignore")}, "ignores", id="a rule"),
        pytest.param({"hostNetwork": True}, {}, "has no address of its own", id="the node's address"),
        pytest.param({"qos": "BE"}, {}, "", id="a batch pod"),
        pytest.param({"phase": "Pending"}, {}, "", id="not yet running"),
        pytest.param({}, {"nodeslo": {}}, "", id="the guard is off"),
    ],
)
def test_nothing_is_scraped(make_rig, service, pod, options, warning):
    node = guarded(make_rig, service, service.pod() | pod, **options)

    node.rig.tick(3)

    assert service.requests == []
    assert warning in node.rig.warnings


def test_a_rule_can_allow_this_kind_alone(make_rig, service):
    guarded(make_rig, service, nodeslo=rules(default="cap", latencyTarget="allow"))

    assert service.requests


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"quantile": 99}, "the 99th percentile is 0.99"),
        ({"target": "50"}, "target: '50' is not a duration such as 500ms"),
        ({"target": "0"}, "is not positive"),
        ({"port": 0}, "port: "),
        ({"path": "/a HTTP/1.1\r\nHost: b"}, "is no path"),
        ({"path": "http://other/metrics"}, "is no path"),
        ({"histogram": "a.*"}, "is no metric's name"),
        ({"unit": "ms"}, "'ms' is none of"),
    ],
)
def test_a_broken_annotation_is_named(make_rig, service, fields, cause):
    node = guarded(make_rig, service, service.pod(**fields))

    assert cause in node.rig.warnings
    assert service.requests == []


def test_a_node_scrapes_sixteen_pods_and_names_the_rest(make_rig, service):
    rig = make_rig({f"web-{n:02}": WEB | service.pod() for n in range(17)}, gates=["PressureGuard"], nodeslo=GUARD)

    rig.tick()

    assert len(service.requests) == 16
    assert (
        rig.warnings == "Pod default/web-16: its latency target is not measured, as the node has 16 older pods with one"
    )
