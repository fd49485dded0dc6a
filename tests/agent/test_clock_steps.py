import time

from koordlet.api.names import PUBLISHED_BY_AGENT
from tests.agent.process_kit import PODS, daemon, see_a_repair, wait_until
from tests.support.apiserver import wait_for
from tests.support.daemon import Daemon
from tests.support.faulty_agent import Faults
from tests.support.rig import BURST

HOUR, MONTH = 3600, 30 * 86400
BATCH_CPU = "kubernetes.io/batch-cpu"


def back_to_1970():
    return 60 - time.time()


def test_ticks_repairs_and_sigterm_go_on_whatever_the_wall_clock_does(node):
    node.write_manifests({"pods": PODS, "nodeslo": BURST})
    agent = daemon(node)
    faults = Faults(agent, node.root)
    faults.set(offset_s=back_to_1970())
    with agent:
        wait_until(node, "web", "burst", "200000")
        for offset_s in (0, -HOUR, 0, MONTH, 0, back_to_1970()):
            faults.set(offset_s=offset_s)
            for _ in range(2):  # the first may be the work of a tick that was under way
                see_a_repair(node)
        assert agent.get("/healthz") == (200, "ok\n")
        faults.set(offset_s=0)
        assert agent.stop() == 0

    assert node.read()["web", "burst"] == "0"
    assert agent.log.startswith("time=1970-01-01")
    assert "level=error" not in agent.log


def test_the_nodes_capacity_is_kept_up_to_date_after_each_step(apiserver, node):
    """Colocation is off on the shared server, so what the publisher has to do is to withdraw capacity."""
    ours, figure = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "stepping"}}, {BATCH_CPU: "1500"}
    stale = {"metadata": {"annotations": {PUBLISHED_BY_AGENT: "true"}}, "status": {"allocatable": figure}}
    apiserver.apply(ours)
    agent = Daemon(node, "stepping", f"--kubeconfig={apiserver.kubeconfig}", "--publish-capacity=always")
    faults = Faults(agent, node.root)
    try:
        with agent:
            wait_for(lambda: "msg=ready" in agent.log, 60)
            for offset_s in (back_to_1970(), MONTH):
                faults.set(offset_s=offset_s)
                made = apiserver.request(
                    "PATCH", "/api/v1/nodes/stepping/status", stale, "application/merge-patch+json"
                )
                assert made["status"]["allocatable"] == figure

                wait_for(lambda: BATCH_CPU not in apiserver.get(ours)["status"].get("allocatable", {}), 60)
    finally:
        apiserver.delete(ours)
