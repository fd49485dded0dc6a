"""The Eviction API."""

import logging
from datetime import UTC, datetime
from http import HTTPStatus

from koordlet.api import kinds
from koordlet.api.objects import format_time
from koordlet.kube.client import Client
from koordlet.kube.errors import ApiError, NotFoundError, UnavailableError
from koordlet.model.evictions import Eviction, Verdict

log = logging.getLogger(__name__)

_NOT_REQUESTED = "it has opted out of eviction, or the kernel came first"


def evict(client: Client, eviction: Eviction) -> tuple[Verdict, str]:
    """Evict a pod. Return the verdict, and the cause if the pod stays. Never raise."""
    try:
        verdict, cause = (Verdict.REFUSED, _NOT_REQUESTED) if eviction.only_mark else _create_eviction(client, eviction)
        if eviction.killed and verdict is Verdict.REFUSED:
            return _mark_disrupted(client, eviction, cause)
        return verdict, cause
    except Exception as error:
        log.exception("failed to evict")
        return Verdict.FAILED, type(error).__name__


def _create_eviction(client: Client, eviction: Eviction) -> tuple[Verdict, str]:
    pod = eviction.pod
    body = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        # The admission policy that keeps the agent to its own node goes by this label.
        "metadata": {"namespace": pod.namespace, "name": pod.name, "labels": {"app.kubernetes.io/name": "koordlet"}},
        # By now the name may be another pod's.
        "deleteOptions": {"gracePeriodSeconds": eviction.grace_s, "preconditions": {"uid": pod.uid}},
    }
    try:
        client.send("create", kinds.POD.path(pod.name, "eviction", namespace=pod.namespace), body=body)
    except ApiError as error:
        return _classify(error)
    return Verdict.EVICTED, ""


def _mark_disrupted(client: Client, eviction: Eviction, cause: str) -> tuple[Verdict, str]:
    """Set DisruptionTarget as an eviction would, so that a Job's pod failure policy sees a disruption."""
    pod = eviction.pod
    condition = {
        "type": "DisruptionTarget",
        "status": "True",
        "reason": "TerminationByKoordlet",
        "message": eviction.reason,
        "lastTransitionTime": format_time(datetime.fromtimestamp(client.server_time_s(), UTC)),
    }
    patch = {"metadata": {"uid": pod.uid}, "status": {"conditions": [condition]}}
    try:
        client.send("merge", kinds.POD.path(pod.name, "status", namespace=pod.namespace), body=patch)
    except ApiError as error:
        if isinstance(error, NotFoundError) and error.body.details.name:
            return Verdict.GONE, ""
        # A server that is starting answers 404 too.
        verdict = Verdict.FAILED if isinstance(error, UnavailableError | NotFoundError) else Verdict.REFUSED
        return verdict, f"{cause}; nor can it be marked as disrupted: {error}"
    return Verdict.REFUSED, f"{cause}; it is marked as disrupted"


def _classify(error: ApiError) -> tuple[Verdict, str]:
    """Turn an error into a verdict. The server's text is matched only where it gives no reason or cause."""
    body = error.body
    if budget := next((cause for cause in body.details.causes if cause.reason == "DisruptionBudget"), None):
        # Drop its count of healthy pods, which would make each refusal a new Event.
        return Verdict.REFUSED, f"{error} ({budget.message.partition(' needs ')[0].rstrip('.')})"
    match error.status:
        case HTTPStatus.NOT_FOUND if body.reason == "NotFound" and body.details.name:
            return Verdict.GONE, ""
        case HTTPStatus.CONFLICT if "UID in" in body.message:
            return Verdict.GONE, ""
        case HTTPStatus.INTERNAL_SERVER_ERROR if "more than one PodDisruptionBudget" in body.message:
            return Verdict.REFUSED, f"{error}: the pod is under more than one disruption budget"
        case HTTPStatus.FORBIDDEN if "cannot create resource" in body.message:
            return Verdict.FAILED, f"{error}. The agent needs create on pods/eviction"
        case HTTPStatus.BAD_REQUEST | HTTPStatus.FORBIDDEN | HTTPStatus.CONFLICT | HTTPStatus.UNPROCESSABLE_ENTITY:
            about_this_pod = bool(body.message)
        case _:  # a webhook may deny with any code, and an overloaded server answers 429 too
            about_this_pod = "denied the request" in body.message
    return Verdict.REFUSED if about_this_pod else Verdict.FAILED, str(error)
