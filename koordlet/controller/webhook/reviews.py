"""The AdmissionReview that the API server sends, and our answer."""

import re
from http import HTTPStatus
from typing import Literal

import msgspec

from koordlet.api.errors import InputError
from koordlet.api.objects import Wire, decode_json
from koordlet.profiles.patches import Json

_VERSION = "admission.k8s.io/v1"
HEAD_BYTES = 512
_UID = re.compile(rb'"request": ?\{"uid": ?"([-\w]+)"')


class _Kind(Wire, frozen=True):
    kind: str = ""


class Request(Wire, frozen=True):
    uid: str
    operation: str
    kind: _Kind = _Kind()
    namespace: str = ""
    dry_run: bool = False
    object: Json | None = None


class _Review(Wire, frozen=True):
    api_version: Literal["admission.k8s.io/v1"]
    request: Request


class UnreadablePodError(InputError):
    """It needs an answer all the same, as the API server takes an error for consent."""

    def __init__(self, message: str, head: bytes) -> None:
        super().__init__(message)
        self.uid = found[1].decode() if (found := _UID.search(head[:HEAD_BYTES])) else ""


def read_review(body: bytes) -> tuple[Request, Json]:
    """Return the request and its pod, or raise InputError."""
    try:
        request = decode_json(body, _Review).request
    except InputError as error:  # a pod's author chooses the bytes of its managedFields
        raise UnreadablePodError(str(error), body) from error
    if (request.operation, request.kind.kind) != ("CREATE", "Pod") or request.object is None:
        raise InputError("only the creation of a Pod is reviewed here")
    return request, request.object


def allowed(patch: list[Json] | None = None, warning: str = "") -> Json:
    changes = {"patchType": "JSONPatch", "patch": msgspec.json.encode(patch)} if patch else {}
    return {"allowed": True, **changes, **({"warnings": [warning]} if warning else {})}


def refused(status: HTTPStatus, message: str) -> Json:
    return {
        "allowed": False,
        "status": {"code": status.value, "reason": status.phrase.replace(" ", ""), "message": message},
    }


def encode_answer(uid: str, response: Json) -> bytes:
    review = {"apiVersion": _VERSION, "kind": "AdmissionReview", "response": {"uid": uid, **response}}
    return msgspec.json.encode(review)
