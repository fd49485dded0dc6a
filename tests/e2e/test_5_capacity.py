"""The formula falls below what batch pods hold, the Node is paused, and the kubelet restarts."""

from tests.e2e import workloads
from tests.e2e.agent import set_colocation
from tests.e2e.node import NAME
from tests.e2e.shell import eventually, kubectl
from tests.e2e.workloads import BATCH_CPU, JOB_LIMITS, MIB, batch, both, container, pod

PAUSE = "koordlet.koordinator.sh/pause"


def await_offer(node, milli):
    def is_offered():
        assert node.object()["status"]["allocatable"][BATCH_CPU] == milli

    eventually(is_offered)


def test_a_restarting_kubelet_rejects_no_batch_pod(node, agent, request):
    request.addfinalizer(lambda: workloads.delete("late"))
    workloads.start(pod("late", container("main", batch(300, 32))))
    names = (*workloads.RESIDENTS, "late")
    before = [workloads.main_status(name)["containerID"] for name in names]
    set_colocation(batchCPUThresholdPercent=20)
    await_offer(node, "600")

    node.restart_kubelet()

    eventually(lambda: kubectl("exec", "late", "--", "true"))
    workloads.await_ready(*names)
    assert [workloads.main_status(name)["containerID"] for name in names] == before
    node.expect(JOB_LIMITS)
    workloads.delete("late")
    await_offer(node, "400")


def test_a_paused_node_offers_nothing_more_and_limits_a_new_pod(node, agent, request):
    request.addfinalizer(lambda: workloads.delete("late"))
    request.addfinalizer(lambda: kubectl("annotate", "node", NAME, f"{PAUSE}-"))
    kubectl("annotate", "node", NAME, f"{PAUSE}=true")
    await_offer(node, "300")

    # A request of 0 fits, as a pod would that was bound just before the pause.
    resources = batch(300, 32) | {"requests": dict.fromkeys(batch(0, 0)["limits"], "0")}
    workloads.start(pod("late", container("main", resources)))

    node.expect(both("late", quota=30_000, memory=32 * MIB))
