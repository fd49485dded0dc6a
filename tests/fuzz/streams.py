"""Properties of the parsers of manifests, of API objects and of NRI's bytes."""

import contextlib
import json
import logging

import yaml

from koordlet.api.accounting import account
from koordlet.api.errors import InputError
from koordlet.api.gangs import gang_of
from koordlet.api.layers import LayerReader
from koordlet.api.objects import Metadata, Pod, PodSpec, decode_json
from koordlet.api.pod_settings import read_annotations
from koordlet.api.reservations import reservation_uid
from koordlet.manifests.manifest_file import read_contents
from koordlet.manifests.parsing import parse, tidy
from koordlet.nri import frames, messages
from koordlet.nri.nri_pb2 import CreateRequest, Request, Response
from koordlet.nri.session import Session
from tests.fuzz.scalars import text_of

MAX_MESSAGE_CHARS = 600


def pod_metadata(name, data):
    """A broken annotation is a warning, and leaves the last good version in force."""
    texts = {name: text_of(data)}
    pod = Pod(Metadata("odd", labels=texts, annotations=texts), PodSpec(()))
    reader = LayerReader({})
    read = read_annotations(pod, reader)
    gang_of(pod), reservation_uid(pod), account(pod)
    assert len(reader.notices) <= 10
    for notice in reader.notices:
        assert notice.message.isprintable()
        assert len(notice.message) <= MAX_MESSAGE_CHARS
    if reader.good:
        broken = Pod(Metadata("odd", labels=texts, annotations={name: "{"}), PodSpec(()))
        assert read_annotations(broken, LayerReader(json.loads(json.dumps(reader.good)))) == read


def api_pod(_place, data):
    pod = decode_json(data, Pod)
    total = account(pod).total
    assert all(amount >= 0 for amount in (*total.requests.values(), *total.limits.values()))


def manifest(_place, data):
    contents = read_contents(data)
    for problem in (*contents.problems, *(f"{found.key}: {found.problem}" for found in contents.found)):
        assert problem.isprintable()
        assert len(problem) <= 2 * MAX_MESSAGE_CHARS


def yaml_structure(_place, data):
    """Where PyYAML's own loader reads it too, both see the same maps, lists and texts."""
    ours = parse(data)
    with contextlib.suppress(InputError):
        tidy(ours)
    with contextlib.suppress(yaml.YAMLError, RecursionError):
        if b"<" not in data and not data.lstrip().startswith((b"{", b"[", b'"')) and b":" in data:  # no merge, no JSON
            assert _alike(ours, list(yaml.load_all(data, yaml.CBaseLoader)))


def _alike(ours, theirs):
    nulls = ("", "~", "null", "Null", "NULL")
    if isinstance(ours, dict):
        keys = [key for key in theirs if key not in nulls]
        return "" in ours or (list(ours) == keys and all(_alike(ours[key], theirs[key]) for key in keys))
    if isinstance(ours, list):
        return len(ours) == len(theirs) and all(map(_alike, ours, theirs))
    return theirs in nulls if ours is None else not isinstance(ours, str) or ours == theirs


def nri_request(method, payload):
    request = Request(service="nri.pkg.api.v1alpha1.Plugin", method=method, payload=payload).SerializeToString()
    return frames.encode(frames.Frame(frames.PLUGIN, 3, frames.REQUEST, request))


NRI_CREATION = CreateRequest(
    pod={"linux": {"cgroup_parent": "/kubepods/besteffort/pod1"}},
    container={
        "id": "c0ffee",
        "name": "main",
        "linux": {"resources": {"cpu": {"shares": {"value": 2}, "cpus": "0-3"}}},
    },
).SerializeToString()


def nri_frames(_place, data):
    """Where the socket cuts the bytes makes no difference."""
    pieces, decoder = [data[start : start + 7] for start in range(0, len(data), 7)], frames.Decoder()
    found = list(frames.Decoder().feed(data))
    assert [frame for piece in pieces for frame in decoder.feed(piece)] == found
    assert list(frames.Decoder().feed(b"".join(map(frames.encode, found)))) == found
    _receive(data)


def nri_message(method, data):
    """Each request gets one answer, and CreateContainer never an error, which would fail the container."""
    [answer] = frames.Decoder().feed(_receive(nri_request(method, data)))
    assert (answer.stream, answer.kind) == (3, frames.RESPONSE)
    assert not messages.decode(Response, answer.payload).status.code


def _receive(data):
    logging.disable()  # a garbled container is logged
    session = Session("koordlet", "00", lambda creation: creation.limits)
    try:
        reply = session.receive(data)
        assert not session.isolation.failures
        return reply
    finally:
        logging.disable(logging.NOTSET)
