"""Room, Reservations and packing, without an API server."""

import itertools
import random
from unittest.mock import Mock

import pytest

from koordlet.api.errors import InputError
from koordlet.api.objects import OwnerReference, convert
from koordlet.api.reservations import ALLOCATED, Reservation
from koordlet.queues.objects.listed import ListedNode, ListedPod
from koordlet.queues.objects.templates import PlannedPod, Template
from koordlet.queues.pod_sets import PlannedPodSet
from koordlet.queues.room import packing as packing_module
from koordlet.queues.room.eligibility import Eligibility
from koordlet.queues.room.packing import largest_count, pack, pod_set_info
from koordlet.queues.room.snapshot import build_snapshot, pod_info
from koordlet.testing import container, pod_document, reservation
from tests.queues.cluster import BATCH_CPU, BATCH_MEMORY, batch_node, batch_pod

TEAM = {"team": "a"}


def snapshot_of(nodes, pods=(), reservations=()):
    return build_snapshot(
        [convert(each, ListedNode) for each in nodes],
        [convert(each, Reservation) for each in reservations],
        [pod_info(convert(each, ListedPod)) for each in pods],
    )


def needs(cluster, *counted_pods):
    eligibility = Eligibility(cluster.nodes)
    return [
        pod_set_info(PlannedPodSet("set", count, convert(pod, PlannedPod)), eligibility) for count, pod in counted_pods
    ]


def room_for(cluster, pod):
    return sum(pack(needs(cluster, (1000, pod)), cluster.rooms).placed[0].values())


def reserved(millicores=5200, phase="Available", **spec):
    document = reservation("r", container(requests={"batch_cpu": millicores}), owners=TEAM, on="n")
    document["metadata"]["uid"] = "uid-r"
    document["spec"] |= spec
    document["status"]["phase"] = phase
    return document


def owner(millicores, on="n", name="owner"):
    return batch_pod(name, millicores, on, annotations={ALLOCATED: {"name": "r", "uid": "uid-r"}})


@pytest.mark.parametrize(
    ("document", "pods", "millicores", "slots"),
    [
        pytest.param(reserved(), [], 2800, 109, id="alone it counts as a pod"),
        pytest.param(reserved(), [owner(1900)], 2800, 109, id="once with its owner"),
        pytest.param(reserved(), [owner(1900), owner(4000)], 2100, 108, id="owners that outgrow it"),
        pytest.param(reserved(), [batch_pod("other", 1900, "n")], 900, 108, id="beside a stranger"),
        pytest.param(reserved(), [owner(1900, on="m")], 2800, 109, id="an annotation on another node is nothing"),
        pytest.param(
            reserved(), [batch_pod("p", 100, "n", annotations={ALLOCATED: "{"})], 2700, 108, id="or a broken one"
        ),
        pytest.param(reserved(phase="Waiting"), [], 2800, 109, id="waiting"),
        pytest.param(reserved(phase="Succeeded"), [owner(1900)], 6100, 109, id="used up"),
        pytest.param(reserved(phase="Failed"), [], 8000, 110, id="expired"),
    ],
)
def test_what_a_reservation_leaves_free(document, pods, millicores, slots):
    free = snapshot_of([batch_node("n", 8000), batch_node("m", 8000)], pods, [document]).rooms["n"].free

    assert (free[BATCH_CPU], free["pods"]) == (millicores, slots)


@pytest.mark.parametrize(
    ("document", "pods", "count"),
    [
        pytest.param(reserved(allocateOnce=False), [], 8, id="all of the node"),
        pytest.param(reserved(), [], 3, id="one inside and two outside"),
        pytest.param(reserved(), [owner(100)], 2, id="its one owner has come"),
        pytest.param(
            reserved(allocateOnce=False, allocatePolicy="Restricted"), [], 7, id="five inside and two outside"
        ),
        pytest.param(reserved(allocateOnce=False, unschedulable=True), [], 2, id="closed"),
        pytest.param(reserved(allocateOnce=False, phase="Waiting"), [], 2, id="not available yet"),
        pytest.param(reserved(allocateOnce=False, owners=[{"object": {"namespace": "other"}}]), [], 2, id="another's"),
    ],
)
def test_owners_may_use_a_reservation(document, pods, count):
    cluster = snapshot_of([batch_node("n", 8000)], pods, [document])

    assert room_for(cluster, batch_pod("p", 1000, labels=TEAM)) == count
    assert room_for(cluster, batch_pod("p", 1000)) == 2


@pytest.mark.parametrize(
    "selector",
    [{"controller": {"kind": "Job", "name": "train"}}, {"labelSelector": {"matchLabels": {"job-name": "train"}}}],
)
def test_a_reservation_knows_a_jobs_pods(selector):
    document, template = convert(reserved(owners=[selector]), Reservation), convert(pod_document(), Template)

    assert document.is_open_to(template.pod("default", (OwnerReference("Job", "train"),)).metadata)
    assert not document.is_open_to(template.pod("default", (OwnerReference("Job", "test"),)).metadata)


def test_a_node_whose_capacity_has_fallen_below_its_pods_takes_only_pods_that_ask_for_none():
    cluster = snapshot_of([batch_node("n", 1000, slots=3)], [batch_pod("old", 3000, "n")])

    assert room_for(cluster, batch_pod("p", 1)) == 0
    assert room_for(cluster, batch_pod("p", 0)) == 2


def test_a_named_node_skips_the_scheduler_but_not_the_kubelet():
    taints = [{"key": "a", "effect": "NoSchedule"}], [{"key": "a", "effect": "NoExecute"}]
    cluster = snapshot_of(
        [batch_node("n", 2000, taints=taints[0]), batch_node("m", 2000, taints=taints[1]), batch_node("o", 9000)]
    )

    assert [room_for(cluster, batch_pod("p", 1000, on)) for on in ("n", "m")] == [2, 0]


def test_small_pods_leave_the_large_node_to_the_large_one():
    cluster = snapshot_of([batch_node("a", 4000), batch_node("b", 2000), batch_node("c", 2000)])

    packing = pack(needs(cluster, (4, batch_pod("small", 1000)), (1, batch_pod("large", 4000))), cluster.rooms)

    assert packing.placed == [{"b": 2, "c": 2}, {"a": 1}]


def test_the_largest_count_leaves_room_for_the_other_sets():
    cluster = snapshot_of([batch_node("a", 4000), batch_node("b", 3000)])

    assert (
        largest_count(needs(cluster, (1, batch_pod("lead", 2500)), (50, batch_pod("rest", 1000))), 1, cluster.rooms)
        == 4
    )


@pytest.mark.parametrize(("others", "largest", "most_packings"), [(30, 100, 2), (50, 0, 0)])
def test_the_largest_count_takes_few_packings(monkeypatch, others, largest, most_packings):
    cluster = snapshot_of([batch_node(str(i), 4000) for i in range(100)])
    infos = needs(cluster, (5000, batch_pod("large", 1000)), *[(others, batch_pod("other", 1000))] * 10)
    counted = Mock(wraps=packing_module._pack)
    monkeypatch.setattr(packing_module, "_pack", counted)

    assert (largest_count(infos, 0, cluster.rooms), counted.call_count) == (largest, most_packings)


def test_a_search_that_runs_out_of_tries_still_gives_a_count_that_fits(monkeypatch):
    cluster = snapshot_of([batch_node("a", 4000), batch_node("b", 3000)])
    infos = needs(cluster, (1, batch_pod("lead", 2500)), (50, batch_pod("rest", 1000)))
    monkeypatch.setattr(packing_module, "_SEARCH_PAIRS", 0)

    assert 3 <= largest_count(infos, 1, cluster.rooms) <= 4


def test_rules_are_limited():
    pod = batch_pod("p", 1, tolerations=[{"key": f"k{i}"} for i in range(129)])

    with pytest.raises(InputError, match="more than 128 tolerations"):
        room_for(snapshot_of([]), pod)


def arrangement_exists(capacities, sizes, counts):
    """By trying every one."""
    if not capacities:
        return not any(counts)
    return any(
        all(sum(n * size[r] for n, size in zip(here, sizes, strict=True)) <= capacities[0][r] for r in (0, 1))
        and arrangement_exists(capacities[1:], sizes, [count - n for count, n in zip(counts, here, strict=True)])
        for here in itertools.product(*(range(count + 1) for count in counts))
    )


@pytest.mark.parametrize("sets", [1, 2, 3])
def test_against_an_exhaustive_search(sets):
    rng, possible, found = random.Random(sets), 0, 0
    for _ in range(1000):
        capacities = [(rng.randint(2, 12), rng.randint(2, 12)) for _ in range(4)]
        sizes = [(rng.randint(1, 5), rng.randint(1, 5)) for _ in range(sets)]
        counts = [rng.randint(1, 8 // sets + 1) for _ in sizes]
        cluster = snapshot_of(batch_node(str(i), *capacity) for i, capacity in enumerate(capacities))
        pods = [pod_document("p", container(batch_cpu=cpu, batch_memory=memory)) for cpu, memory in sizes]

        packing = pack(needs(cluster, *zip(counts, pods, strict=True)), cluster.rooms)

        for i, capacity in enumerate(capacities):
            for r, resource in enumerate((BATCH_CPU, BATCH_MEMORY)):
                used = sum(nodes.get(str(i), 0) * size[r] for nodes, size in zip(packing.placed, sizes, strict=True))
                assert (cluster.rooms | packing.changed)[str(i)].free[resource] == capacity[r] - used >= 0
        possible += arrangement_exists(capacities, sizes, counts)
        found += packing.fits
    print(f"{sets} sets: found {found} of {possible}")
    assert possible >= found >= possible * (1 if sets == 1 else 0.95)
