"""The Eviction API."""

import logging
from http import HTTPStatus

from koordlet.cluster.client import Client
from koordlet.cluster.errors import ApiError, ConflictError, NotFoundError
from koordlet.model.evictions import Eviction, Verdict

log = logging.getLogger(__name__)


def evict(client: Client, eviction: Eviction) -> tuple[Verdict, str]:
    """The verdict, and the cause if the pod stays. Never raises."""
    pod = eviction.pod
    body = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"namespace": pod.namespace, "name": pod.name},
        # By now the name may be another pod's.
        "deleteOptions": {"gracePeriodSeconds": eviction.grace_s, "preconditions": {"uid": pod.uid}},
    }
    try:
        client.send("create", f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}/eviction", body=body)
    except NotFoundError:
        return Verdict.GONE, ""
    except ApiError as error:
        if isinstance(error, ConflictError) and "UID" in str(error):
            return Verdict.GONE, ""
        return Verdict.REFUSED if _about_this_pod(error) else Verdict.FAILED, str(error)
    except Exception as error:
        log.exception("failed to evict")
        return Verdict.FAILED, type(error).__name__
    return Verdict.EVICTED, ""


def _about_this_pod(error: ApiError) -> bool:
    """An overloaded server answers 429 as a disruption budget does, and RBAC 403 as a webhook does."""
    if error.status == HTTPStatus.TOO_MANY_REQUESTS:
        return "too many requests" not in str(error).lower() and ": " in str(error).partition("answered")[2]
    if error.status == HTTPStatus.FORBIDDEN:
        return "cannot create resource" not in str(error)
    # A pod under two budgets gives 500, whose text the client does not keep.
    return error.status not in (0, HTTPStatus.UNAUTHORIZED) and error.status <= HTTPStatus.INTERNAL_SERVER_ERROR
