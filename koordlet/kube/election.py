"""Leader election on a Lease."""

import math
from collections.abc import Callable
from datetime import UTC, datetime
from http import HTTPStatus

from koordlet.api.kinds import LEASE
from koordlet.api.objects import Lease
from koordlet.kube.client import Client, Turn
from koordlet.kube.errors import ApiError, ConflictError, NotFoundError

LEASE_DURATION_S = 15
RENEW_DEADLINE_S = 10  # a leader that has not renewed for so long stops, well before another may start
RETRY_PERIOD_S = 2


def read_lease(client: Client, namespace: str, name: str, turn: Turn = "ordinary") -> Lease:
    """Return the Lease, or an empty one if it does not exist."""
    try:
        return client.decode(client.send("get", LEASE.path(name, namespace=namespace), turn=turn), Lease)
    except NotFoundError:
        return Lease()


def has_leader(client: Client, namespace: str, name: str) -> bool:
    """Return whether somebody holds the Lease now, for an observer that reads it only once."""
    spec = read_lease(client, namespace, name, "urgent").spec  # a fall of capacity waits for it
    renewed = spec.renew_time or spec.acquire_time
    if not spec.holder_identity or not renewed:  # a leader that stops cleanly clears the holder
        return False
    # The leader's clock is nearer to the server's than to this node's, which may be anything.
    return client.server_time_s() < renewed.timestamp() + (spec.lease_duration_seconds or 0)


class Election:
    """Compares no clocks: a Lease expires once we have seen it unchanged for its duration."""

    def __init__(self, client: Client, namespace: str, name: str, identity: str, clock: Callable[[], float]) -> None:
        self._client, self._identity, self._clock = client, identity, clock
        self._namespace, self._name = namespace, name
        self._seen_version, self._seen_at_s = "", 0.0
        self._renewed_at_s = -math.inf
        self._term = 0

    @property
    def term(self) -> int:
        """Return the number of our term as leader, or 0. It changes after any break, in which another may have led."""
        return self._term if self._clock() - self._renewed_at_s < RENEW_DEADLINE_S else 0

    def step(self) -> None:
        """Renew the Lease, or take it if it is free. Raises ApiError."""
        started_s = self._clock()
        lease = read_lease(self._client, self._namespace, self._name)
        if lease.metadata.resource_version != self._seen_version:
            self._seen_version, self._seen_at_s = lease.metadata.resource_version, self._clock()
        expired = self._clock() - self._seen_at_s >= (lease.spec.lease_duration_seconds or LEASE_DURATION_S)
        if lease.spec.holder_identity not in (None, "", self._identity) and not expired:
            self._renewed_at_s = -math.inf
        elif self._write(lease, self._identity):
            if not self.term or lease.spec.holder_identity != self._identity:
                self._term += 1
            self._renewed_at_s = started_s

    def resign(self) -> None:
        """Release the Lease, so that the next leader need not wait for it to expire."""
        self._renewed_at_s = -math.inf
        if (lease := read_lease(self._client, self._namespace, self._name)).spec.holder_identity == self._identity:
            self._write(lease, "")

    def _write(self, old: Lease, holder: str) -> bool:
        """Update the Lease, and return False if another was first."""
        now = datetime.now(UTC)
        taken = holder not in ("", old.spec.holder_identity)
        spec = {
            "holderIdentity": holder,
            "leaseDurationSeconds": LEASE_DURATION_S,
            "acquireTime": _micro_time(now if taken else old.spec.acquire_time or now),
            "renewTime": _micro_time(now),
            "leaseTransitions": old.spec.lease_transitions + taken,
        }
        metadata = {"name": self._name, "resourceVersion": old.metadata.resource_version}
        body = {**LEASE.type_meta, "metadata": metadata, "spec": spec}
        try:  # an update also creates the Lease, and RBAC can limit that to one name
            self._client.send("update", LEASE.path(self._name, namespace=self._namespace), body=body)
        except ApiError as error:
            # If another has just created it, the server asks for the version that we could not know.
            made_meanwhile = error.status == HTTPStatus.UNPROCESSABLE_ENTITY and not old.metadata.resource_version
            if isinstance(error, ConflictError) or (made_meanwhile and "resourceVersion" in error.body.message):
                return False
            raise
        return True


def _micro_time(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
