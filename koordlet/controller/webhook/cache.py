"""The objects that the webhooks answer from."""

import logging
import threading
from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from koordlet.api import kinds, webhooks
from koordlet.api.kinds import Kind
from koordlet.api.names import TENANT_POLICY
from koordlet.api.objects import Identity, Metadata, PartialObject, T, Wire
from koordlet.api.quotas import QuotaStatus, ResourceQuota, VersionedMetadata
from koordlet.controller.quotas import if_capping
from koordlet.kube.client import Client
from koordlet.kube.store import Store
from koordlet.kube.watch import Informers, ListWatch, Timing
from koordlet.profiles.faults import describe_broken
from koordlet.profiles.surroundings import Surroundings

log = logging.getLogger(__name__)

SECRET_NAME = "koordlet-webhook-tls"
_TIMING = Timing(refused_retry_s=5)  # there are two replicas, and an operator waits for the CRD to take effect


class Secret(Wire, frozen=True):
    metadata: Identity
    data: Mapping[str, bytes] = {}


SECRET = Kind("Secret", Secret, "v1", "secrets", namespaced=True)


class Cache:
    def __init__(self, client: Client, namespace: str) -> None:
        self.surroundings = Surroundings()
        self._namespace, self._lock = namespace, threading.Lock()
        self._remarks: set[str] = set()
        # Apart, as a quota's status changes with each pod, and that is no cause to index all namespaces again.
        self._indexed, self._others = Informers(client, self._index), Informers(client, lambda: None)

        def watch(
            group: Informers, kind: Kind[T], name: str = "", keep: Callable[[T], Any] = lambda each: each
        ) -> Store[T]:
            where, selector = namespace if kind is SECRET else "", name and f"metadata.name={name}"
            source = ListWatch(kind, selector, where, optional=kind is kinds.PROFILE, paged=True, timing=_TIMING)
            return group.add(source, Store(kind, keep))

        self._profiles = watch(self._indexed, kinds.PROFILE)
        self._namespaces = watch(self._indexed, kinds.NAMESPACE, keep=_labels_only)
        self._limit_ranges = watch(self._indexed, kinds.LIMIT_RANGE)
        self._quotas = watch(self._indexed, kinds.QUOTA, keep=_spec_only)
        self._classes = watch(self._indexed, kinds.PRIORITY_CLASS)
        self._binding = watch(self._indexed, kinds.BINDING, TENANT_POLICY)
        self.mutating = watch(self._indexed, kinds.MUTATING)
        self.validating = watch(self._others, kinds.VALIDATING, webhooks.NAME)
        self.caps = watch(self._others, kinds.QUOTA, keep=if_capping)
        self.secret = watch(self._others, SECRET, SECRET_NAME)

    @property
    def synced(self) -> bool:
        return self._indexed.synced and self._others.synced

    def why_stale(self) -> str:
        return self._indexed.why_stale() or self._others.why_stale()

    def start(self) -> None:
        self._indexed.start()
        self._others.start()

    def _index(self) -> None:
        with self._lock:
            if not self._indexed.synced:
                return
            profiles, unreadable = self._profiles.read()
            remarks = {f"profile {bad.subject.name} matches no pod: {bad.cause}" for bad in unreadable}
            remarks.update(describe_broken(profiles))
            if webhooks.has_managers_webhook(self.mutating.values()):
                profiles, remarks = [], {"koord-manager's webhook is registered, so the profiles are left to it"}
            for remark in remarks - self._remarks:
                log.warning("%s", remark)
            self._remarks = remarks
            self.surroundings = Surroundings.of(
                profiles,
                self._namespaces.values(),
                self._limit_ranges.values(),
                self._quotas.values(),
                self._classes.values(),
                tenant_policy=any(binding.denies for binding in self._binding.values()),
                own_namespace=self._namespace,
            )


def _labels_only(namespace: PartialObject) -> PartialObject:
    return PartialObject(Metadata(namespace.metadata.name, labels=namespace.metadata.labels))


def _spec_only(quota: ResourceQuota) -> ResourceQuota:
    return replace(
        quota, metadata=VersionedMetadata(quota.metadata.name, quota.metadata.namespace), status=QuotaStatus()
    )
