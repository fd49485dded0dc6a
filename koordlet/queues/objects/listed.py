"""Nodes and pods as the cluster-wide commands read them: the agent's fields, and a few more."""

from msgspec import field

from koordlet.api.objects import Node, NodeStatus, Pod, PodSpec, Wire
from koordlet.queues.objects.kueue import Condition
from koordlet.queues.objects.templates import PodAffinity, Taint


class NodeSpec(Wire, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class ListedNode(Node, frozen=True):
    spec: NodeSpec = NodeSpec()


class _Status(NodeStatus, frozen=True):
    conditions: tuple[Condition, ...] = ()


class NodeWithConditions(ListedNode, frozen=True):
    """A Node for readers that ignore taints. Taints say the same, so a watch need not keep the conditions."""

    status: _Status = field(default_factory=_Status)

    @property
    def schedulable(self) -> bool:
        unready = any(each.type == "Ready" and each.status != "True" for each in self.status.conditions)
        return not (self.spec.unschedulable or unready)


class _Affinity(Wire, frozen=True):
    pod_anti_affinity: PodAffinity = PodAffinity()


class _ListedSpec(PodSpec, frozen=True):
    affinity: _Affinity = _Affinity()


class ListedPod(Pod, frozen=True):
    spec: _ListedSpec
