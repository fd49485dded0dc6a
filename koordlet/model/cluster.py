"""What the agent knows of the cluster, and what it publishes there."""

from collections.abc import Mapping

from msgspec import Struct

from koordlet.api.installation import STANDARD, Installation
from koordlet.api.notices import Notice
from koordlet.api.objects import ConfigMap, Node, NodeSLO, Pod
from koordlet.api.reports import NodeMetric, NodeResourceTopology
from koordlet.api.reservations import Reservation


class ClusterState(Struct, frozen=True):
    """The objects of one node. An object that has not changed stays the same Python object."""

    node: Node
    pods: tuple[Pod, ...] = ()  # those that have not ended
    nodeslo: NodeSLO | None = None
    config_map: ConfigMap | None = None
    # False while a file or object is unreadable and has no last good version: absent may then not mean deleted.
    complete: bool = True
    node_metric: NodeMetric | None = None
    topology: NodeResourceTopology | None = None
    topology_served: bool = False  # its CRD is there, so one can be made
    reservations: tuple[Reservation, ...] = ()  # those that occupy this node, if they are counted
    installation: Installation = STANDARD
    ended: Mapping[str, str] | None = None  # each ended pod's phase, by key. The API server is not asked for them.


class Term(Struct, frozen=True, gc=False):
    """One signed part of an offer."""

    label: str
    amount: int
    pod: str = ""


class ExtendedResources(Struct, frozen=True):
    """Reclaimed capacity for the Node's status. With no amounts, it withdraws what the agent published."""

    amounts: Mapping[str, int] = {}
    before_third_parties: Mapping[str, int] = {}  # for the originExtendedAllocatable annotation
    reasons: Mapping[str, str] = {}
    diff_threshold: float = 0.1  # a smaller relative change waits...
    refresh_after_s: float = 300  # ...until the published amount is this old
    terms: Mapping[str, tuple[Term, ...]] = {}  # they add up to the amount


class Inputs(Struct, frozen=True):
    """One reading of a source."""

    state: ClusterState | None  # None until every kind has been listed once and the Node exists
    notices: tuple[Notice, ...] = ()
