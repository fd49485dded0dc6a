"""What the admission check decides, without an API server."""

import json
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from koordlet.api.objects import convert
from koordlet.api.reservations import Reservation
from koordlet.controller.admission.verdicts import Inputs, Settings, Verdict, evaluate
from koordlet.controller.admission.writer import Writer
from koordlet.queues.objects.kueue import ResourceFlavor, Workload
from koordlet.queues.objects.listed import ListedNode, ListedPod
from koordlet.queues.room.snapshot import POD_SET, build_snapshot, pod_info
from koordlet.testing import container, pod_set, reservation, resource_flavor, workload
from tests.queues.cluster import batch_node, batch_pod

NOW = datetime(2030, 1, 1, tzinfo=UTC)
MARKS = [{"name": "main", "annotations": {POD_SET: "w/main"}}]


def ago(seconds):
    return (NOW - timedelta(seconds=seconds)).isoformat()


def queued(name, count, millicores=1000, *, state="Pending", since_s=10, age_s=100, admitted=False, **fields):
    """It has quota. Another check holds it back unless it is `admitted`."""
    pods = fields.pop("pods", None) or pod_set("main", container(batch_cpu=millicores), count=count)
    document = workload(name, pods, reserved_in="batch", checks={"room": state, "other": "Pending"}, **fields)
    document["metadata"] |= {"uid": name, "creationTimestamp": ago(age_s), "resourceVersion": "1"}
    status = document["status"]
    status["admissionChecks"][0]["lastTransitionTime"] = ago(since_s)
    status["conditions"] += [{"type": "Admitted", "status": "True"}] * admitted
    return document


def member(name, on=None, of="w", **fields):
    return batch_pod(name, 1000, on, annotations={POD_SET: f"{of}/main"}, **fields)


def verdicts(*documents, strict=(), **settings):
    def all_of(kind, typed):
        return [convert(each, typed) for each in (*documents, resource_flavor()) if each["kind"] == kind]

    cluster = build_snapshot(
        all_of("Node", ListedNode), all_of("Reservation", Reservation), map(pod_info, all_of("Pod", ListedPod))
    )
    flavors = {each.metadata.name: each for each in all_of("ResourceFlavor", ResourceFlavor)}
    view = Inputs(cluster, all_of("Workload", Workload), {"room"}, flavors, strict_queues=strict)
    return {verdict.workload.metadata.name: verdict for verdict in evaluate(view, Settings(**settings), NOW)}


def states(*documents, **options):
    return {name: verdict.state for name, verdict in verdicts(*documents, **options).items()}


def test_all_of_it_must_fit():
    assert states(batch_node("n", 3000), queued("w", 3)) == {"w": "Ready"}
    verdict = verdicts(batch_node("n", 2999), queued("w", 3))["w"]
    assert verdict.state == "Pending"
    assert verdict.message == "main: no room for 1 of 3 pods: short of batch-cpu on 1 node (1000m needed, 999m free)."


@pytest.mark.parametrize(
    ("first", "second"),
    [
        pytest.param(queued("first", 2, age_s=200), queued("second", 2), id="the older"),
        pytest.param(queued("first", 2, priority=1), queued("second", 2, age_s=200), id="the higher"),
        pytest.param(queued("first", 2, state="Ready"), queued("second", 2, priority=9), id="the one that has passed"),
    ],
)
def test_who_gets_the_room(first, second):
    assert states(batch_node("n", 3000), second, first) == {"first": "Ready", "second": "Pending"}


def test_a_small_one_overtakes_unless_the_queue_is_strict():
    documents = batch_node("n", 3000), queued("large", 4, age_s=200), queued("small", 1)

    assert states(*documents) == {"large": "Pending", "small": "Ready"}
    assert (
        verdicts(*documents, strict={"batch"})["small"].message
        == "A Workload ahead of it has no room, and batch is StrictFIFO."
    )


def test_bound_pods_are_not_counted_twice():
    running = batch_node("n", 4000), queued("w", 3, state="Ready", admitted=True), member("a", "n"), member("b", "n")

    assert states(*running, queued("next", 1)) == {"w": "Ready", "next": "Ready"}
    assert states(*running, queued("next", 2)) == {"w": "Ready", "next": "Pending"}


def test_a_pod_in_another_namespace_is_no_member():
    documents = (
        batch_node("n", 2000),
        queued("w", 1, state="Ready"),
        member("a", "n", namespace="other"),
        queued("next", 1),
    )

    assert states(*documents) == {"w": "Ready", "next": "Pending"}


def test_a_later_pass_of_higher_rank_does_not_crowd_out_an_earlier_one():
    nodes = batch_node("a", 3000), batch_node("b", 1000)
    large, small = queued("large", 1, 3000, state="Ready", since_s=20), queued("small", 1, state="Ready", priority=9)

    assert states(*nodes, large, small) == {"large": "Ready", "small": "Ready"}
    assert states(nodes[0], large, small) == {"large": "Pending", "small": "Ready"}
    hopeless = queued("hopeless", 1, 9000, state="Ready", admitted=True)
    assert states(*nodes, large, small, hopeless) == {"large": "Ready", "small": "Ready", "hopeless": "Pending"}


@pytest.mark.parametrize(
    ("state", "since_s", "millicores", "expected"),
    [
        pytest.param("Ready", 9999, 1000, "Pending", id="the grace starts"),
        pytest.param("Pending", 119, 1000, "Pending", id="it goes on"),
        pytest.param("Pending", 120, 1000, "Retry", id="it ends"),
        pytest.param("Pending", 120, 2000, "Ready", id="room has returned"),
    ],
)
def test_a_running_workload_loses_its_room(state, since_s, millicores, expected):
    running = queued("w", 2, state=state, since_s=since_s, admitted=True), member("a", "n"), member("b")

    assert states(batch_node("n", millicores), *running) == {"w": expected}


def test_what_comes_free_is_kept_for_one_that_has_lost_its_room():
    lost = queued("w", 3, admitted=True), member("a", "n"), member("b"), member("c")

    result = verdicts(batch_node("n", 2000), *lost, queued("next", 1, priority=9))

    assert result["w"].message.startswith(
        "It has lost its room, and goes back to its queue at 2030-01-01T00:01:50Z. main:"
    )
    assert (result["w"].lost, result["next"].state) == (True, "Pending")


def test_running_work_is_not_sent_back_without_a_stranded_pod():
    near_its_end = queued("w", 3, state="Ready", admitted=True), member("last", "n")

    assert states(batch_node("n", 0), *near_its_end, retry_after_s=0) == {"w": "Ready"}
    assert states(batch_node("n", 0), near_its_end[0], retry_after_s=0) == {"w": "Retry"}


def test_one_that_ran_before_the_check_is_left_alone():
    assert states(batch_node("n", 1000), queued("w", 9, since_s=9999, admitted=True), queued("next", 1)) == {
        "w": "Pending",
        "next": "Ready",
    }


@pytest.mark.parametrize(("waited_s", "state"), [(599, "Pending"), (600, "Retry")])
def test_by_default_waiting_ends_after_ten_minutes(waited_s, state):
    assert states(batch_node("n", 0), queued("w", 1, since_s=waited_s)) == {"w": state}


def test_the_wait_can_be_set_or_made_endless():
    documents = batch_node("n", 0), queued("w", 1, since_s=600)

    assert [states(*documents, max_wait_s=limit_s)["w"] for limit_s in (0, 601, 600)] == ["Pending", "Pending", "Retry"]


@pytest.mark.parametrize("condition", ["Finished", "Evicted"])
def test_those_that_are_leaving_hold_nothing(condition):
    leaving = queued("w", 1, state="Ready")
    leaving["status"]["conditions"].append({"type": condition, "status": "True"})
    without_quota, foreign = workload("a", checks={"room": "Pending"}), workload("b", reserved_in="batch")

    assert states(
        batch_node("n", 1000), leaving, without_quota, foreign, queued("r", 1, state="Retry"), queued("next", 1)
    ) == {"next": "Ready"}


def test_flavors_other_checks_and_reservations_narrow_the_room():
    nodes = batch_node("a", 2000, labels={"pool": "a"}), batch_node("b", 2000)
    steered = queued("w", 3)
    steered["status"]["admissionChecks"][1]["podSetUpdates"] = [{"name": "main", "nodeSelector": {"pool": "a"}}]

    assert states(*nodes, queued("w", 3)) == {"w": "Ready"}
    assert states(*nodes, queued("w", 3, flavor="a"), resource_flavor("a", labels={"pool": "a"})) == {"w": "Pending"}
    assert states(*nodes, steered) == {"w": "Pending"}
    assert states(*nodes, queued("w", 3), reservation("r", container(batch_cpu=2000), owners={"a": "b"}, on="a")) == {
        "w": "Pending"
    }


def test_one_that_cannot_be_checked_spoils_only_itself():
    result = verdicts(batch_node("n", 1000), queued("w", 1, flavor="gone"), queued("next", 1))

    assert (result["w"].state, result["next"].state) == ("Pending", "Ready")
    assert result["w"].message == "It cannot be checked: its ResourceFlavor 'gone' does not exist."


@pytest.mark.parametrize(
    ("gate", "note"), [("kueue.x-k8s.io/admission", ""), ("mine", " Not checked: scheduling gates.")]
)
def test_ready_names_what_was_not_checked(gate, note):
    gated = queued("w", 1, pods=pod_set(schedulingGates=[{"name": gate}]))

    assert verdicts(batch_node("n", 0), gated)["w"].message == f"There is room for its pods.{note}"


def test_as_batch():
    documents = batch_node("n", 1000), queued("w", 2, pods=pod_set("main", container(cpu=1), count=2))

    assert [states(*documents, as_batch=flag)["w"] for flag in (False, True)] == ["Ready", "Pending"]


def test_as_batch_leaves_pods_that_have_passed_the_webhook():
    plain = queued("w", 1, pods=pod_set("main", container(batch_cpu=4000, cpu="100m")))
    plain["metadata"]["ownerReferences"] = [{"kind": "Pod", "name": "p"}]

    assert states(batch_node("n", 500), plain, as_batch=True) == {"w": "Pending"}


def writer_answering(stored, sent):
    def send(_verb, _path, _query, body):
        sent.append(body)
        return json.dumps(stored).encode()

    return Writer(SimpleNamespace(send=send), "kueue.x-k8s.io/v1beta2")


def test_the_writer_remembers_what_the_watch_has_not_shown():
    def version(number, state):
        document = queued("w", 1, state=state)
        document["metadata"]["resourceVersion"] = number
        return document

    old, later = (convert(version(number, "Pending"), Workload) for number in ("1", "3"))
    writer = writer_answering(version("2", "Ready"), [])

    writer.write(Verdict(old, "Ready", ""), {"room"}, NOW)

    [written] = writer.newest([old])
    assert (written.metadata.resource_version, writer.newest([later])) == ("2", [later])
    figures = Verdict(written, "Ready", "other figures")
    assert [writer.needs_update(figures, {"room"}, NOW + timedelta(seconds=s)) for s in (29, 30)] == [False, True]
    assert writer.needs_update(Verdict(written, "Retry", ""), {"room"}, NOW)


@pytest.mark.parametrize(("annotations", "marks"), [({}, MARKS), ({POD_SET: "copied/main"}, None)])
def test_no_mark_contradicts_the_template(annotations, marks):
    document, sent = queued("w", 1, pods=pod_set(annotations=annotations)), []

    writer_answering(document, sent).write(Verdict(convert(document, Workload), "Ready", ""), {"room"}, NOW)

    [entry] = sent[0]["status"]["admissionChecks"]
    assert entry.get("podSetUpdates") == marks
