"""ApiSource against faults that a real API server cannot be made to show."""

import threading
import time

import pytest

from koordlet.api import annotation_rules, kinds, names, reservations
from koordlet.cluster.apiserver import ApiSource
from koordlet.kube.client import connect
from koordlet.kube.pacing import Backoff
from koordlet.kube.watch import Timing
from tests.cluster.kit import QUICK, pod, pod_names, quick, reasons
from tests.support.apiserver import wait_for


@pytest.fixture
def start(mock, follow):
    def start(timing=QUICK):
        source = ApiSource(connect(mock.kubeconfig, 0, 0), "n1", timing)
        follow(source)
        wait_for(lambda: source.inputs().state and mock.watches["pods"])
        return source

    return start


def test_a_silent_watch_is_replaced_from_its_last_bookmark(mock, start):
    source = start(quick(watch_s=(1, 1), grace_s=0.5))

    mock.push("pods", "BOOKMARK", {"metadata": {"resourceVersion": "77"}})

    wait_for(lambda: mock.requests("watch", "pods")[-1]["query"]["resourceVersion"] == "77")
    assert mock.requests("watch", "pods")[0]["query"] == {
        "watch": "true",
        "fieldSelector": "spec.nodeName=n1,status.phase!=Succeeded,status.phase!=Failed",
        "resourceVersion": "10",
        "allowWatchBookmarks": "true",
        "timeoutSeconds": "1",
    }
    assert (len(mock.requests("list", "pods")), pod_names(source), reasons(source)) == (1, [], [])


def test_a_watch_that_only_trickles_has_a_deadline_too(mock, start):
    start(quick(watch_s=(1, 1), grace_s=0))

    wait_for(lambda: mock.watches["pods"][0].put(b"\n") or len(mock.watches["pods"]) > 1, timeout_s=10)


@pytest.mark.parametrize(
    "line",
    [
        b'{"type": "ERROR", "object": {"kind": "Status", "metadata": {}, "code": 410}}\n',
        b'{"type": "ERROR", "object": {"code": 500}}\n',
        b'{"type": "ADDED", "obj\n',
        b'{"type": "DELETED", "object": null}\n',
        b"\xff\xfe\n",
    ],
)
def test_an_error_or_garbage_leads_to_a_new_list(mock, start, line):
    mock.items["pods"] = [pod("old")]
    source = start()
    mock.items["pods"] = [pod("new")]

    mock.push("pods", line)

    wait_for(lambda: pod_names(source) == ["new"])
    assert [each["query"]["resourceVersion"] for each in mock.requests("list", "pods")] == ["0", "10"]


@pytest.mark.parametrize("status", [410, 504])
def test_a_version_that_the_server_lacks_is_given_up(mock, start, status):
    start()
    mock.refuse("watch", "pods", 410)
    mock.refuse("list", "pods", status)

    mock.push("pods", None)

    wait_for(lambda: len(mock.watches["pods"]) == 2)
    assert [each["query"].get("resourceVersion") for each in mock.requests("list", "pods")] == ["0", "10", None]


@pytest.mark.parametrize("body", [b"<html>", b"{}", b'{"kind": "Status", "metadata": {}}'])
def test_a_garbled_list_is_not_an_empty_one(mock, follow, body):
    mock.items["pods"] = [pod()]
    mock.refuse("list", "pods", 200, body=body)
    source = ApiSource(connect(mock.kubeconfig, 0, 0), "n1", QUICK)

    readings = follow(source)

    wait_for(lambda: pod_names(source) == ["web"])
    assert all(each.state is None or each.state.pods for each in readings)


def test_retry_after_is_honoured(mock, start):
    mock.refuse("list", "pods", 429, retry_after=1)

    start()

    first, second = mock.requests("list", "pods")
    assert second["at_s"] - first["at_s"] >= 1


@pytest.mark.parametrize(("times", "said"), [(1, set()), (2, {"APIUnavailable"})])
def test_being_told_once_to_come_back_is_no_outage(mock, follow, times, said):
    mock.refuse("watch", "pods", 429, times=times)
    readings = follow(ApiSource(connect(mock.kubeconfig, 0, 0), "n1", QUICK))

    wait_for(lambda: mock.watches["pods"])

    assert {notice.reason for each in readings for notice in each.notices} - {"NodeNotFound", "MissingCRD"} == said


def test_a_watch_that_ends_at_once_is_not_reopened_at_once(mock, start):
    mock.refuse("watch", "pods", 200, times=3, body=b"")

    start(Timing(first_retry_s=0.1))

    watches = mock.requests("watch", "pods")
    assert watches[3]["at_s"] - watches[0]["at_s"] >= (0.1 + 0.2 + 0.4) / 2


def test_an_undecodable_pod_spoils_only_itself(mock, start):
    mock.items["pods"] = [pod("a", uid="1"), pod("b")]
    source = start()
    before = source.inputs().state

    mock.push("pods", "MODIFIED", pod("a", cpu="lots", uid="1"))
    [notice] = wait_for(lambda: source.inputs().notices)
    assert (str(notice.subject), "'lots'" in notice.message) == ("Pod default/a", True)
    assert source.inputs().state is before

    mock.push("pods", "ADDED", pod("a", cpu="lots", uid="2"))  # another pod, so it has no last good version
    wait_for(lambda: (pod_names(source), source.inputs().state.complete) == (["b"], False))

    mock.push("pods", "DELETED", pod("a", cpu="lots", uid="2"))
    wait_for(lambda: (source.inputs().state.complete, reasons(source)) == (True, []))


def test_threads_outlive_unexpected_exceptions_and_end_on_close(mock, monkeypatch):
    client, calls = connect(mock.kubeconfig, 0, 0), []
    others = set(threading.enumerate())
    source = ApiSource(client, "n1", QUICK)
    with monkeypatch.context() as patch:
        patch.setattr(client, "list_chunks", lambda *_: 1 / 0)
        source.follow(lambda: calls.append(time.monotonic()) or 1 / 0)
        wait_for(lambda: reasons(source) == ["APIError"])
    wait_for(lambda: source.inputs().state and reasons(source) == [])
    mock.push("pods", "ADDED", pod())
    wait_for(lambda: pod_names(source) == ["web"])

    source.close()

    wait_for(lambda: not [t for t in set(threading.enumerate()) - others if t.name.startswith("watch-")])
    assert calls


def test_backoff_doubles_to_its_limit_and_differs_between_agents():
    agents = [Backoff(first_s=1) for _ in range(200)]

    for step_s in (1, 2, 4, 8, 10, 10):
        delays_s = [agent.next_s(max_s=10) for agent in agents]
        assert step_s * 0.5 <= min(delays_s) < step_s * 0.7
        assert step_s * 1.3 < max(delays_s) <= step_s * 1.5


def test_a_watch_whose_bookmarks_stop_is_replaced_long_before_its_term_and_so_are_the_others(mock, start, caplog):
    start(quick(silence_s=0.2))
    wait_for(lambda: mock.watches["nodeslos"])

    mock.push("pods", "BOOKMARK", {"metadata": {"resourceVersion": "77"}})

    wait_for(lambda: len(mock.watches["pods"]) == 2)
    wait_for(lambda: len(mock.watches["nodeslos"]) == 2)
    assert caplog.messages == ["the watch of pods has gone silent; connecting again"]
    assert len(mock.requests("list", "pods")) == 1


@pytest.mark.parametrize(("patience_s", "named"), [(600, {"APIUnavailable"}), (0, {"APIUnavailable", "Forbidden"})])
def test_a_starting_servers_403_is_part_of_the_outage_for_a_while(mock, follow, patience_s, named):
    mock.refuse("list", "pods", 503)
    mock.refuse("list", "pods", 403, times=2)
    source = ApiSource(connect(mock.kubeconfig, 0, 0), "n1", quick(outage_retry_s=patience_s))

    readings = follow(source)

    wait_for(lambda: source.inputs().state and not reasons(source))
    assert {notice.reason for each in readings for notice in each.notices} == named


def test_agents_that_fail_together_come_back_apart(mock):
    client = connect(mock.kubeconfig, 0, 0)
    mock.refuse("list", "nodes", 503, times=40)

    delays_s = [ApiSource(client, "n1")._watchers[0]._list_and_watch() for _ in range(40)]

    assert max(delays_s) - min(delays_s) > 2.5


def test_what_nothing_reads_of_a_pod_is_not_kept_and_its_change_starts_no_tick(mock, start):
    read = dict.fromkeys(
        (
            *annotation_rules.ANNOTATIONS,
            *(names.PAUSE, names.STATIC_POD_HASH, names.STATIC_POD_MIRROR),
            *(reservations.ALLOCATED, "kueue.x-k8s.io/workload", "internal.yunikorn.apache.org/placeholder"),
        ),
        "x",
    )
    resize = {"type": "PodResizePending", "reason": "Infeasible"}

    def version(text):
        annotations = read | {"kubectl.kubernetes.io/last-applied-configuration": text, "a.koordinator.sh/b": text}
        return pod(annotations=annotations) | {"status": {"conditions": [{"type": "Ready", "reason": text}, resize]}}

    mock.items["pods"] = [version("one")]
    source = start()
    [kept] = source.inputs().state.pods
    mock.push("pods", "MODIFIED", version("two"))
    mock.push("pods", "ADDED", pod("younger"))

    wait_for(lambda: len(pod_names(source)) == 2)
    assert source.inputs().state.pods[0] is kept
    assert (kept.metadata.annotations, [each.reason for each in kept.status.conditions]) == (read, ["Infeasible"])


def test_ended_pods_and_other_nodes_reservations_are_not_held(mock, follow):
    def reserved(name, node_name, phase):
        return {"metadata": {"name": name}, "status": {"nodeName": node_name, "phase": phase}}

    mock.items["pods"] = [pod("done") | {"status": {"phase": "Failed"}}, pod("web")]
    mock.items["reservations"] = [
        reserved("ours", "n1", "Available"),
        reserved("far", "n2", "Available"),
        reserved("used up", "n1", "Succeeded"),
    ]
    source = ApiSource(connect(mock.kubeconfig, 0, 0), "n1", more=[kinds.RESERVATION])

    source.load()

    held = [each.metadata.name for watcher in source._watchers for each in watcher.store.values()]
    assert held == ["n1", "web", "ours"]


def test_an_agent_that_starts_in_an_outage_does_not_back_off_for_long(mock):
    mock.refuse("list", "nodes", 503, times=10)
    watcher = ApiSource(connect(mock.kubeconfig, 0, 0), "n1")._watchers[0]

    assert max(watcher._list_and_watch() for _ in range(10)) <= 6


def test_a_watch_stops_waiting_once_the_server_is_known_to_be_back(mock, follow):
    mock.refuse("watch", "pods", 503)
    source = ApiSource(connect(mock.kubeconfig, 0, 0), "n1", quick(first_retry_s=3600, outage_retry_s=3600))
    follow(source)
    wait_for(lambda: reasons(source) == ["APIUnavailable"])

    source.end_outage()

    wait_for(lambda: reasons(source) == [])
