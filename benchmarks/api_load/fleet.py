"""Many agents in one process: their real clients, watchers and writers, without a node under them."""

import random
import threading
import time
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from msgspec import Struct

from koordlet.api import kinds
from koordlet.api.names import BATCH_CPU, BATCH_MEMORY
from koordlet.api.notices import Notice, Reason, Subject
from koordlet.cluster.apiserver import ApiSource
from koordlet.cluster.capacity import CapacityPublisher
from koordlet.kube.answers import Stream
from koordlet.kube.client import Client, Turn, Verb
from koordlet.kube.credentials import Credentials
from koordlet.kube.errors import ApiError
from koordlet.kube.events import EventRecorder
from koordlet.model.cluster import ExtendedResources

WATCHES = 4  # in the chart's install; the two reports have no CRD
_OFFER_EVERY_S = 5
_HEARTBEAT_EVERY_S = 300  # the kubelet's, while nothing changes


class Request(Struct):
    at_s: float  # when the agent set out to make it
    verb: Verb
    status: int = 0  # while there is no answer


class Log(Struct):
    requests: list[Request] = []
    received: list[tuple[float, str, int]] = []  # when, what, and its bytes of JSON


class _LoggedClient(Client):
    def __init__(self, credentials: Credentials, log: Log) -> None:
        super().__init__(lambda: credentials, 20, 30, time.monotonic)
        self.watching: set[str] = set()
        self._log = log

    def send(
        self,
        verb: Verb,
        path: str,
        query: Mapping[str, str] | None = None,
        body: object = None,
        turn: Turn = "ordinary",
    ) -> bytes:
        with self._logged(verb):
            answer = super().send(verb, path, query, body, turn)
        self._log.received.append((time.monotonic(), "answers to writes", len(answer)))
        return answer

    def list_chunks(self, path: str, query: Mapping[str, str]) -> Generator[bytes, None, None]:
        with self._logged("list"):
            for chunk in super().list_chunks(path, query):
                self._log.received.append((time.monotonic(), "lists", len(chunk)))
                yield chunk

    def watch(self, path: str, query: Mapping[str, str], deadline_s: float) -> Stream:
        with self._logged("watch"):
            stream = super().watch(path, query, deadline_s)
        lines = stream.lines()

        def logged_lines() -> Iterator[bytes]:
            self.watching.add(path)
            try:
                for line in lines:
                    what = "bookmarks" if line.startswith(b'{"type":"BOOKMARK"') else "changed objects"
                    self._log.received.append((time.monotonic(), what, len(line)))
                    yield line
            finally:
                self.watching.discard(path)
                lines.close()

        stream.lines = logged_lines
        return stream

    @contextmanager
    def _logged(self, verb: Verb) -> Iterator[None]:
        self._log.requests.append(request := Request(time.monotonic(), verb))
        try:
            yield
            request.status = 200
        except ApiError as error:
            request.status = error.status
            raise


class Agent:
    def __init__(self, name: str, credentials: Credentials, log: Log, kubelet: Client) -> None:
        self.client = _LoggedClient(credentials, log)
        self.source = ApiSource(self.client, name, more=[kinds.NODE_METRIC, kinds.TOPOLOGY])
        self.lost_objects = False
        self.warnings: set[str] = set()
        self._name, self._kubelet, self._max_objects = name, kubelet, 0

    def start(self, stop: threading.Event) -> None:
        self.source.follow(self._check)
        threading.Thread(target=self._write, args=[stop], daemon=True).start()

    def is_current(self, stamp: str) -> bool:
        """It watches every kind, and has seen the ConfigMap's last edit."""
        inputs = self.source.inputs()
        seen = inputs.state and inputs.state.config_map and inputs.state.config_map.data["stamp"] == stamp
        return bool(seen) and not inputs.notices and len(self.client.watching) == WATCHES

    def _check(self) -> None:
        inputs = self.source.inputs()
        state = inputs.state
        objects = len(state.pods) + bool(state.nodeslo) + bool(state.config_map) if state else 0
        self.lost_objects |= objects < self._max_objects
        self._max_objects = max(objects, self._max_objects)
        self.warnings.update(notice.reason for notice in inputs.notices)

    def _write(self, stop: threading.Event) -> None:
        publisher, recorder = CapacityPublisher(self.client, self._name, "auto"), EventRecorder(self.client, self._name)
        recorder.announce([Notice(Reason.IN_FORCE, "in force", Subject("NodeSLO", "", self._name, ""), normal=True)])
        heartbeat_at_s, wait_s = time.monotonic() + random.uniform(0, _HEARTBEAT_EVERY_S), 1
        while not stop.wait(wait_s):
            if state := self.source.inputs().state:
                wait_s = _OFFER_EVERY_S
                publisher.sync(
                    state.node, ExtendedResources({BATCH_CPU: random.randint(25000, 25500), BATCH_MEMORY: 2**35})
                )
                recorder.flush()
            if time.monotonic() >= heartbeat_at_s:
                heartbeat_at_s += _HEARTBEAT_EVERY_S
                self._heartbeat()

    def _heartbeat(self) -> None:
        ready: dict[str, Any] = {"type": "Ready", "status": "True", "message": str(time.time())}
        with suppress(ApiError):
            self._kubelet.send("patch", f"/api/v1/nodes/{self._name}/status", body={"status": {"conditions": [ready]}})
