from pathlib import Path

import pytest
import yaml

from koordlet.api.notices import Notice, Subject
from koordlet.kube.client import connect
from koordlet.kube.events import EventRecorder
from tests.cluster import kit


def notice(name="web", message="broken"):
    return Notice("InvalidSetting", message, Subject("Pod", "default", name, "uid"))


@pytest.fixture
def clock():
    return kit.Clock()


@pytest.fixture
def recorder(mock, clock):
    return EventRecorder(connect(mock.kubeconfig, 0, 0), "n1", clock)


def send(recorder, *notices):
    for each in notices:
        recorder.record(each)
    recorder.flush()


def test_kubectl_describe_shows_them(own_apiserver):
    server = own_apiserver
    server.apply(yaml.safe_load((Path(__file__).parents[2] / "config/crd/nodeslo.yaml").read_text()))
    server.apply(kit.namespace("shop"))
    kit.grant(server, "agent", ("", "events", "create"))
    recorder = EventRecorder(connect(server.token_kubeconfig("default", "agent"), 0, 0), "n1")

    for obj in (kit.pod("p" * 253, namespace="shop"), kit.node(), kit.nodeslo()):
        kind, metadata = obj["kind"], server.apply(obj)["metadata"]
        subject = Subject(kind, metadata.get("namespace", ""), metadata["name"], metadata["uid"])
        send(recorder, Notice("InvalidSetting", f"%s {{x}} in a {kind}", subject))

        described = server.kubectl("describe", kind, subject.name, "-n", "shop")

        words = described.splitlines()[-1].split()
        assert words[:2] + words[3:] == f"Warning InvalidSetting koordlet %s {{x}} in a {kind}".split()


def test_recording_makes_no_request_and_needs_a_subject(mock, recorder):
    recorder.record(Notice("InvalidSetting", "nobody's"))
    recorder.record(notice())
    assert mock.seen == []

    recorder.flush()
    assert [request["body"]["message"] for request in mock.seen] == ["broken"]


def test_a_standing_notice_is_repeated_before_its_event_expires(mock, recorder, clock):
    for _ in range(60):
        send(recorder, notice())
        clock.now_s += 60

    assert len(mock.seen) == 2


def test_one_noisy_pod_does_not_crowd_out_another(mock, recorder):
    send(recorder, *(notice("noisy", f"try {n}") for n in range(1000)), notice("quiet"))

    assert [request["body"]["involvedObject"]["name"] for request in mock.seen] == ["noisy"] * 5 + ["quiet"]


def test_the_overall_rate_and_the_queue_are_bounded(mock, recorder, clock):
    send(recorder, *(notice(f"pod-{n}") for n in range(1000)))
    assert len(mock.seen) == 25

    clock.now_s += 60
    recorder.flush()
    assert len(mock.seen) == 31

    for _ in range(20):
        clock.now_s += 3600
        recorder.flush()
    assert len(mock.seen) == 256


def test_a_long_message_is_cut_between_characters(mock, recorder):
    send(recorder, notice(message="€" * 5000))

    assert mock.seen[0]["body"]["message"] == "€" * 341


def test_an_event_waits_out_an_outage_under_the_same_name(mock, recorder, clock):
    mock.refuse("create", "events", 503)
    send(recorder, notice())
    recorder.flush()
    assert len(mock.seen) == 1

    clock.now_s += 3
    recorder.flush()

    first, second = mock.seen
    assert first["body"]["metadata"] == second["body"]["metadata"]


def test_refused_events_are_dropped_and_logged_once(mock, recorder, clock, caplog):
    mock.refuse("create", "events", 403, times=2)

    send(recorder, notice("a"), notice("b"))
    clock.now_s += 600
    recorder.flush()

    assert (len(mock.seen), caplog.text.count("needs create on events")) == (2, 1)


def test_announcements_pass_a_full_queue_in_order_and_may_repeat(mock, recorder):
    for n in range(1000):
        recorder.record(notice(f"pod-{n}"))
    recorder.announce([notice(message=text) for text in ("on", "off", "on")])

    recorder.flush()

    bodies = [request["body"] for request in mock.seen[:5:2]]
    names = [body["metadata"]["name"] for body in bodies]
    assert ([body["message"] for body in bodies], names) == (["on", "off", "on"], sorted(set(names)))


def test_a_warning_does_not_wait_for_every_announcement(mock, recorder):
    recorder.announce([notice(message=f"edit {n}") for n in range(100)])

    send(recorder, notice(message="broken"))

    assert [request["body"]["message"] for request in mock.seen[:3]] == ["edit 0", "broken", "edit 1"]


def test_a_terminal_escape_reaches_kubectl_as_text(mock, recorder):
    send(recorder, notice(message="a\x1b[2J\nb"))

    assert mock.seen[0]["body"]["message"] == r"a\x1b[2J\nb"
