"""Leader election on a Lease. It compares no clocks: a Lease expires once we have seen it unchanged for a term."""

import math
from collections.abc import Callable
from datetime import UTC, datetime

from koordlet.api.objects import Wire, decode_json
from koordlet.kube.client import Client
from koordlet.kube.errors import ConflictError, NotFoundError
from koordlet.kube.store import Identity

LEASE = "koordlet-admission-check"
TERM_S = 15
STAND_DOWN_S = 10  # a leader that has not renewed for so long stops, well before another may start
RENEW_S = 2


class _Spec(Wire, frozen=True):
    holder_identity: str = ""
    lease_duration_seconds: int = TERM_S
    acquire_time: str = ""
    lease_transitions: int = 0


class _Lease(Wire, frozen=True):
    metadata: Identity = Identity()
    spec: _Spec = _Spec()


class Election:
    def __init__(self, client: Client, namespace: str, identity: str, clock: Callable[[], float]) -> None:
        self._client, self._identity, self._clock = client, identity, clock
        self._path = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{LEASE}"
        self._seen_version, self._seen_at_s = "", 0.0
        self._renewed_at_s = -math.inf
        self._term = 0

    @property
    def term(self) -> int:
        """0 unless we lead. It differs after any break, in which another may have led."""
        return self._term if self._clock() - self._renewed_at_s < STAND_DOWN_S else 0

    def step(self) -> None:
        """Renew the Lease, or take it if it is free. Raises ApiError."""
        started_s = self._clock()
        lease = self._read()
        if lease.metadata.resource_version != self._seen_version:
            self._seen_version, self._seen_at_s = lease.metadata.resource_version, self._clock()
        expired = self._clock() - self._seen_at_s >= lease.spec.lease_duration_seconds
        if lease.spec.holder_identity not in ("", self._identity) and not expired:
            self._renewed_at_s = -math.inf
        elif self._write(lease, self._identity):
            if not self.term or lease.spec.holder_identity != self._identity:
                self._term += 1
            self._renewed_at_s = started_s

    def resign(self) -> None:
        """So that the next one need not wait for the term to end."""
        self._renewed_at_s = -math.inf
        if (lease := self._read()).spec.holder_identity == self._identity:
            self._write(lease, "")

    def _read(self) -> _Lease:
        try:
            return decode_json(self._client.send("get", self._path), _Lease)
        except NotFoundError:
            return _Lease()

    def _write(self, old: _Lease, holder: str) -> bool:
        """False if another was first. An update also creates a Lease, and RBAC can limit that to one name."""
        now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
        taken = holder not in ("", old.spec.holder_identity)
        spec = {
            "holderIdentity": holder,
            "leaseDurationSeconds": TERM_S,
            "acquireTime": now if taken else old.spec.acquire_time or now,
            "renewTime": now,
            "leaseTransitions": old.spec.lease_transitions + taken,
        }
        metadata = {"name": LEASE, "resourceVersion": old.metadata.resource_version}
        body = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec}
        try:
            self._client.send("update", self._path, body=body)
        except ConflictError:
            return False
        return True
