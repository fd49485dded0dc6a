"""A pod's status is not always the kubelet's word on its size."""

import pytest

from tests.support.resizing import NORMALIZED, rewritten
from tests.support.rig import GIB, JOB

MIXED = {"containers": {"main": {"limits": {"cpu": 2, "memory": "4Gi", "batch-cpu": 500, "batch-memory": "2Gi"}}}}
PENDING = [{"type": "PodResizePending", "status": "True", "reason": "Deferred"}]


@pytest.mark.parametrize("layout", ["v2-crio", "v1-cgroupfs"])
@pytest.mark.parametrize("job", [JOB, MIXED], ids=["batch only", "with native limits"])
def test_our_limits_are_undone_though_the_status_echoes_them(make_rig, layout, job):
    def echo(pod):
        ours = {"cpu": "500m", "memory": 2 * GIB}
        pod["status"]["resources"] = {"requests": ours, "limits": ours}
        pod["status"]["containerStatuses"][0]["resources"] = {"requests": {"cpu": "500m"}, "limits": ours}

    rig = make_rig({"job": job}, layout=layout)
    rig.tick()
    rig.load(rewritten(rig, echo))

    rig.tick(2)
    assert (rig["job/main", "quota"], rig["job/main", "memory.max"]) == (50_000, 2 * GIB)
    assert not rig.status.snapshot.pods[0].resizing
    rig.restore()
    assert rig.changed() == {}


def test_a_native_limit_that_equals_ours_stays_while_its_resize_is_yet_to_be_seen(make_rig):
    def ask_for_more(pod):
        container = pod["spec"]["containers"][0]
        pod["status"]["containerStatuses"][0]["resources"] = container["resources"]
        container["resources"] = {key: each | {"memory": "4Gi"} for key, each in container["resources"].items()}

    rig = make_rig({"job": {"containers": {"main": {"limits": {"memory": "2Gi", "batch-memory": "2Gi"}}}}})
    rig.load(rewritten(rig, ask_for_more))

    rig.tick(2)
    rig.restore()

    assert (rig["job", "memory.max"], rig["job/main", "memory.max"]) == (2 * GIB, 2 * GIB)


def pod_level(make_rig):
    rig = make_rig({"web": {"containers": {"app": {"requests": {"cpu": "500m"}}}}}, **NORMALIZED)
    rig["web", "quota"] = rig["web/app", "quota"] = 200_000
    resize(rig, 2)
    assert rig["web", "quota"] == 100_000
    return rig


def resize(rig, cpus, conditions=()):
    def change(pod):
        pod["spec"]["resources"] = {"limits": {"cpu": cpus}}
        pod["status"]["conditions"] = list(conditions)

    rig.load(rewritten(rig, change))
    rig.tick()


@pytest.mark.parametrize("cpus", ["500m", 1, 8])
def test_a_pod_level_resize_that_is_not_granted_moves_nothing(make_rig, cpus):
    rig = pod_level(make_rig)

    resize(rig, cpus, PENDING)
    assert rig["web", "quota"] == 100_000

    rig.restore()
    assert rig["web", "quota"] == 200_000


def test_nor_does_one_that_the_kubelet_is_yet_to_see(make_rig):
    rig = pod_level(make_rig)

    resize(rig, 8)
    rig.restore()

    assert rig["web", "quota"] == 200_000


def test_a_pod_level_resize_to_our_own_value_is_kept(make_rig):
    rig = pod_level(make_rig)

    resize(rig, 1)
    rig.restore()

    assert rig["web", "quota"] == 100_000
