"""The objects of one node, from the API server."""

import threading
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any

from msgspec.structs import replace

from koordlet.api import kinds
from koordlet.api.installation import STANDARD, Installation
from koordlet.api.names import BATCH_CPU, CONFIG_MAP, NAMESPACE
from koordlet.api.notices import Notice, Reason
from koordlet.api.objects import Pod, Wire
from koordlet.api.reservations import Reservation
from koordlet.api.trimming import trimmed
from koordlet.cluster.source import Source, state_of
from koordlet.kube.client import Client
from koordlet.kube.errors import ClusterError, ForbiddenError, NotFoundError, UnavailableError
from koordlet.kube.store import Store, Unreadable
from koordlet.kube.watch import Failure, Informers, ListWatch, Timing, Watcher
from koordlet.model.cluster import ClusterState

TIMING = Timing(spread_s=5)
_EXTRAS = (kinds.NODE_METRIC, kinds.TOPOLOGY, kinds.RESERVATION)  # the agent does its work without these
_EXTRAS_BACKOFF = 10  # most clusters never get their CRDs, so ask that many times less often


class ApiSource(Source):
    def __init__(
        self,
        client: Client,
        node_name: str,
        timing: Timing = TIMING,
        more: Collection[kinds.Kind[Any]] = (),
        installation: Installation = STANDARD,
    ) -> None:
        """Watch the Node, its pods and its settings, and the optional kinds in `more`."""
        super().__init__(installation)
        named, slow = f"metadata.name={node_name}", _slower(timing)
        self._informers = Informers(client, self._update)
        for source in (
            ListWatch(kinds.NODE, named, timing=timing),
            # A pod that ends is as one that is deleted: it keeps its values for as long as it has processes.
            ListWatch(kinds.POD, f"spec.nodeName={node_name},{kinds.UNFINISHED_PODS}", timing=timing),
            ListWatch(kinds.NODE_SLO, named, optional=True, timing=timing),
            ListWatch(kinds.CONFIG_MAP, f"metadata.name={CONFIG_MAP}", NAMESPACE, timing=timing),
            ListWatch(kinds.NODE_METRIC, named, optional=True, timing=slow),
            ListWatch(kinds.TOPOLOGY, named, optional=True, timing=slow),
            ListWatch(kinds.RESERVATION, optional=True, timing=slow),  # no field selects one by its node
        ):
            if source.kind not in _EXTRAS or source.kind in more:
                self._informers.add(source, Store(source.kind, partial(_kept, node_name), keep_last_good=True))
        self._watchers = self._informers.watchers
        self._node_name = node_name
        self._outage: Notice | None = None
        self._lock = threading.Lock()

    def load(self) -> None:
        for watcher in self._watchers:
            watcher.load()
            failure = None if watcher.kind in _EXTRAS else watcher.failure
            # Go on after a 403, so that every missing permission is named at once.
            if failure and not isinstance(failure.error, ForbiddenError | NotFoundError):
                raise ClusterError(f"cannot list {watcher.kind.plural}: {failure.error.message}", failure.error.remedy)
        self._update()
        if (inputs := self.inputs()).state is None:
            raise ClusterError("\n".join(str(each) for each in inputs.notices if each.reason != Reason.MISSING_CRD))

    def follow(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self._informers.start()

    def close(self) -> None:
        self._on_change = None
        self._informers.stop()

    def end_outage(self) -> None:
        for watcher in self._watchers:
            watcher.end_outage()

    def _update(self) -> None:
        with self._lock:
            # Read first: a list may arrive at any moment, and is marked only once its objects are there.
            synced = all(watcher.store.synced for watcher in self._watchers if watcher.kind not in _EXTRAS)
            served = any(watcher.kind is kinds.TOPOLOGY and _is_served(watcher) for watcher in self._watchers)
            objects, notices, complete = [], list(self._watch_notices()), True
            for watcher in self._watchers:
                values, unreadable = watcher.store.read()
                objects += values
                notices += map(_invalid_object, unreadable)
                complete &= watcher.kind in _EXTRAS or all(each.kept for each in unreadable)
            state = state_of(objects, complete=complete, topology_served=served) if synced else None
            # A new koord-manager removes our figures until it has a NodeMetric, whose CRD may have come with it.
            if _figures_removed(self._inputs.state, state):
                for watcher in self._watchers:
                    watcher.look_for_crd()
            self._set_inputs(state, notices)

    def _watch_notices(self) -> Iterator[Notice]:
        outage = None
        for watcher in self._watchers:
            failure = watcher.failure
            if failure and isinstance(failure.error, UnavailableError):
                # One notice stands for the whole outage, in the words of its first failure.
                message = f"{failure.error}; retrying, and any objects read before stay in force"
                outage = self._outage or Notice(Reason.API_UNAVAILABLE, message)
            elif failure and not (watcher.kind in _EXTRAS and isinstance(failure.error, NotFoundError)):
                yield _explain(watcher.source, failure)
        self._outage = outage
        if outage:
            yield outage
        nodes = self._watchers[0].store
        if nodes.synced and not any(nodes.read()):
            message = f"the cluster has no Node named {self._node_name!r}"
            yield Notice(Reason.NODE_NOT_FOUND, message, remedy="Set NODE_NAME to this node's name.")


def _kept(node_name: str, whole: Wire) -> Wire | None:
    if isinstance(whole, Reservation) and not (whole.active and whole.status.node_name == node_name):
        return None
    return None if isinstance(whole, Pod) and not whole.active else trimmed(whole)


def _figures_removed(old: ClusterState | None, new: ClusterState | None) -> bool:
    return bool(old and new and BATCH_CPU in old.node.status.allocatable.keys() - new.node.status.allocatable.keys())


def _is_served(watcher: Watcher) -> bool:
    failure = watcher.failure
    return watcher.store.synced and not (failure and isinstance(failure.error, ForbiddenError | NotFoundError))


def _slower(timing: Timing) -> Timing:
    """Return the timing for the optional kinds, which are not urgent."""
    min_s, max_s = timing.watch_s
    return replace(
        timing,
        watch_s=(min_s * 2, max_s * 2),
        refused_retry_s=timing.refused_retry_s * _EXTRAS_BACKOFF,
        first_missing_s=timing.refused_retry_s * 2,
        spread_s=timing.spread_s * 3,
    )


def _invalid_object(unreadable: Unreadable) -> Notice:
    subject = unreadable.subject
    outcome = "its last good version stays in force" if unreadable.kept else "it is left alone"
    message = f"cannot read this {subject.kind}: {unreadable.cause}; {outcome}"
    return Notice(Reason.INVALID_OBJECT, message, subject if subject.name else None)


def _explain(source: ListWatch, failure: Failure) -> Notice:
    resource, error = source.kind.resource, failure.error
    if isinstance(error, ForbiddenError):
        where = f" in namespace {source.namespace}" if source.namespace else ""
        remedy = f"Grant its service account the verbs list and watch on {resource}."
        return Notice(Reason.FORBIDDEN, f"the agent may not {failure.verb} {resource}{where}", remedy=remedy)
    if source.is_missing_crd(error):
        message = f"the CRD {resource} is not installed, so this node has no NodeSLO"
        remedy = "To use one, apply config/crd/nodeslo.yaml; no restart is needed."
        return Notice(Reason.MISSING_CRD, message, severity="warning", remedy=remedy)
    return Notice(Reason.API_ERROR, f"cannot read from the cluster: {error.message}", remedy=error.remedy)
