"""Capacity falls below what batch pods hold, and the kubelet restarts."""

from tests.e2e import workloads
from tests.e2e.agent import set_colocation
from tests.e2e.shell import eventually, get
from tests.e2e.workloads import BATCH_CPU, JOB_LIMITS, batch, container, pod


def test_a_restarting_kubelet_rejects_only_the_batch_pods_that_no_longer_fit(node, agent, request, report):
    request.addfinalizer(lambda: workloads.delete("late"))
    workloads.start(pod("late", container("main", batch(300, 32))))
    before = {name: workloads.main_status(name)["containerID"] for name in workloads.RESIDENTS}

    def has_fallen():
        assert node.object()["status"]["allocatable"][BATCH_CPU] == "400"

    def is_rejected():
        late = get("pod", "late")
        events = get("events", f"--field-selector=involvedObject.uid={late['metadata']['uid']}")["items"]
        assert f"OutOf{BATCH_CPU}" in [event["reason"] for event in events]
        assert "late" not in node.cgroups().files
        # Its process ends with 0 on SIGTERM, which the kubelet may count as success.
        assert late["status"]["phase"] in ("Failed", "Succeeded")
        return late["status"]["phase"]

    set_colocation(batchCPUThresholdPercent=20)
    eventually(has_fallen)
    assert workloads.main_status("late")["ready"]

    node.restart_kubelet()

    report(f"600 held of 400, kubelet restarted: the younger batch pod was stopped, as {eventually(is_rejected)}")
    workloads.await_ready(*workloads.RESIDENTS)
    assert {name: workloads.main_status(name)["containerID"] for name in workloads.RESIDENTS} == before
    node.expect(JOB_LIMITS)
