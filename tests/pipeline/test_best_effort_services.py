"""A plain BestEffort pod, such as kube-proxy, is a service: beClass is not for it."""

from tests.conformance.play import overlay
from tests.support.rig import JOB

PODS = {"proxy": {"containers": {"app": {}}}, "job": JOB}


def test_it_is_not_throttled_as_batch_pods_are(make_rig):
    nodeslo = {"resourceQOSStrategy": {"beClass": {"memoryQOS": {"enable": True, "throttlingPercent": 50}}}}
    job = overlay(JOB, {"containers": {"main": {"requests": {"batch-memory": "1Gi"}}}})
    rig = make_rig(PODS | {"job": job}, gates=("CgroupReconcile",), nodeslo=nodeslo)

    rig.tick()

    assert rig.changed() == {("job/main", "memory.high"): str(1536 * 2**20)}
