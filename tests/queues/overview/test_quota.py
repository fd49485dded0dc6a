"""Kueue's quota against the nodes. Node a has 10 cores of batch-cpu, and b and c have 20 each."""

import pytest

from koordlet.api.objects import convert
from koordlet.queues.objects.kueue import ClusterQueue, ResourceFlavor
from koordlet.queues.objects.listed import NodeWithConditions
from koordlet.queues.overview.kueue import Capacity, quota_rows
from koordlet.testing import cluster_queue, node_document, resource_flavor

NODES = [
    node_document("a", allocatable={"batch_cpu": 10_000}, labels={"pool": "spot", "zone": "1"}),
    node_document("b", allocatable={"batch_cpu": 20_000}, labels={"pool": "spot", "zone": "2"}),
    node_document("c", allocatable={"batch_cpu": 20_000}, labels={"pool": "own", "zone": "2"}),
]
FLAVORS = {
    "any": {},
    "spot": {"pool": "spot"},
    "own": {"pool": "own"},
    "zone-2": {"zone": "2"},
    "spot-1": {"pool": "spot", "zone": "1"},
    "nowhere": {"pool": "none"},
}


def holder(name, cores):
    quota = {flavor: {"batch_cpu": each * 1000} for flavor, each in cores.items()}
    return convert(cluster_queue(name, quota), ClusterQueue)


def judged(**holders):
    flavors = [convert(resource_flavor(name, labels=labels), ResourceFlavor) for name, labels in FLAVORS.items()]
    return quota_rows(holders, Capacity([convert(each, NodeWithConditions) for each in NODES], flavors))


@pytest.mark.parametrize(
    ("cores", "flagged", "said"),
    [
        pytest.param({"spot": 30, "own": 20}, [], None, id="exactly what exists"),
        pytest.param({"spot": 31, "own": 20}, ["spot"], "31000m of kubernetes.io/batch-cpu in flavor spot", id="above"),
        pytest.param({"spot-1": 11}, ["spot-1"], "nodes have 10000m", id="every label must match"),
        pytest.param({"nowhere": 1}, ["nowhere"], "nodes have 0m", id="no node"),
        pytest.param({"nowhere": 0}, [], None, id="no promise"),
        pytest.param({"missing": 1}, ["missing"], "no such ResourceFlavor", id="no flavor"),
        pytest.param({"spot": 25, "spot-1": 6, "own": 1}, ["spot", "spot-1"], "nodes have 30000m", id="one in another"),
        pytest.param({"spot": 25, "zone-2": 26}, ["spot", "zone-2"], "51000m", id="two that overlap"),
        pytest.param({"spot": 25, "zone-2": 25}, [], None, id="two that overlap and fit"),
        pytest.param({"spot-1": 99, "any": 40}, ["spot-1"], "flavor spot-1", id="the neighbour is not blamed"),
    ],
)
def test_which_quota_promises_too_much(cores, flagged, said):
    rows, warnings = judged(ClusterQueue=[holder("q", cores)])

    assert [row.flavor for row in rows if row.overpromised] == flagged
    assert [said in warning for warning in warnings] == [True] * bool(said), warnings


def test_the_quota_of_all_queues_and_cohorts_adds_up():
    [row], _ = judged(ClusterQueue=[holder("a", {"own": 7}), holder("b", {"own": 7})], Cohort=[holder("c", {"own": 7})])

    assert (row.quota, row.capacity, row.overpromised) == (21_000, 20_000, True)
    assert [(share.kind, share.name) for share in row.shares] == [
        ("ClusterQueue", "a"),
        ("ClusterQueue", "b"),
        ("Cohort", "c"),
    ]
