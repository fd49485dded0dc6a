"""Sends the NodeMetric and the NodeResourceTopology."""

import math
import re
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
from koordlet.api.objects import Metadata, decode_json
from koordlet.api.quantity import parse_amount
from koordlet.api.reports import CPU_TOPOLOGY, MANAGED_BY, NodeMetricStatus, NodeResourceTopology, Zone, ZoneResource
from koordlet.cluster.client import Client
from koordlet.cluster.errors import ApiError, ConflictError, ForbiddenError, NotFoundError
from koordlet.cluster.pacing import Backoff
from koordlet.cluster.store import Header
from koordlet.model.cluster import ClusterState

_MOST_RETRY_S, _MOST_REWRITE_S = 60, 600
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
_FOREIGN = Notice("ReportNotSent", f"the NodeResourceTopology is another exporter's, and is left alone. {_REMEDY}")
_RIVAL = Notice("ReportNotSent", f"another writer keeps undoing the NodeResourceTopology. {_REMEDY}")


class _Retries:
    """For one kind of report: after each failure, a longer wait."""

    def __init__(self, resource: str, verbs: str, clock: Callable[[], float]) -> None:
        self.notice: Notice | None = None
        self._resource, self._verbs, self._clock = resource, verbs, clock
        self._backoff = Backoff(first_s=2)
        self._next_s = -math.inf

    def attempt(self, write: Callable[[], None]) -> None:
        if self._clock() < self._next_s:
            return
        try:
            write()
        except (ApiError, InputError) as error:
            asked_s = error.retry_after_s if isinstance(error, ApiError) else 0
            self._next_s = self._clock() + self._backoff.next_s(_MOST_RETRY_S, asked_s)
            if not isinstance(error, ConflictError):  # routine: koord-manager writes to the same object
                remedy = f". The agent needs {self._verbs} on it" if isinstance(error, ForbiddenError) else "; retrying"
                self.notice = Notice("ReportNotSent", f"cannot write {self._resource}: {error}{remedy}")
        else:
            self.settle()

    def settle(self) -> None:
        self.notice = None
        self._backoff.reset()


class Reporter:
    def __init__(self, client: Client, node_name: str, clock: Callable[[], float] = time.monotonic) -> None:
        self._client, self._clock = client, clock
        self._name = quote(node_name, safe="")
        self._metric = _Retries("nodemetrics/status", "patch", clock)
        self._topology = _Retries("noderesourcetopologies", "get, create and patch", clock)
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
        if current and _is_foreign(current):
            return _FOREIGN
        if since_s > 2 * _MOST_REWRITE_S:
            self._tries, self._contested = 0, False
        if (current, wanted) == self._agreed or (current and _merged(current, wanted) == current):
            self._agreed = current, wanted
            self._topology.settle()
        # To write the same again is to undo somebody's write, so that waits twice as long each time.
        elif since_s >= (min(2**self._tries, _MOST_REWRITE_S) if wanted == self._tried else 2):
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
            new = _merged(NodeResourceTopology(Metadata(name)), wanted)
            body = _body(new, new.metadata, name=name, ownerReferences=[owner])
            self._client.send("create", _TOPOLOGIES, body=header | body)
            return True
        current = decode_json(fresh, NodeResourceTopology)
        if _is_foreign(current) or (new := _merged(current, wanted)) == current:
            return False
        version = decode_json(fresh, Header).metadata.resource_version
        self._client.send("patch", path, body=_body(new, wanted.metadata, resourceVersion=version))
        return True


def _is_foreign(topology: NodeResourceTopology) -> bool:
    """Other exporters, such as Node Feature Discovery, publish what is free in a zone. We would overwrite that."""
    metadata = topology.metadata
    return not (MANAGED_BY.items() <= metadata.labels.items() or CPU_TOPOLOGY in metadata.annotations)


def _body(topology: NodeResourceTopology, texts: Metadata, **metadata: object) -> dict[str, object]:
    for name, entries in (("labels", texts.labels), ("annotations", texts.annotations)):
        metadata[name] = {key: text or None for key, text in entries.items()}
    return {
        "metadata": metadata,
        "topologyPolicies": topology.topology_policies,
        "zones": msgspec.to_builtins(topology.zones),
    }


def _merged(current: NodeResourceTopology, wanted: NodeResourceTopology) -> NodeResourceTopology:
    """What others have added stays, in its order. The zone of a NUMA node that has gone does not."""
    metadata = replace(
        current.metadata,
        labels=_merged_texts(current.metadata.labels, wanted.metadata.labels),
        annotations=_merged_texts(current.metadata.annotations, wanted.metadata.annotations),
    )
    ours = {zone.name: zone for zone in wanted.zones}
    zones = {zone.name: zone for zone in current.zones if zone.name in ours or not re.fullmatch(r"node-\d+", zone.name)}
    for name, zone in ours.items():
        zones[name] = _merged_zone(zones.get(name, zone), zone)
    policies = wanted.topology_policies or current.topology_policies or ("None",)
    return NodeResourceTopology(metadata, policies, tuple(zones.values()))


def _merged_texts(current: Mapping[str, str], wanted: Mapping[str, str]) -> dict[str, str]:
    """An empty text is one to remove."""
    return {key: text for key, text in {**current, **wanted}.items() if text or key not in wanted}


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
