"""Answers past the limits, which a real API server cannot be made to send."""

import gzip
import json
import tracemalloc

import pytest

from koordlet.cluster.apiserver import ApiSource
from koordlet.kube import client as client_module
from koordlet.kube.client import connect
from koordlet.kube.errors import ForbiddenError, UnavailableError
from koordlet.kube.listing import Pages
from tests.cluster.kit import QUICK, pod, pod_names
from tests.support.apiserver import wait_for

MIB = 2**20
GZIP = {"Content-Encoding": "gzip"}


def bomb(start, filler=b"x"):
    """1 GiB in 1 MiB. A gzip stream may have many members."""
    return gzip.compress(start) + gzip.compress(filler * 8 * MIB) * 128


READERS = {
    "get": lambda client: client.send("get", "/x"),
    "list": lambda client: list(Pages(client, "/x")),
    "watch": lambda client: list(client.watch("/x", {}, 30).lines()),
}


@pytest.mark.parametrize(
    ("verb", "start", "filler"),
    [
        ("get", b'{"a": "', b"x"),
        ("watch", b'{"type": "ADDED", "object": {"a": "', b"x"),
        ("list", b'{"items": [{}, {"a": "', b"x"),
        ("list", b'{"items": [', b" "),
        ("list", b'{"items": [], "metadata": {}}', b" "),
        ("list", b'{"kind": "', b"x"),
    ],
)
def test_a_huge_answer_is_refused_before_it_is_held(mock, verb, start, filler):
    client = connect(mock.kubeconfig, 0, 0)
    mock.answers[verb, "x"].append((200, GZIP, bomb(start, filler)))
    tracemalloc.start()
    try:
        with pytest.raises(UnavailableError, match="more than 16 MiB"):
            READERS[verb](client)
        assert tracemalloc.get_traced_memory()[1] < 24 * MIB
    finally:
        tracemalloc.stop()

    assert json.loads(client.send("get", "/x"))["items"] == []  # nothing of it is taken for the next answer


def test_a_huge_error_keeps_its_code(mock):
    mock.answers["get", "x"].append((403, GZIP, bomb(b'{"message": "')))

    with pytest.raises(ForbiddenError, match=r"answered 403$"):
        connect(mock.kubeconfig, 0, 0).send("get", "/x")


def test_a_list_of_small_items_has_an_end_too(mock, monkeypatch):
    monkeypatch.setattr(client_module, "MAX_LIST_BYTES", MIB)
    mock.items["x"] = [{"a": "x" * 1000}] * 1100

    with pytest.raises(UnavailableError, match="an answer of more than 1 MiB"):
        READERS["list"](connect(mock.kubeconfig, 0, 0))


def test_the_objects_stay_in_force_through_answers_past_the_limit(mock, follow):
    mock.items["pods"] = [pod("old")]
    source = ApiSource(connect(mock.kubeconfig, 0, 0), "n1", QUICK)
    readings = follow(source)
    wait_for(lambda: pod_names(source))
    huge = pod("huge", annotations={"a": "x" * 17 * MIB})
    mock.refuse("list", "pods", 200, body=json.dumps({"metadata": {}, "items": [pod("other"), huge]}).encode())
    mock.items["pods"] = [pod("old"), pod("new")]

    mock.push("pods", "ADDED", huge)

    wait_for(lambda: pod_names(source) == ["new", "old"])
    assert {each.metadata.name for reading in readings for each in reading.state.pods} == {"old", "new"}
    assert any("an object of more than 16 MiB" in str(reading.notices) for reading in readings)
