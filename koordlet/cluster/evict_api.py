"""The Eviction API."""

import logging
import math
from datetime import UTC, datetime
from http import HTTPStatus

from koordlet.api import kinds
from koordlet.api.objects import format_time
from koordlet.kube.client import Client
from koordlet.kube.errors import ApiError, NotFoundError, UnavailableError
from koordlet.model.evictions import Answer, Eviction, Verdict

log = logging.getLogger(__name__)

_NOT_REQUESTED = "it has opted out of eviction, or the kernel came first"


def evict(client: Client, eviction: Eviction) -> Answer:
    """Evict a pod, once the caller has waited for its turn under the rate limit. Never raise."""
    try:
        answer = Answer(Verdict.REFUSED, _NOT_REQUESTED) if eviction.only_mark else _create_eviction(client, eviction)
        if eviction.killed and answer.verdict is Verdict.REFUSED:
            return _mark_disrupted(client, eviction, answer.cause)
        return answer
    except Exception as error:
        log.exception("failed to evict")
        return Answer(Verdict.FAILED, type(error).__name__, maybe_pods_fault=True)


def _create_eviction(client: Client, eviction: Eviction) -> Answer:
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
        client.send("create", kinds.POD.path(pod.name, "eviction", namespace=pod.namespace), body=body, turn="taken")
    except ApiError as error:
        return _classify(error)
    return Answer(Verdict.EVICTED)


def _mark_disrupted(client: Client, eviction: Eviction, cause: str) -> Answer:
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
    path = kinds.POD.path(pod.name, "status", namespace=pod.namespace)
    try:
        client.send("merge", path, body=patch, turn="taken" if eviction.only_mark else "urgent")
    except ApiError as error:
        if isinstance(error, NotFoundError) and error.body.details.name:
            return Answer(Verdict.GONE)
        # A server that is starting answers 404 too.
        verdict = Verdict.FAILED if isinstance(error, UnavailableError | NotFoundError) else Verdict.REFUSED
        return Answer(verdict, f"{cause}; nor can it be marked as disrupted: {error}", error.retry_after_s)
    return Answer(Verdict.REFUSED, f"{cause}; it is marked as disrupted")


def _classify(error: ApiError) -> Answer:
    """Turn an error into a verdict. The server's text is matched only where it gives no reason or cause."""
    body = error.body
    if budget := next((cause for cause in body.details.causes if cause.reason == "DisruptionBudget"), None):
        # Drop its count of healthy pods, which would make each refusal a new Event.
        return Answer(Verdict.REFUSED, f"{error} ({budget.message.partition(' needs ')[0].rstrip('.')})")
    match error.status:
        case HTTPStatus.NOT_FOUND if body.reason == "NotFound" and body.details.name:
            return Answer(Verdict.GONE)
        case HTTPStatus.CONFLICT if "UID in" in body.message:
            return Answer(Verdict.GONE)
        case HTTPStatus.INTERNAL_SERVER_ERROR if "more than one PodDisruptionBudget" in body.message:
            return Answer(Verdict.REFUSED, f"{error}: the pod is under more than one disruption budget")
        case HTTPStatus.FORBIDDEN if "cannot create resource" in body.message:
            return Answer(Verdict.FAILED, f"{error}. The agent needs create on pods/eviction", math.inf)
        case HTTPStatus.BAD_REQUEST | HTTPStatus.FORBIDDEN | HTTPStatus.CONFLICT | HTTPStatus.UNPROCESSABLE_ENTITY:
            about_this_pod = bool(body.message)
        case _:  # a webhook may deny with any code, and an overloaded server answers 429 too
            about_this_pod = "denied the request" in body.message
    if about_this_pod:
        return Answer(Verdict.REFUSED, str(error))
    # A webhook that cannot be called gives a 500 too, and it may be for some pods only.
    internal = error.status == HTTPStatus.INTERNAL_SERVER_ERROR and "etcd" not in body.message
    return Answer(Verdict.FAILED, str(error), error.retry_after_s, maybe_pods_fault=internal)
