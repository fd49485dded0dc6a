"""Sends the NodeMetric and the NodeResourceTopology."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from urllib.parse import quote

import msgspec

from koordlet.api.documents import overlay
from koordlet.api.errors import InputError
from koordlet.api.names import CPU, MEMORY
from koordlet.api.notices import Notice, Reason
from koordlet.api.objects import Metadata, decode_json
from koordlet.api.reports import NodeMetricStatus, NodeResourceTopology
from koordlet.cluster.topology_merge import is_foreign, merged
from koordlet.kube.client import Client
from koordlet.kube.errors import ApiError, ConflictError, ForbiddenError, NotFoundError
from koordlet.kube.pacing import Retries
from koordlet.kube.store import Header
from koordlet.model.cluster import ClusterState

_MAX_REWRITE_S = 600
_RIVAL_AFTER_WRITES = 4
_METRICS = "/apis/slo.koordinator.sh/v1alpha1/nodemetrics"
_TOPOLOGIES = "/apis/topology.node.k8s.io/v1alpha1/noderesourcetopologies"

# A merge patch replaces lists, but keeps a map's other keys. These take out what an earlier report left.
_NO_USAGE = {"devices": None, "resources": {CPU: None, MEMORY: None}}
_BLANK_STATUS = {
    "nodeMetric": {"nodeUsage": _NO_USAGE, "systemUsage": _NO_USAGE},
    "prodReclaimableMetric": {"resource": _NO_USAGE},
    "prodPeakMetric": {"resource": _NO_USAGE},
}

_REMEDY = "Stop one of the two; --feature-gates=NodeTopologyReport=false stops this one."
_FOREIGN = Notice(
    Reason.REPORT_NOT_SENT, f"the NodeResourceTopology is another exporter's, and is left alone. {_REMEDY}"
)
_RIVAL = Notice(Reason.REPORT_NOT_SENT, f"another writer keeps undoing the NodeResourceTopology. {_REMEDY}")


class _Delivery:
    """How the writes of one kind of report are going."""

    def __init__(self, resource: str, verbs: str, clock: Callable[[], float]) -> None:
        self.notice: Notice | None = None
        self._resource, self._verbs = resource, verbs
        self._retries = Retries(clock)

    def attempt(self, write: Callable[[], None]) -> None:
        if self._retries.waiting:
            return
        try:
            write()
        except (ApiError, InputError) as error:
            self._retries.failed(error.retry_after_s if isinstance(error, ApiError) else 0)
            if not isinstance(error, ConflictError):  # routine: koord-manager writes to the same object
                remedy = f". The agent needs {self._verbs} on it" if isinstance(error, ForbiddenError) else "; retrying"
                self.notice = Notice(Reason.REPORT_NOT_SENT, f"cannot write {self._resource}: {error}{remedy}")
        else:
            self.settle()

    def settle(self) -> None:
        self.notice = None
        self._retries.reset()


class Reporter:
    def __init__(self, client: Client, node_name: str, clock: Callable[[], float] = time.monotonic) -> None:
        self._client, self._clock = client, clock
        self._name = quote(node_name, safe="")
        self._metric = _Delivery("nodemetrics/status", "patch", clock)
        self._topology = _Delivery("noderesourcetopologies", "get, create and patch", clock)
        self._sent: NodeMetricStatus | None = None
        self._agreed: tuple[NodeResourceTopology | None, NodeResourceTopology] | None = None
        # The topology that was last sent, when, and how many times in a row.
        self._tried: NodeResourceTopology | None = None
        self._tried_s, self._tries = -math.inf, 0
        self._contested = False

    def sync(self, state: ClusterState, reports: Sequence[object]) -> tuple[Notice, ...]:
        status = next((each for each in reports if isinstance(each, NodeMetricStatus)), None)
        if status is None or status is self._sent:
            self._metric.settle()
        else:
            self._metric.attempt(lambda: self._send_status(status))
        wanted = next((each for each in reports if isinstance(each, NodeResourceTopology)), None)
        notices = self._metric.notice, self._sync_topology(state, wanted) if wanted else None
        return tuple(notice for notice in notices if notice)

    def _send_status(self, status: NodeMetricStatus) -> None:
        with suppress(NotFoundError):  # it has just been deleted
            body = {"status": overlay(_BLANK_STATUS, msgspec.to_builtins(status))}
            self._client.send("patch", f"{_METRICS}/{self._name}/status", body=body)
        self._sent = status

    def _sync_topology(self, state: ClusterState, wanted: NodeResourceTopology) -> Notice | None:
        current, since_s = state.topology, self._clock() - self._tried_s
        if current and is_foreign(current):
            return _FOREIGN
        if since_s > 2 * _MAX_REWRITE_S:
            self._tries, self._contested = 0, False
        if (current, wanted) == self._agreed or (current and merged(current, wanted) == current):
            self._agreed = current, wanted
            self._topology.settle()
        # To write the same again is to undo somebody's write, so that waits twice as long each time.
        elif since_s >= (min(2**self._tries, _MAX_REWRITE_S) if wanted == self._tried else 2):
            self._topology.attempt(lambda: self._try_topology(wanted, state.node.metadata.uid))
        return self._topology.notice or (_RIVAL if self._contested else None)

    def _try_topology(self, wanted: NodeResourceTopology, node_uid: str) -> None:
        wrote = self._send_topology(wanted, node_uid)
        self._tries = self._tries + 1 if wanted == self._tried else 1
        self._tried, self._tried_s = wanted, self._clock()
        self._contested = wrote and self._tries >= _RIVAL_AFTER_WRITES

    def _send_topology(self, wanted: NodeResourceTopology, node_uid: str) -> bool:
        """On a fresh copy, as koord-manager adds resources of its own to the zones. False if that needs no write."""
        name, path = wanted.metadata.name, f"{_TOPOLOGIES}/{self._name}"
        try:
            fresh = self._client.send("get", path)
        except NotFoundError:
            owner = {"apiVersion": "v1", "kind": "Node", "name": name, "uid": node_uid, "controller": True}
            header = {"apiVersion": "topology.node.k8s.io/v1alpha1", "kind": "NodeResourceTopology"}
            new = merged(NodeResourceTopology(Metadata(name)), wanted)
            body = _body(new, new.metadata, name=name, ownerReferences=[owner])
            self._client.send("create", _TOPOLOGIES, body=header | body)
            return True
        current = decode_json(fresh, NodeResourceTopology)
        if is_foreign(current) or (new := merged(current, wanted)) == current:
            return False
        version = decode_json(fresh, Header).metadata.resource_version
        self._client.send("patch", path, body=_body(new, wanted.metadata, resourceVersion=version))
        return True


def _body(topology: NodeResourceTopology, texts: Metadata, **metadata: object) -> dict[str, object]:
    for name, entries in (("labels", texts.labels), ("annotations", texts.annotations)):
        metadata[name] = {key: text or None for key, text in entries.items()}
    return {
        "metadata": metadata,
        "topologyPolicies": topology.topology_policies,
        "zones": msgspec.to_builtins(topology.zones),
    }
