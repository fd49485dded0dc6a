"""The kinds of object that koordlet reads or writes, and where the API server keeps them."""

from typing import Any, Generic, TypeVar
from urllib.parse import quote

from msgspec import Struct
from msgspec.structs import replace

from koordlet.api.objects import ConfigMap, Lease, Node, NodeSLO, PartialObject, Pod, T
from koordlet.api.reports import NodeMetric, NodeResourceTopology
from koordlet.api.reservations import GROUP as SCHEDULING_GROUP
from koordlet.api.reservations import Reservation

U = TypeVar("U")

UNFINISHED_PODS = "status.phase!=Succeeded,status.phase!=Failed"  # a field selector


class Kind(Struct, Generic[T], frozen=True):
    name: str
    schema: type[T]
    api_version: str
    plural: str
    namespaced: bool = False

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def version(self) -> str:
        return self.api_version.rpartition("/")[2]

    @property
    def resource(self) -> str:
        """Return the name that RBAC and CRDs use, such as `nodeslos.slo.koordinator.sh`."""
        return f"{self.plural}.{self.group}".rstrip(".")

    @property
    def type_meta(self) -> dict[str, str]:
        return {"apiVersion": self.api_version, "kind": self.name}

    def path(self, name: str = "", subresource: str = "", *, namespace: str = "") -> str:
        """Return the URL path of one object or, without a name, of the collection."""
        scope = ("namespaces", namespace) if self.namespaced and namespace else ()
        parts = (quote(part, safe="") for part in (*scope, self.plural, name, subresource) if part)
        return "/".join(("/apis" if self.group else "/api", self.api_version, *parts))

    def at(self, api_version: str) -> "Kind[T]":
        """Return this kind in the version that a cluster serves."""
        return replace(self, api_version=api_version)

    def read_as(self, schema: type[U]) -> "Kind[U]":
        """Return this kind for a reader that needs other fields."""
        return Kind(self.name, schema, self.api_version, self.plural, self.namespaced)


NODE = Kind("Node", Node, "v1", "nodes")
POD = Kind("Pod", Pod, "v1", "pods", namespaced=True)
CONFIG_MAP = Kind("ConfigMap", ConfigMap, "v1", "configmaps", namespaced=True)
EVENT = Kind("Event", PartialObject, "v1", "events", namespaced=True)
LEASE = Kind("Lease", Lease, "coordination.k8s.io/v1", "leases", namespaced=True)
NODE_SLO = Kind("NodeSLO", NodeSLO, "slo.koordinator.sh/v1alpha1", "nodeslos")
NODE_METRIC = Kind("NodeMetric", NodeMetric, "slo.koordinator.sh/v1alpha1", "nodemetrics")
TOPOLOGY = Kind("NodeResourceTopology", NodeResourceTopology, "topology.node.k8s.io/v1alpha1", "noderesourcetopologies")
RESERVATION = Kind("Reservation", Reservation, f"{SCHEDULING_GROUP}/v1alpha1", "reservations")

_ALL: tuple[Kind[Any], ...] = (NODE, POD, CONFIG_MAP, EVENT, LEASE, NODE_SLO, NODE_METRIC, TOPOLOGY, RESERVATION)
BY_NAME = {kind.name: kind for kind in _ALL}
