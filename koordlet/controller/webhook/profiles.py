"""The mutating webhook. It allows every pod."""

import hashlib
from functools import partial

from koordlet.api.errors import InputError, printable
from koordlet.api.notices import Notice, Reason, Subject
from koordlet.controller.metrics import Metrics
from koordlet.controller.webhook.cache import Cache
from koordlet.controller.webhook.reviews import Request, allowed
from koordlet.kube.events import EventRecorder
from koordlet.profiles.admission import Admission, admit, read_pod
from koordlet.profiles.patches import Json, json_patch

_MAX_NAME_CHARS = 253
_MAX_WARNING_CHARS = 1024


def draw(uid: str, profile: str) -> int:
    return int.from_bytes(hashlib.sha256(f"{uid}/{profile}".encode(errors="replace")).digest()[:8]) % 100


class Profiles:
    def __init__(self, cache: Cache, events: EventRecorder, metrics: Metrics) -> None:
        self._cache, self._events, self._metrics = cache, events, metrics

    async def review(self, request: Request, pod: Json) -> Json:
        try:
            admission = admit(pod, request.namespace, self._cache.surroundings, partial(draw, request.uid))
        except InputError as error:  # the API server validates a pod only afterwards
            return self.unreadable(error)
        if not request.dry_run:
            for profile in () if admission.again else admission.profiles:
                self._metrics.pods.labels(profile, "skipped" if admission.obstacle else "applied").inc()
            if admission.warning:
                self._events.record(_notice(admission, request.namespace))
        return allowed(list(json_patch(pod, admission.pod)), _as_text(admission.warning))

    def unreadable(self, error: Exception) -> Json:
        self._metrics.pods.labels("", "error").inc()
        return allowed(warning=_as_text(f"no colocation profile is applied, as the pod cannot be read: {error}"))


def _notice(admission: Admission, namespace: str) -> Notice:
    """A warning reaches only whoever creates the pod. That is mostly a controller, so its object gets an Event."""
    metadata = read_pod(admission.pod).metadata
    kind, name, uid = next(((o.kind, o.name, o.uid) for o in metadata.owner_references), ("Pod", metadata.name, ""))
    subject = Subject(kind[:_MAX_NAME_CHARS], namespace, name[:_MAX_NAME_CHARS], uid[:_MAX_NAME_CHARS])
    reason = Reason.NOT_COLOCATED if admission.obstacle else Reason.LIMITS_ADDED
    return Notice(reason, admission.warning, subject if name else None, normal=not admission.obstacle)


def _as_text(warning: str) -> str:
    return printable(warning[:_MAX_WARNING_CHARS])
