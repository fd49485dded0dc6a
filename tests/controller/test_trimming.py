"""What the admission check's caches hold."""

import json

import msgspec

from koordlet.api.reservations import AFFINITY, ALLOCATED
from koordlet.controller.admission.cache import Cache
from koordlet.kube.client import connect
from koordlet.queues.room.snapshot import POD_SET
from koordlet.testing import pod_set, workload
from tests.cluster.kit import MockServer, node, pod
from tests.support.sizes import bytes_held

LONG = "x" * 100_000
TOPOLOGY = "kueue.x-k8s.io/podset-required-topology"


def test_long_annotations_and_idle_reservations_are_not_held(tmp_path):
    server = MockServer(tmp_path)
    cache = Cache(connect(server.kubeconfig, 0, 0), "kueue.x-k8s.io/v1beta2")
    server.close()
    texts = dict.fromkeys(("note", POD_SET, AFFINITY, TOPOLOGY), LONG) | {ALLOCATED: json.dumps({"uid": LONG})}
    job = workload("job", pod_set(annotations=texts), reserved_in="batch")
    job["metadata"]["annotations"] = texts
    reservations = [
        {"metadata": {"name": phase, "annotations": texts}, "status": {"nodeName": "n1", "phase": phase}}
        for phase in ("Available", "Succeeded")
    ]

    for store, documents in (
        (cache.nodes, [node(annotations=texts)]),
        (cache.pods, [pod(annotations=texts)]),
        (cache.workloads, [job]),
        (cache.reservations, reservations),
    ):
        store.replace(msgspec.Raw(json.dumps(each).encode()) for each in documents)
        [kept] = store.values()
        assert bytes_held(kept) < 20_000

    [kept] = cache.workloads.values()
    assert kept.spec.pod_sets[0].template.metadata.annotations.keys() == {POD_SET, AFFINITY, TOPOLOGY}
