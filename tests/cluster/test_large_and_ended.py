"""Large, deep and ended pods on a real API server."""

import tracemalloc

import msgspec
import pytest

from koordlet.api.kinds import POD
from koordlet.cluster.apiserver import ApiSource
from koordlet.kube.client import connect
from tests.cluster.kit import QUICK, node, pod, pod_names, unique
from tests.support.apiserver import wait_for

MIB = 2**20


@pytest.fixture
def client(apiserver):
    return connect(apiserver.kubeconfig, 0, 0)


@pytest.fixture
def name(apiserver):
    apiserver.apply(node(name := unique("node")))
    yield name
    query = f"fieldSelector=spec.nodeName={name}&gracePeriodSeconds=0"
    apiserver.request("DELETE", f"{POD.path(namespace='default')}?{query}")
    apiserver.delete(node(name))


def create(client, document, text=""):
    document["spec"]["containers"][0]["env"] = [{"name": "TEXT", "value": text}]
    return client.send("create", POD.path(namespace="default"), body=document)


def listed(client, name):
    source = ApiSource(client, name)
    source.load()
    return source


def test_no_pod_that_the_server_stores_stops_a_watch_or_a_list(client, name, follow):
    source = ApiSource(client, name, QUICK)
    follow(source)
    wait_for(lambda: source.inputs().state)

    assert len(create(client, pod(f"{name}-large", on=name), "<" * 1_550_000)) > 9_000_000  # JSON has \u003c
    create(client, pod(f"{name}-deep", on=name))
    fields = msgspec.Raw(b'{"f:a":' * 3000 + b"{}" + b"}" * 3000)
    entry = {"manager": "a", "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1", "fieldsV1": fields}
    path = POD.path(f"{name}-deep", namespace="default")
    assert bytes(fields) in client.send("patch", path, body={"metadata": {"managedFields": [entry]}})
    create(client, pod(f"{name}-last", on=name))

    expected = [f"{name}-deep", f"{name}-large", f"{name}-last"]
    wait_for(lambda: pod_names(source) == expected)
    assert source.inputs().state.complete
    assert pod_names(listed(client, name)) == expected
    client.send("patch", path, body={"metadata": {"managedFields": [{}]}})  # other tests read it with `json`


def test_a_list_is_never_held_whole(client, name):
    for number in range(16):
        create(client, pod(f"{name}-{number}", on=name), "x" * (MIB // 4))

    tracemalloc.start()
    try:
        source = listed(client, name)
        held_bytes, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert len(pod_names(source)) == 16
    assert held_bytes < MIB // 2
    assert peak_bytes < 2 * MIB  # of 4


@pytest.mark.parametrize("phase", ["Succeeded", "Failed"])
def test_an_ended_pod_leaves_and_the_server_sends_no_more_of_it(apiserver, client, name, follow, monkeypatch, phase):
    done, source = pod(name, on=name), ApiSource(client, name, QUICK)
    apiserver.apply(done)
    follow(source)
    wait_for(lambda: pod_names(source) == [name])

    apiserver.apply(done | {"status": {"phase": phase}})

    wait_for(lambda: pod_names(source) == [])
    [watcher] = (each for each in source._watchers if each.kind is POD)
    events, apply = [], watcher._apply
    monkeypatch.setattr(watcher, "_apply", lambda event: (events.append(event.type), apply(event)))
    apiserver.apply(pod(name, on=name, labels={"a": "b"}))
    apiserver.delete(done)
    apiserver.apply(pod(f"{name}-next", on=name))
    wait_for(lambda: pod_names(source) == [f"{name}-next"])
    assert [each for each in events if each != "BOOKMARK"] == ["ADDED"]
