"""One connection's conversation with the runtime. It does no I/O."""

import logging
from collections.abc import Callable

from msgspec.structs import replace

from koordlet.model.creation import CreateContainerRequest, Limits
from koordlet.nri import frames, messages
from koordlet.nri.frames import Frame, FrameError

log = logging.getLogger(__name__)

# The only event asked for. The runtime calls plugins under one lock, so each further one is a chance to stall it.
_CREATE_CONTAINER = 1 << 3
_UNIMPLEMENTED = 12  # the runtime then falls back on an older method
_WITHOUT_EFFECT = ("StateChange", "UpdateContainer", "StopContainer", "UpdatePodSandbox", "Shutdown")
_REGISTER_NS = 5 * 10**9
# It records a container's resources before they are adjusted. CRI-O does so afterwards, and another runtime may too.
_CONTAINERD = ("containerd", "v2")  # some builds of 2.x go by the last part of their Go module's path


class Session:
    def __init__(self, name: str, index: str, adjust: Callable[[CreateContainerRequest], Limits]) -> None:
        self.synchronized = False
        self._name, self._index, self._adjust = name, index, adjust
        self._decoder = frames.Decoder()
        self._reports_adjustments = False

    def greeting(self) -> bytes:
        request = messages.dump(
            "Request",
            service="nri.pkg.api.v1alpha1.Runtime",
            method="RegisterPlugin",
            payload=messages.dump("Register", name=self._name, index=self._index),
            timeout_nano=_REGISTER_NS,
        )
        return frames.encode(Frame(frames.RUNTIME, 1, frames.REQUEST, request))

    def receive(self, data: bytes) -> bytes:
        """What to send back. Raises FrameError if the connection should end."""
        answers = []
        for frame in self._decoder.feed(data):
            if (frame.connection, frame.kind) == (frames.PLUGIN, frames.REQUEST):
                request = messages.load("Request", frame.payload)
                response = self._respond(request.method, request.payload)
                answers.append(frames.encode(Frame(frames.PLUGIN, frame.stream, frames.RESPONSE, response)))
            elif frame.kind == frames.RESPONSE and (status := messages.load("Response", frame.payload).status).code:
                raise FrameError(f"the runtime refuses the plugin: {status.message:.200}")
        return b"".join(answers)

    def _respond(self, method: str, payload: bytes) -> bytes:
        if method == "CreateContainer":
            answer = self._create(payload)
        elif method == "Configure":
            runtime = messages.load("Configure", payload).runtime_name
            self._reports_adjustments = runtime not in _CONTAINERD
            answer = messages.dump("Configured", events=_CREATE_CONTAINER)
        elif method == "Synchronize":  # what runs already is the tick's job
            more = messages.load("Synchronize", payload).more
            answer, self.synchronized = messages.dump("Synchronized", more=more), not more
        elif method in _WITHOUT_EFFECT:
            answer = b""
        else:
            return messages.dump("Response", status={"code": _UNIMPLEMENTED, "message": "not implemented"})
        return messages.dump("Response", payload=answer)

    def _create(self, payload: bytes) -> bytes:
        try:
            creation = replace(messages.load_creation(payload), reported=self._reports_adjustments)
            return messages.dump_adjustment(self._adjust(creation))
        except Exception as error:  # an error status would fail the container
            message = "a container starts without its limits, and gets them at the next tick"
            log.error(message, extra={"fields": {"cause": f"{error!r:.200}"}})
            log.debug("no adjustment", exc_info=True)
            return b""
