"""The objects of one node, from the API server."""

import threading
import time
from collections.abc import Callable, Collection, Iterator

from msgspec.structs import replace

from koordlet.api import reservations
from koordlet.api.installation import STANDARD, Installation
from koordlet.api.names import CONFIG_MAP, NAMESPACE
from koordlet.api.notices import Notice, Reason
from koordlet.api.objects import ConfigMap, Node, NodeSLO, Pod
from koordlet.api.reports import NodeMetric, NodeResourceTopology
from koordlet.cluster.latest import Latest, state_of
from koordlet.cluster.source import ClusterError
from koordlet.kube.client import Client
from koordlet.kube.errors import ForbiddenError, NotFoundError, UnavailableError
from koordlet.kube.store import Store
from koordlet.kube.watch import Failure, Resource, Timing, Watcher
from koordlet.model.cluster import Inputs

CLOSE_TIMEOUT_S = 0.5  # a thread that is still connecting cannot be woken, and is left behind
_EXTRAS = (NodeMetric, NodeResourceTopology, reservations.Reservation)  # the agent does its work without these
_EXTRAS_PATIENCE = 10  # most clusters never get their CRDs, so ask that many times less often
TIMING = Timing(spread_s=5)


class ApiSource:
    def __init__(
        self,
        client: Client,
        node_name: str,
        timing: Timing = TIMING,
        more: Collection[type] = (),
        installation: Installation = STANDARD,
    ) -> None:
        """`more` names the optional kinds to follow as well."""
        named = f"metadata.name={node_name}"
        resources = (
            Resource(Node, "nodes", named),
            Resource(Pod, "pods", f"spec.nodeName={node_name}"),
            Resource(NodeSLO, "nodeslos", named, "slo.koordinator.sh", "v1alpha1", optional=True),
            Resource(ConfigMap, "configmaps", f"metadata.name={CONFIG_MAP}", namespace=NAMESPACE),
            Resource(NodeMetric, "nodemetrics", named, "slo.koordinator.sh", "v1alpha1", optional=True),
            Resource(
                NodeResourceTopology, "noderesourcetopologies", named, "topology.node.k8s.io", "v1alpha1", optional=True
            ),
            # No field selects a Reservation by its node.
            Resource(
                reservations.Reservation, "reservations", "", reservations.GROUP, reservations.VERSION, optional=True
            ),
        )
        self._node_name = node_name
        self._stores = {
            each.kind: Store(each.kind) for each in resources if each.kind not in _EXTRAS or each.kind in more
        }
        patient = _patient(timing)
        self._watchers = [
            Watcher(client, each, patient if each.kind in _EXTRAS else timing, self._update, self._stores[each.kind])
            for each in resources
            if each.kind in self._stores
        ]
        self._threads: list[threading.Thread] = []
        self._latest = Latest(installation)
        self._outage: Notice | None = None
        self._lock = threading.Lock()

    def load(self) -> None:
        for watcher in self._watchers:
            watcher.load()
            failure = None if watcher.resource.kind in _EXTRAS else watcher.failure
            # Go on after a 403, so that every missing permission is named at once.
            if failure and not isinstance(failure.error, ForbiddenError | NotFoundError):
                raise ClusterError(f"cannot list {watcher.resource.plural}: {failure.error}")
        self._update()
        inputs = self.inputs()
        if inputs.state is None:
            raise ClusterError("\n".join(str(each) for each in inputs.notices if each.reason != Reason.MISSING_CRD))

    def follow(self, on_change: Callable[[], None]) -> None:
        self._latest.on_change = on_change
        for watcher in self._watchers:
            thread = threading.Thread(target=watcher.run, name=f"watch-{watcher.resource.plural}", daemon=True)
            self._threads.append(thread)
            thread.start()

    def inputs(self) -> Inputs:
        return self._latest.inputs

    def close(self) -> None:
        self._latest.on_change = None
        for watcher in self._watchers:
            watcher.stop()
        deadline_s = time.monotonic() + CLOSE_TIMEOUT_S
        for thread in self._threads:
            thread.join(max(deadline_s - time.monotonic(), 0))

    def _update(self) -> None:
        with self._lock:
            # Read first: a list may arrive at any moment, and is marked only once its objects are there.
            listed = all(store.listed for kind, store in self._stores.items() if kind not in _EXTRAS)
            served = any(map(self._serves_topology, self._watchers))
            kinds = {kind: store.entries.values() for kind, store in self._stores.items()}
            entries = [entry for own in kinds.values() for entry in own]
            complete = all(entry.good for kind, own in kinds.items() if kind not in _EXTRAS for entry in own)
            objects = [entry.good for entry in entries if entry.good]
            state = state_of(objects, complete=complete, topology_served=served) if listed else None
            self._latest.set(state, [*self._notices(), *(entry.notice for entry in entries if entry.notice)])

    def _serves_topology(self, watcher: Watcher) -> bool:
        refused = watcher.failure and isinstance(watcher.failure.error, ForbiddenError | NotFoundError)
        kind = watcher.resource.kind
        return kind is NodeResourceTopology and self._stores[kind].listed and not refused

    def _notices(self) -> Iterator[Notice]:
        outage = None
        for watcher in self._watchers:
            failure = watcher.failure
            if failure and isinstance(failure.error, UnavailableError):
                # One notice for the whole outage, in the words of its first failure.
                message = f"{failure.error}; retrying, and any objects read before stay in force"
                outage = self._outage or Notice(Reason.API_UNAVAILABLE, message)
            elif failure and not (watcher.resource.kind in _EXTRAS and isinstance(failure.error, NotFoundError)):
                yield _explain(watcher.resource, failure)
        self._outage = outage
        if outage:
            yield outage
        nodes = self._stores[Node]
        if nodes.listed and not nodes.entries:
            yield Notice(
                Reason.NODE_NOT_FOUND,
                f"the cluster has no Node named {self._node_name!r}. Set NODE_NAME to this node's name.",
            )


def _patient(timing: Timing) -> Timing:
    """For the kinds that are in no hurry."""
    min_s, max_s = timing.watch_s
    return replace(
        timing,
        watch_s=(min_s * 2, max_s * 2),
        refused_retry_s=timing.refused_retry_s * _EXTRAS_PATIENCE,
        first_missing_s=timing.refused_retry_s * 2,
        spread_s=timing.spread_s * 3,
    )


def _explain(resource: Resource, failure: Failure) -> Notice:
    if isinstance(failure.error, ForbiddenError):
        name = f"{resource.plural}.{resource.group}".rstrip(".")
        where = f" in namespace {resource.namespace}" if resource.namespace else ""
        return Notice(
            Reason.FORBIDDEN,
            f"the agent may not {failure.verb} {name}{where}. "
            f"Grant its service account the verbs list and watch on {name}.",
        )
    if isinstance(failure.error, NotFoundError) and resource.optional:
        return Notice(
            Reason.MISSING_CRD,
            f"the CRD {resource.plural}.{resource.group} is not installed, so this node has no NodeSLO. "
            "To use one, apply config/crd/nodeslo.yaml; no restart is needed.",
        )
    return Notice(Reason.API_ERROR, f"cannot read from the cluster: {failure.error}")
