"""The base of the sources of this node's objects."""

import logging
import operator
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from msgspec.structs import replace

from koordlet.api import kinds
from koordlet.api.installation import Installation
from koordlet.api.notices import Notice
from koordlet.api.objects import T, Wire
from koordlet.api.undone_edits import UndoneEdits
from koordlet.model.cluster import ClusterState, Inputs

log = logging.getLogger(__name__)


def state_of(
    objects: Iterable[Wire], *, complete: bool, topology_served: bool = False, with_ended: bool = False
) -> ClusterState | None:
    by_type: dict[type, list[Any]] = defaultdict(list)
    for each in objects:
        by_type[type(each)].append(each)

    def first(kind: kinds.Kind[T]) -> T | None:
        return next(iter(by_type[kind.schema]), None)

    node = first(kinds.NODE)
    if node is None:
        return None
    pods = by_type[kinds.POD.schema]
    return ClusterState(
        node=node,
        pods=tuple(sorted((pod for pod in pods if pod.active), key=lambda pod: pod.key)),
        ended={pod.key: pod.status.phase for pod in pods if not pod.active} if with_ended else None,
        nodeslo=first(kinds.NODE_SLO),
        config_map=first(kinds.CONFIG_MAP),
        complete=complete,
        node_metric=first(kinds.NODE_METRIC),
        topology=first(kinds.TOPOLOGY),
        topology_served=topology_served,
        reservations=tuple(by_type[kinds.RESERVATION.schema]),
    )


class Source(ABC):
    def __init__(self, installation: Installation) -> None:
        self._installation = installation
        self._inputs = Inputs(None)
        self._undone_edits = UndoneEdits()
        self._on_change: Callable[[], None] | None = None

    @abstractmethod
    def load(self) -> None:
        """Read everything once, for a one-off command. Raise ClusterError unless that yields a state."""

    @abstractmethod
    def follow(self, on_change: Callable[[], None]) -> None:
        """Start reading in the background and return. Call `on_change` whenever `inputs()` has changed."""

    @abstractmethod
    def close(self) -> None:
        """Stop reading, promptly."""

    def end_outage(self) -> None:  # noqa: B027 (a folder has none)
        """Cut short any wait for the API server, which has just answered."""

    def inputs(self) -> Inputs:
        """Return the latest inputs, from memory. They stay the same object until something changes."""
        return self._inputs

    def _set_inputs(self, state: ClusterState | None, notices: Iterable[Notice]) -> None:
        """Replace the inputs if they differ. Call from one thread at a time."""
        old, state = self._inputs, state and replace(state, installation=self._installation)
        if state:
            self._undone_edits.see(state.nodeslo, state.config_map)
        notices = (*notices, *self._undone_edits.notices)
        new = Inputs(old.state if _same(old.state, state) else state, tuple(dict.fromkeys(notices)))
        if new.state is old.state and new.notices == old.notices:
            return
        self._inputs = new
        try:
            if on_change := self._on_change:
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
        (old.complete, old.topology_served, old.ended) == (new.complete, new.topology_served, new.ended)
        and len(old_objects) == len(new_objects)
        and all(map(operator.is_, old_objects, new_objects))
    )
