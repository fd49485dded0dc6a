"""Reservations in a node's capacity, on a node of 100 CPUs and 120G that would offer 25 and 33G without them."""

import json

import pytest
from msgspec.structs import replace

from koordlet.api.kinds import RESERVATION
from koordlet.api.objects import convert
from koordlet.api.reservations import ALLOCATED, GROUP, Reservation
from koordlet.cli.argv import normalise
from koordlet.cluster.apiserver import ApiSource
from koordlet.kube.client import connect
from koordlet.testing import container, reservation
from tests.cluster.kit import node, unique
from tests.support.apiserver import wait_for
from tests.support.builders import G, history
from tests.support.capacity import PODS, moment, offered, service

INSIDE = {ALLOCATED: json.dumps({"name": "db", "uid": "r1"})}


def held(requests, **fields):
    document = reservation("db", container(requests=requests), on="node-1", **fields)
    return convert(document | {"metadata": {"name": "db", "uid": "r1"}}, Reservation)


@pytest.mark.parametrize(
    ("reserved", "more_pods", "expected"),
    [
        pytest.param(held({"cpu": 5, "memory": "8G"}), [], (20, 25), id="an empty one is charged its request"),
        pytest.param(
            held({"cpu": 5, "memory": "8G"}),
            [(service("owner", 2, "3G", annotations=INSIDE), history(1, 1 * G))],
            (25 - 3 - 1, 33 - 5 - 1),
            id="an owner is charged its use, in place of its part",
        ),
        pytest.param(
            held({"batch_cpu": 5000}), [], (25, 33), id="one for batch work takes from the offer, not from us"
        ),
        pytest.param(held({"cpu": 5, "memory": "8G"}, priority=5000), [], (20, 25), id="its priority hides nothing"),
        pytest.param(held({"cpu": 5, "memory": "8G"}, qos="BE"), [], (20, 25), id="nor does a label"),
        pytest.param(held({"cpu": 90}), [], (0, 33), id="never below nothing"),
    ],
)
def test_capacity(reserved, more_pods, expected):
    assert offered(replace(moment([*PODS, *more_pods]), reservations=(reserved,))) == expected


def test_the_flag_needs_no_value():
    assert normalise(["-count-reservations", "plan"])[0] == ["plan", "--count-reservations=true"]


def test_only_active_ones_on_this_node_are_seen(apiserver):
    name = unique("node")
    apiserver.apply(node(name))
    version = {"name": "v1alpha1", "served": True, "storage": True}
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    crd = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"reservations.{GROUP}"},
        "spec": {
            "group": GROUP,
            "names": {"kind": "Reservation", "plural": "reservations"},
            "scope": "Cluster",
            "versions": [version | {"schema": schema, "subresources": {"status": {}}}],
        },
    }

    def seen(**options):
        source = ApiSource(connect(apiserver.kubeconfig, 0, 0), name, **options)
        source.load()
        assert [each for each in source.inputs().notices if each.reason != "MissingCRD"] == []
        return [each.metadata.name for each in source.inputs().state.reservations]

    assert seen(more=[RESERVATION]) == []
    apiserver.apply(crd)
    try:
        for each in (reservation("here", on=name), reservation("far", on="other"), reservation("pending")):
            apiserver.apply(each)
        assert wait_for(lambda: seen(more=[RESERVATION])) == ["here"]
        assert seen() == []
    finally:
        apiserver.delete(crd)
