"""The Eviction API."""

import logging
from datetime import UTC, datetime
from http import HTTPStatus

from koordlet.kube.client import Client
from koordlet.kube.errors import ApiError, NotFoundError, UnavailableError
from koordlet.model.evictions import Eviction, Verdict

log = logging.getLogger(__name__)

_NOT_ASKED = "it has opted out of eviction, or the kernel came first"


def evict(client: Client, eviction: Eviction) -> tuple[Verdict, str]:
    """The verdict, and the cause if the pod stays. Never raises."""
    try:
        verdict, cause = (Verdict.REFUSED, _NOT_ASKED) if eviction.only_mark else _ask(client, eviction)
        if eviction.killed and verdict is Verdict.REFUSED:
            return _mark_disrupted(client, eviction, cause)
        return verdict, cause
    except Exception as error:
        log.exception("failed to evict")
        return Verdict.FAILED, type(error).__name__


def _ask(client: Client, eviction: Eviction) -> tuple[Verdict, str]:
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
        client.send("create", f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}/eviction", body=body)
    except ApiError as error:
        return _judge(error)
    return Verdict.EVICTED, ""


def _mark_disrupted(client: Client, eviction: Eviction, cause: str) -> tuple[Verdict, str]:
    """An eviction sets this condition too. By it, a Job's pod failure policy tells a disruption from a failure."""
    pod = eviction.pod
    condition = {
        "type": "DisruptionTarget",
        "status": "True",
        "reason": "TerminationByKoordlet",
        "message": eviction.reason,
        "lastTransitionTime": datetime.fromtimestamp(client.server_time_s(), UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
    }
    patch = {"metadata": {"uid": pod.uid}, "status": {"conditions": [condition]}}
    try:
        client.send("merge", f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}/status", body=patch)
    except ApiError as error:
        if isinstance(error, NotFoundError) and error.body.details.name:
            return Verdict.GONE, ""
        # A server that is starting answers 404 too.
        verdict = Verdict.FAILED if isinstance(error, UnavailableError | NotFoundError) else Verdict.REFUSED
        return verdict, f"{cause}; nor can it be marked as disrupted: {error}"
    return Verdict.REFUSED, f"{cause}; it is marked as disrupted"


def _judge(error: ApiError) -> tuple[Verdict, str]:
    """Where the text decides, the server gives no reason or cause that would."""
    body = error.body
    if budget := next((cause for cause in body.details.causes if cause.reason == "DisruptionBudget"), None):
        # Without its count of healthy pods, which would make each refusal a new Event.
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
