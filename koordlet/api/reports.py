"""NodeMetric and NodeResourceTopology, which koord-manager and koord-scheduler read. Their CRDs come from these."""

from collections.abc import Mapping
from typing import Any

from msgspec import field

from koordlet.api.objects import Metadata, Wire

Quantity = int | str

# Either marks a NodeResourceTopology as a koordlet's.
MANAGED_BY = {"app.kubernetes.io/managed-by": "Koordinator"}
CPU_TOPOLOGY = "node.koordinator.sh/cpu-topology"


class Reported(Wire, frozen=True, omit_defaults=True):
    """Base of the types that omit a field while it has its default."""


class ResourceMap(Reported, frozen=True):
    resources: Mapping[str, Quantity] = {}


class AggregatedUsage(Reported, frozen=True):
    """Usage by avg, p50, p90, p95 and p99. Empty until samples span half the duration."""

    duration: str
    usage: Mapping[str, ResourceMap]


class NumaUsage(Reported, frozen=True):
    node: int = field(name="numaNodeID")
    node_usage: ResourceMap
    system_usage: ResourceMap


class NodeUsage(Reported, frozen=True):
    node_usage: ResourceMap
    system_usage: ResourceMap
    aggregated_node_usages: tuple[AggregatedUsage, ...]
    aggregated_system_usages: tuple[AggregatedUsage, ...]
    numa_usages: tuple[NumaUsage, ...]


class PodUsage(Reported, frozen=True):
    namespace: str
    name: str
    priority: str
    qos: str
    pod_usage: ResourceMap


class ApplicationUsage(Reported, frozen=True):
    name: str
    priority: str
    qos: str
    usage: ResourceMap


class Predicted(Reported, frozen=True):
    resource: ResourceMap


class NodeMetricStatus(Reported, frozen=True):
    """Means over the aggregate duration."""

    update_time: str
    node_metric: NodeUsage
    pods_metric: tuple[PodUsage, ...]
    host_application_metric: tuple[ApplicationUsage, ...]
    prod_reclaimable_metric: Predicted
    prod_peak_metric: Predicted


class _Durations(Wire, frozen=True):
    durations: tuple[str, ...] | None = None


class CollectPolicy(Wire, frozen=True):
    """Overrides the four metric settings of colocation-config."""

    aggregate_duration_seconds: int | None = None
    report_interval_seconds: int | None = None
    node_aggregate_policy: _Durations = _Durations()
    node_memory_collect_policy: str | None = None


class NodeMetricSpec(Wire, frozen=True):
    """Asks the agent on the node of the same name to report its usage."""

    metric_collect_policy: CollectPolicy = CollectPolicy()


class NodeMetric(Wire, frozen=True):
    metadata: Metadata
    spec: NodeMetricSpec = NodeMetricSpec()


class ZoneResource(Reported, frozen=True):
    name: str
    capacity: Quantity
    allocatable: Quantity
    available: Quantity


class Zone(Reported, frozen=True):
    """A NUMA node."""

    name: str
    type: str
    resources: tuple[ZoneResource, ...] = ()
    parent: str = ""
    costs: tuple[Any, ...] = ()
    attributes: tuple[Any, ...] = ()


class NodeResourceTopology(Wire, frozen=True):
    metadata: Metadata
    topology_policies: tuple[str, ...] = ()
    zones: tuple[Zone, ...] = ()


Report = NodeMetricStatus | NodeResourceTopology
