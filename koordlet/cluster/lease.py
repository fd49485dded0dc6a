"""Whether a koord-manager is running, judged by its leader's Lease."""

from datetime import datetime

from koordlet.api.names import MANAGER_LEASE, NAMESPACE
from koordlet.api.objects import Wire
from koordlet.kube.client import Client
from koordlet.kube.errors import NotFoundError


class _LeaseSpec(Wire, frozen=True):
    holder_identity: str | None = None
    lease_duration_seconds: int | None = None
    acquire_time: datetime | None = None
    renew_time: datetime | None = None


class _Lease(Wire, frozen=True):
    spec: _LeaseSpec = _LeaseSpec()


def manager_is_live(client: Client) -> bool:
    """Raises ApiError if there is no telling."""
    path = f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases/{MANAGER_LEASE}"
    try:
        spec = client.decode(client.send("get", path), _Lease).spec
    except NotFoundError:
        return False
    renewed = spec.renew_time or spec.acquire_time
    if not spec.holder_identity or not renewed:  # a leader that stops cleanly clears the holder
        return False
    # The manager runs nearer to the server's clock than to this node's, which may be anything.
    return client.server_time_s() < renewed.timestamp() + (spec.lease_duration_seconds or 0)
