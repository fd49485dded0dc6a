"""What both sources do to keep unchanged things the same Python objects."""

import logging
import operator
from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from koordlet.api.installation import STANDARD, Installation
from koordlet.api.notices import Notice
from koordlet.api.objects import ConfigMap, Node, NodeSLO, Pod
from koordlet.api.reports import NodeMetric, NodeResourceTopology
from koordlet.api.reservations import Reservation
from koordlet.model.cluster import ClusterState, Inputs

Object = Node | Pod | NodeSLO | ConfigMap | NodeMetric | NodeResourceTopology | Reservation

log = logging.getLogger(__name__)


def keep_if_same(old: Object | None, new: Object) -> Object:
    if old is None or old is new or old != new:
        return new
    # A NodeSLO's spec is untyped here, and to Python the wrong `1` equals the corrected `true`.
    return new if isinstance(new, NodeSLO) and repr(old) != repr(new) else old


def state_of(objects: Sequence[Object], *, complete: bool, topology_served: bool = False) -> ClusterState | None:
    node = next((each for each in objects if isinstance(each, Node)), None)
    if node is None:
        return None
    return ClusterState(
        node=node,
        pods=tuple(sorted((each for each in objects if isinstance(each, Pod)), key=lambda pod: pod.key)),
        nodeslo=next((each for each in objects if isinstance(each, NodeSLO)), None),
        config_map=next((each for each in objects if isinstance(each, ConfigMap)), None),
        complete=complete,
        node_metric=next((each for each in objects if isinstance(each, NodeMetric)), None),
        topology=next((each for each in objects if isinstance(each, NodeResourceTopology)), None),
        topology_served=topology_served,
        reservations=tuple(
            each
            for each in objects
            if isinstance(each, Reservation) and each.active and each.status.node_name == node.metadata.name
        ),
    )


class Latest:
    """A source's latest reading. One thread at a time may set it, and any may read it."""

    def __init__(self, installation: Installation = STANDARD) -> None:
        self._installation = installation
        self.inputs = Inputs(None)
        self.on_change: Callable[[], None] | None = None

    def set(self, state: ClusterState | None, notices: Iterable[Notice]) -> None:
        old, state = self.inputs, state and replace(state, installation=self._installation)
        new = Inputs(old.state if _same(old.state, state) else state, tuple(dict.fromkeys(notices)))
        if new.state is old.state and new.notices == old.notices:
            return
        self.inputs = new
        try:
            if on_change := self.on_change:
                on_change()
        except Exception:
            log.exception("failed to act on a changed object")


def _same(old: ClusterState | None, new: ClusterState | None) -> bool:
    if old is None or new is None:
        return old is new
    old_objects, new_objects = (
        (s.node, s.nodeslo, s.config_map, s.node_metric, s.topology, *s.pods, *s.reservations) for s in (old, new)
    )
    return (
        (old.complete, old.topology_served) == (new.complete, new.topology_served)
        and len(old_objects) == len(new_objects)
        and all(map(operator.is_, old_objects, new_objects))
    )
