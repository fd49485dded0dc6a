"""Sends the NodeMetric and the NodeResourceTopology."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from urllib.parse import quote

import msgspec
from msgspec.structs import replace

from koordlet.api.documents import overlay
from koordlet.api.errors import InputError
from koordlet.api.names import CPU, MEMORY
from koordlet.api.notices import Notice
from koordlet.api.objects import decode_json
from koordlet.api.quantity import parse_amount
from koordlet.api.reports import NodeMetricStatus, NodeResourceTopology, Zone, ZoneResource
from koordlet.cluster.client import Client
from koordlet.cluster.errors import ApiError, ForbiddenError, NotFoundError
from koordlet.cluster.pacing import Backoff
from koordlet.cluster.store import Header
from koordlet.model.cluster import ClusterState

MAX_RETRY_S = 60
_METRICS = "/apis/slo.koordinator.sh/v1alpha1/nodemetrics"
_TOPOLOGIES = "/apis/topology.node.k8s.io/v1alpha1/noderesourcetopologies"
_LABELS = {"app.kubernetes.io/managed-by": "Koordinator"}

# A merge patch replaces lists, but keeps a map's other keys. These take out what an earlier report left.
_NO_USAGE = {"devices": None, "resources": {CPU: None, MEMORY: None}}
_BLANK_STATUS = {
    "nodeMetric": {"nodeUsage": _NO_USAGE, "systemUsage": _NO_USAGE},
    "prodReclaimableMetric": {"resource": _NO_USAGE},
    "prodPeakMetric": {"resource": _NO_USAGE},
}


class _Pace:
    """For one kind of report."""

    def __init__(self, resource: str, verbs: str, clock: Callable[[], float]) -> None:
        self.notice: Notice | None = None
        self._resource, self._verbs, self._clock = resource, verbs, clock
        self._backoff = Backoff(first_s=2)
        self._next_s = -math.inf

    def attempt(self, write: Callable[[], None]) -> bool:
        """Each waits longer than the last, until `rest`: also one that works, in case somebody keeps undoing it."""
        if self._clock() < self._next_s:
            return False
        try:
            write()
            self.notice, asked_s = None, 0.0
        except (ApiError, InputError) as error:
            remedy = f". Grant the agent {self._verbs} on it" if isinstance(error, ForbiddenError) else "; retrying"
            self.notice = Notice("ReportNotSent", f"cannot write {self._resource}: {error}{remedy}")
            asked_s = error.retry_after_s if isinstance(error, ApiError) else 0
        self._next_s = self._clock() + self._backoff.next_s(MAX_RETRY_S, asked_s)
        return self.notice is None

    def rest(self) -> None:
        self.notice = None
        if self._clock() > self._next_s + MAX_RETRY_S / 4:
            self._backoff.reset()


class Reporter:
    def __init__(self, client: Client, node_name: str, clock: Callable[[], float] = time.monotonic) -> None:
        self._client = client
        self._name = quote(node_name, safe="")
        self._metric = _Pace("nodemetrics/status", "patch", clock)
        self._topology = _Pace("noderesourcetopologies", "get, create and patch", clock)
        self._sent: NodeMetricStatus | None = None
        self._agreed: tuple[NodeResourceTopology | None, NodeResourceTopology] | None = None

    def sync(self, state: ClusterState, reports: Sequence[object]) -> tuple[Notice, ...]:
        status = next((each for each in reports if isinstance(each, NodeMetricStatus)), None)
        if status is None or status is self._sent:
            self._metric.rest()
        elif self._metric.attempt(lambda: self._send_status(status)):
            self._sent = status

        wanted = next((each for each in reports if isinstance(each, NodeResourceTopology)), None)
        if wanted is None or (self._agreed and self._agreed[0] is state.topology and self._agreed[1] is wanted):
            self._topology.rest()
        elif state.topology and _merged(state.topology, wanted) == state.topology:
            self._agreed = state.topology, wanted
        else:
            self._topology.attempt(lambda: self._send_topology(wanted, state.node.metadata.uid))
        return tuple(pace.notice for pace in (self._metric, self._topology) if pace.notice)

    def _send_status(self, status: NodeMetricStatus) -> None:
        with suppress(NotFoundError):  # it has just been deleted
            body = {"status": overlay(_BLANK_STATUS, msgspec.to_builtins(status))}
            self._client.send("patch", f"{_METRICS}/{self._name}/status", body=body)

    def _send_topology(self, wanted: NodeResourceTopology, node_uid: str) -> None:
        """On a fresh copy, as koord-manager adds resources of its own to the zones."""
        name, path = wanted.metadata.name, f"{_TOPOLOGIES}/{self._name}"
        try:
            fresh = self._client.send("get", path)
        except NotFoundError:
            new = _merged(NodeResourceTopology(replace(wanted.metadata, annotations={})), wanted)
            owner = {"apiVersion": "v1", "kind": "Node", "name": name, "uid": node_uid, "controller": True}
            metadata = {"name": name, "annotations": new.metadata.annotations, "ownerReferences": [owner]}
            header = {"apiVersion": "topology.node.k8s.io/v1alpha1", "kind": "NodeResourceTopology"}
            self._client.send("create", _TOPOLOGIES, body=header | _body(new, metadata))
            return
        current = decode_json(fresh, NodeResourceTopology)
        if (new := _merged(current, wanted)) != current:
            version = decode_json(fresh, Header).metadata.resource_version
            annotations = {key: text or None for key, text in wanted.metadata.annotations.items()}
            self._client.send("patch", path, body=_body(new, {"resourceVersion": version, "annotations": annotations}))


def _body(topology: NodeResourceTopology, metadata: Mapping[str, object]) -> dict[str, object]:
    return {
        "metadata": {**metadata, "labels": _LABELS},
        "topologyPolicies": list(topology.topology_policies),
        "zones": msgspec.to_builtins(topology.zones),
    }


def _merged(current: NodeResourceTopology, wanted: NodeResourceTopology) -> NodeResourceTopology:
    """What others have added stays."""
    annotations = {**current.metadata.annotations, **wanted.metadata.annotations}
    kept = {key: text for key, text in annotations.items() if text or key not in wanted.metadata.annotations}
    metadata = replace(current.metadata, annotations=kept, labels={**current.metadata.labels, **_LABELS})
    zones = {zone.name: zone for zone in current.zones}
    for zone in wanted.zones:
        zones[zone.name] = _merged_zone(zones.get(zone.name, zone), zone)
    policies = wanted.topology_policies or current.topology_policies or ("None",)
    return NodeResourceTopology(metadata, policies, tuple(zones.values()))


def _merged_zone(current: Zone, wanted: Zone) -> Zone:
    resources = {resource.name: resource for resource in current.resources}
    for resource in wanted.resources:
        # Another writer may have spelt the same amounts in its own way.
        if resource.name not in resources or _amounts(resources[resource.name]) != _amounts(resource):
            resources[resource.name] = resource
    return replace(current, type=wanted.type, resources=tuple(resources.values()))


def _amounts(resource: ZoneResource) -> list[int] | None:
    with suppress(InputError):
        return [parse_amount(resource.name, n) for n in (resource.capacity, resource.allocatable, resource.available)]
    return None
