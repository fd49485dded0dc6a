"""`plan` lists what each mode would evict."""

import json

import pytest

from tests.conformance.node import Node
from tests.conformance.play import LAYOUTS
from tests.support.evicting import ENABLED, thresholds

MAIN = {"limits": {"batch-cpu": 30000, "batch-memory": "30Gi"}, "uses": {"cpu": 7, "memory": "24Gi"}}
PODS = {
    "job": {"qos": "BE", "labels": ENABLED, "containers": {"main": MAIN}},
    "web": {"qos": "LS", "containers": {"app": {"limits": {"cpu": 1}, "uses": {"memory": "1Gi"}}}},
}
# The CPU figures are far from what the pod uses, as its counters follow the real clock.
SETTINGS = thresholds(
    cpuEvictBESatisfactionLowerPercent=30,
    cpuEvictBESatisfactionUpperPercent=40,
    cpuEvictBEUsageThresholdPercent=1,
    cpuEvictThresholdPercent=3,
    cpuAllocatableEvictThresholdPercent=110,
    cpuAllocatableEvictLowerPercent=100,
    memoryAllocatableEvictThresholdPercent=110,
    memoryAllocatableEvictLowerPercent=100,
    evictEnabledPriorityThreshold=5999,
    allocatableEvictPriorityThreshold=5999,
)
ALLOCATABLE = {"kubernetes.io/batch-cpu": "4000", "kubernetes.io/batch-memory": "20Gi"}


@pytest.fixture
def node(tmp_path):
    """8 CPUs and 32Gi."""
    node = Node(tmp_path, LAYOUTS["v2-systemd"], PODS)
    node.manifests = node.write_manifests({"pods": PODS, "nodeslo": SETTINGS, "node": {"allocatable": ALLOCATABLE}})
    with node.running():
        yield node


@pytest.mark.parametrize(
    ("gate", "reason"),
    [
        ("BECPUEvict", "so 4000m must be freed; this pod, of priority 0, frees 30000m"),
        ("CPUAllocatableEvict", "so 26000m must be freed; this pod, of priority 0, frees 30000m"),
        ("CPUEvict", "of 8000m (threshold 3%, down to 1%)"),
        ("BEMemoryEvict", "so 3.2Gi must be freed; this pod, of priority 0, frees 24Gi"),
        ("MemoryAllocatableEvict", "so 10Gi must be freed; this pod, of priority 0, frees 30Gi"),
        ("MemoryEvict", "the node uses 25Gi of 32Gi, or 78%"),
    ],
)
def test_each_mode(koordlet, gate, reason):
    flags = f"--feature-gates=AllAlpha=false,AllBeta=false,{gate}=true", "--collect-res-used-interval=400ms"

    done = koordlet("plan", "-o", "json", *flags)

    report = json.loads(done.out)
    [eviction] = report["evictions"]
    assert (done.code, report["writes"], eviction["pod"], eviction["policy"]) == (0, [], "default/job", gate)
    assert reason in eviction["reason"]
