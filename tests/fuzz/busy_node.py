"""The real pipeline, with every gate open and every feature on, on a node of plain folders."""

from msgspec.structs import replace

from koordlet.agent.gates import IMPLEMENTED, SWITCHES
from koordlet.api.objects import convert
from koordlet.api.reports import NodeMetric
from tests.conformance.node import put
from tests.fuzz import samples
from tests.support.fake_disks import add_device
from tests.support.reporting import node_metric, split_in_two
from tests.support.rig import Rig

GATES = (IMPLEMENTED | SWITCHES) - {"BECPUManager"}  # which would turn suppression off
HOST = {"resctrl": {"cbm_mask": "7ff", "schemata": "L3:0=7ff\nMB:0=100"}}
_SIZE = {"cpu": 2, "memory": "2Gi"}
PODS = {
    "web": {"qos": "LS", "containers": {"main": {"limits": _SIZE, "uses": {"cpu": 1, "throttled": 1}}}},
    "job": {"qos": "BE", "containers": {"main": {"limits": {"batch-cpu": 500, "batch-memory": "2Gi"}}}},
}
KUBELET_CONFIG = "kind: KubeletConfiguration\nreservedSystemCPUs: 0-1\ncpuManagerPolicyOptions: {full-pcpus-only: true}"


class BusyNode(Rig):
    def __init__(self, folder, pods=PODS, *, layout="v2-systemd", gates=GATES, **objects):
        objects = {"nodeslo": samples.NODESLO, "config": samples.CONFIG} | objects
        super().__init__(folder, pods, layout=layout, host=HOST, gates=gates, **objects)
        split_in_two(self.node)
        add_device(self.roots.sys, "vda", "254:0")
        put(self.roots.kubelet / "config.yaml", KUBELET_CONFIG)
        self.state = replace(self.state, node_metric=convert(node_metric("node-1"), NodeMetric), topology_served=True)

    def step(self, seconds=1):
        """Unlike `tick`, it leaves the kernel's counters alone, so that only the agent writes."""
        self.now_s += seconds
        self.status = self.pipeline.tick(self.state, {})
        # Where resctrl was never readable, its policies fail on purpose, so that their groups stay.
        excused = {"RdtResctrl", "Resctrl"} if self.status.snapshot.kernel.resctrl_unknown else set()
        failures = [
            n for n in self.status.notices if n.reason == "PolicyFailed" and n.message.split()[0] not in excused
        ]
        assert not failures
        return self.status
