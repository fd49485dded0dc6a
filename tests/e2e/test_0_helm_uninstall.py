"""`helm uninstall` alone leaves no capacity."""

from tests.e2e.agent import NAMESPACE
from tests.e2e.shell import run
from tests.e2e.workloads import BATCH_MEMORY


def test_no_capacity_is_left(node, stock):
    assert BATCH_MEMORY in node.object()["status"]["allocatable"]

    run("helm", "uninstall", "koordlet", "--namespace", NAMESPACE, "--timeout=10m")

    after = node.object()
    assert "batch-" not in str(after["status"])
    assert "koordinator" not in str(after["metadata"]["annotations"])
    node.sh("rm -rf /var/run/koordlet")  # the next scenarios are of a node that never had the agent
