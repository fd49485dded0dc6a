"""The controller's copy of the cluster, kept current by one watch for each kind."""

import logging
import threading
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

from msgspec import Raw

from koordlet.api import reservations
from koordlet.api.errors import InputError
from koordlet.api.objects import Metadata, Wire, decode_json
from koordlet.controller.admission.verdicts import holds_quota
from koordlet.kube.client import Client
from koordlet.kube.errors import NotFoundError
from koordlet.kube.store import Header, Identity
from koordlet.kube.watch import Resource, Timing, Watcher
from koordlet.queues.defaulting import LimitRange, RuntimeClass
from koordlet.queues.listing import UNFINISHED_PODS
from koordlet.queues.objects.kueue import AdmissionCheck, ResourceFlavor, Workload
from koordlet.queues.objects.listed import ListedNode, ListedPod
from koordlet.queues.room.survey import claim_of

log = logging.getLogger(__name__)

CONTROLLER_NAME = "koordlet.koordinator.sh/capacity"
LISTING = "the first lists are not in yet"

Kept = TypeVar("Kept")
_Key = tuple[str, str]


class _Strategy(Wire, frozen=True):
    queueing_strategy: str = ""


class _ClusterQueue(Wire, frozen=True):
    metadata: Metadata
    spec: _Strategy = _Strategy()


class Shelf(Generic[Kept]):
    """What `keep` makes of each object of one kind, if anything. An event costs the same however many there are."""

    def __init__(self, kind: type[Any], keep: Callable[[Any], Kept | None], changed: threading.Event) -> None:
        self.listed = False
        self.unreadable: set[_Key] = set()
        self._kind, self._keep, self._changed = kind, keep, changed
        self._items: dict[_Key, Kept] = {}
        self._lock = threading.Lock()

    def values(self) -> list[Kept]:
        with self._lock:
            return list(self._items.values())

    def replace(self, items: Iterable[Raw]) -> None:
        unreadable: set[_Key] = set()
        read = (self._read(item, unreadable) for item in items)
        fresh = {key: kept for key, kept in read if kept is not None}
        with self._lock:
            self._items, self.unreadable, self.listed = fresh, unreadable, True
        self._changed.set()

    def put(self, item: Raw) -> None:
        self._set(*self._read(item, self.unreadable))

    def remove(self, identity: Identity) -> None:
        key = (identity.namespace, identity.name)
        self.unreadable.discard(key)
        self._set(key, None)

    def _set(self, key: _Key, kept: Kept | None) -> None:
        if self._items.get(key) == kept:
            return
        with self._lock:
            if kept is None:
                del self._items[key]
            else:
                self._items[key] = kept
        self._changed.set()

    def _read(self, item: Raw, unreadable: set[_Key]) -> tuple[_Key, Kept | None]:
        try:
            found = decode_json(item, self._kind)
        except InputError as error:
            identity = decode_json(item, Header).metadata
            key = (identity.namespace, identity.name)
            if key not in self.unreadable:
                fields = {"object": "/".join(key).lstrip("/"), "cause": error}
                log.warning("cannot read a %s", self._kind.__name__.removeprefix("Listed"), extra={"fields": fields})
            unreadable.add(key)
            return key, None
        key = (found.metadata.namespace, found.metadata.name)
        unreadable.discard(key)
        return key, self._keep(found)


class Mirror:
    def __init__(self, client: Client, kueue_version: str) -> None:
        self.changed = threading.Event()
        self._client = client
        self._followed: list[tuple[Watcher, Shelf[Any]]] = []
        self.nodes: Shelf[ListedNode] = self._follow(ListedNode, "nodes", "v1")
        self.claims = self._follow(ListedPod, "pods", "v1", claim_of, UNFINISHED_PODS)
        self.limit_ranges: Shelf[LimitRange] = self._follow(LimitRange, "limitranges", "v1")
        self.runtime_classes: Shelf[RuntimeClass] = self._follow(RuntimeClass, "runtimeclasses", "node.k8s.io/v1")
        self.reservations: Shelf[reservations.Reservation] = self._follow(
            reservations.Reservation, "reservations", f"{reservations.GROUP}/{reservations.VERSION}", optional=True
        )
        self.flavors: Shelf[ResourceFlavor] = self._follow(ResourceFlavor, "resourceflavors", kueue_version)
        self.strict_queues = self._follow(_ClusterQueue, "clusterqueues", kueue_version, _name_if_strict)
        self.checks = self._follow(AdmissionCheck, "admissionchecks", kueue_version, _if_ours)
        self.workloads = self._follow(Workload, "workloads", kueue_version, _if_holding_quota)

    def start(self) -> None:
        for watcher, _ in self._followed:
            threading.Thread(target=watcher.run, name=watcher.resource.plural, daemon=True).start()

    def stop(self) -> None:
        for watcher, _ in self._followed:
            watcher.stop()

    def why_stale(self) -> str:
        """Empty while every kind is current."""
        for watcher, _ in self._followed:
            failure, resource = watcher.failure, watcher.resource
            if failure and not (resource.optional and isinstance(failure.error, NotFoundError)):
                return f"cannot {failure.verb} {resource.plural}: {failure.error}"
        return "" if all(shelf.listed for _, shelf in self._followed) else LISTING

    def unreadable(self) -> int:
        return sum(len(shelf.unreadable) for _, shelf in self._followed)

    def _follow(
        self,
        kind: type[Any],
        plural: str,
        api_version: str,
        keep: Callable[[Any], Kept | None] = lambda whole: whole,
        selector: str = "",
        *,
        optional: bool = False,
    ) -> Shelf[Kept]:
        group, _, version = api_version.rpartition("/")
        resource = Resource(kind, plural, selector, group, version, optional=optional, paged=True)
        shelf = Shelf(kind, keep, self.changed)
        self._followed.append((Watcher(self._client, resource, Timing(), lambda: None, shelf), shelf))
        return shelf


def _name_if_strict(queue: _ClusterQueue) -> str | None:
    return queue.metadata.name if queue.spec.queueing_strategy == "StrictFIFO" else None


def _if_ours(check: AdmissionCheck) -> AdmissionCheck | None:
    return check if check.spec.controller_name == CONTROLLER_NAME else None


def _if_holding_quota(workload: Workload) -> Workload | None:
    return workload if holds_quota(workload) else None
