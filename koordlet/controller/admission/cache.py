"""The objects that the admission check watches."""

import threading
from collections.abc import Callable
from typing import Any

from koordlet.api.kinds import RESERVATION, UNFINISHED_PODS, Kind
from koordlet.api.objects import T
from koordlet.controller.admission.trimming import trimmed_node, trimmed_reservation, trimmed_workload
from koordlet.controller.admission.verdicts import holds_quota
from koordlet.kube.client import Client
from koordlet.kube.store import Store, V
from koordlet.kube.watch import Informers, ListWatch
from koordlet.queues import kinds
from koordlet.queues.objects.kueue import QueueRules, Workload
from koordlet.queues.room.snapshot import pod_info

NAME = "koordlet.koordinator.sh/capacity"  # the controllerName of our AdmissionChecks


class Cache:
    def __init__(self, client: Client, version: str) -> None:
        """Set up the watches, for this API version of Kueue."""
        self.changed = threading.Event()
        self.informers = Informers(client, self.changed.set)
        self.nodes = self._watch_as(kinds.NODE, trimmed_node)
        self.pods = self._watch_as(kinds.POD, pod_info, UNFINISHED_PODS)
        self.limit_ranges = self._watch(kinds.LIMIT_RANGE)
        self.runtime_classes = self._watch(kinds.RUNTIME_CLASS)
        self.device_classes = self._watch(kinds.DEVICE_CLASS)
        self.reservations = self._watch_as(RESERVATION, trimmed_reservation)
        self.flavors = self._watch(kinds.RESOURCE_FLAVOR.at(version))
        self.strict_queues = self._watch_as(kinds.CLUSTER_QUEUE.at(version).read_as(QueueRules), _name_if_strict)
        self.checks = self._watch(kinds.ADMISSION_CHECK.at(version), lambda each: each.spec.controller_name == NAME)
        self.workloads = self._watch_as(kinds.WORKLOAD.at(version), _if_holding_quota)

    def _watch(self, kind: Kind[T], wanted: Callable[[T], bool] = lambda _: True) -> Store[T]:
        return self._watch_as(kind, lambda each: each if wanted(each) else None)

    def _watch_as(self, kind: Kind[Any], transform: Callable[[Any], V | None], selector: str = "") -> Store[V]:
        source = ListWatch(kind, selector, optional=kind in (RESERVATION, kinds.DEVICE_CLASS), paged=True)
        return self.informers.add(source, Store(kind, transform))


def _if_holding_quota(workload: Workload) -> Workload | None:
    return trimmed_workload(workload) if holds_quota(workload) else None


def _name_if_strict(queue: QueueRules) -> str | None:
    return queue.metadata.name if queue.spec.queueing_strategy == "StrictFIFO" else None
