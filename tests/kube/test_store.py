"""The watch cache that the agent and the controllers share."""

import json

import msgspec
import pytest

from koordlet.api.kinds import POD
from koordlet.api.notices import Subject
from koordlet.api.objects import Identity, Pod
from koordlet.kube.store import Store
from tests.cluster.kit import pod


def raw(name, **fields):
    return msgspec.Raw(json.dumps(pod(name, **fields)).encode())


def names(store):
    return [each.metadata.name for each in store.values()]


def test_a_readable_object_is_decoded_once(monkeypatch):
    decode, types = msgspec.json.decode, []

    def counting(data, **options):
        types.append(options["type"])
        return decode(data, **options)

    monkeypatch.setattr(msgspec.json, "decode", counting)

    Store(POD).replace([raw("a"), raw("b")])

    assert types == [Pod, Pod]


def test_an_unchanged_object_is_no_change_and_keeps_its_identity():
    store = Store(POD)
    store.replace([raw("a", resourceVersion="1")])
    [before] = store.values()

    assert not store.put(raw("a", resourceVersion="2"))
    store.replace([raw("a", resourceVersion="3")])

    assert store.values()[0] is before
    assert store.put(raw("a", cpu="2"))


def test_an_object_leaves_when_the_transform_drops_it():
    store = Store(POD, lambda each: each.metadata.name if each.spec.node_name == "n1" else None)
    store.replace([raw("a"), raw("b", on="n2")])
    assert store.values() == ["a"]

    assert (store.put(raw("a", on="n2")), store.put(raw("c", on="n2"))) == (True, False)

    assert store.values() == []


@pytest.mark.parametrize(
    ("keep_last_good", "uid", "left"),
    [
        pytest.param(True, "1", ["a", "b"], id="the last good version stays"),
        pytest.param(True, "2", ["b"], id="but not for another object of that name"),
        pytest.param(False, "1", ["b"], id="nor unless it is asked for"),
    ],
)
def test_an_unreadable_object(keep_last_good, uid, left):
    store = Store(POD, keep_last_good=keep_last_good)
    store.replace([raw("a", uid="1"), raw("b")])

    assert store.put(raw("a", cpu="lots", uid=uid))

    [unreadable] = store.unreadable()
    assert (names(store), unreadable.kept) == (left, "a" in left)
    assert unreadable.subject == Subject("Pod", "default", "a", uid)
    assert store.remove(Identity("a", "default"))
    assert (names(store), store.unreadable()) == (["b"], [])
