"""Who publishes capacity as koord-manager comes and goes."""

import pytest

from tests.interop.cluster import Cluster
from tests.interop.machine import IDLE_BESIDE_SERVICE, SERVICE, near
from tests.support.apiserver import wait_for

# The agent reads the Lease every 5 minutes, which tests/cluster checks on a clock of its own.
HURRIED = """
import koordlet.cluster.capacity as capacity
from koordlet.cli.main import main
assert capacity.LEASE_INTERVAL_S <= 300
capacity.LEASE_INTERVAL_S = 3
main()
"""


@pytest.fixture
def cluster(koordinator, tmp_path):
    """Without anything of Koordinator's running."""
    with Cluster(koordinator, tmp_path / "cluster") as cluster:
        yield cluster


@pytest.mark.parametrize("crds_first", [True, False], ids=["its CRDs are there", "its CRDs come with it"])
def test_capacity_does_not_wait_for_a_report_interval_when_the_manager_starts(cluster, machine, crds_first):
    if crds_first:
        cluster.install_crds()
    node = machine(SERVICE)
    wait_for(lambda: node.marked and near(node.figures(), IDLE_BESIDE_SERVICE))

    cluster.install_crds()
    with cluster.watching(node.get()) as versions:
        cluster.start_manager()
        node.wait_for_manager()

    lacking = [at_s for at_s, each in versions if "kubernetes.io/batch-cpu" not in each["status"]["allocatable"]]
    gap_s = min(at_s for at_s, _ in versions if at_s > lacking[-1]) - lacking[0] if lacking else 0
    print(f"without batch capacity for {gap_s:.2f} s")
    assert gap_s < 10  # the report interval is 60 s


@pytest.fixture
def node(cluster, machine):
    """The manager lends on it, and its agent is down."""
    cluster.install_crds()
    cluster.start_manager()
    node = machine(SERVICE)
    node.wait_for_manager()
    node.kill_agent()
    return node


def test_the_agent_takes_over_from_a_dead_manager(cluster, node):
    node.agent.command[1:3] = ["-c", HURRIED]
    node.agent.start()
    wait_for(lambda: node.agent.metric("koordlet_capacity_yielding"))

    cluster.kill_manager()

    wait_for(lambda: node.marked and near(node.figures(), IDLE_BESIDE_SERVICE), 60)


def test_the_agent_yields_when_the_manager_returns(cluster, node):
    cluster.kill_manager()
    cluster.request("DELETE", "/apis/coordination.k8s.io/v1/namespaces/koordinator-system/leases/koordinator-manager")
    node.agent.start()
    wait_for(lambda: node.marked)

    with cluster.watching(node.get()) as versions:
        cluster.start_manager()
        node.wait_for_manager()

    assert all("kubernetes.io/batch-cpu" in each["status"]["allocatable"] for _, each in versions)
