"""Keeps the node's NodeAgent up to date, with few requests."""

import logging
import math
import random
import time
from collections.abc import Callable

from msgspec import to_builtins
from msgspec.structs import replace

from koordlet.api.kinds import NODE, NODE_AGENT
from koordlet.api.names import CPU, MEMORY
from koordlet.api.node_agents import MAX_EVICTIONS, REFRESH_S, EvictedPod, Figures, NodeAgent, NodeAgentStatus
from koordlet.api.objects import Node
from koordlet.kube.client import Client
from koordlet.kube.errors import ApiError, ForbiddenError, NotFoundError
from koordlet.kube.pacing import Backoff, Retries, TokenBucket

log = logging.getLogger(__name__)

BURST, INTERVAL_S = 5, 60  # for every change but an edit of the settings
_MOVED_SHARE = 0.1  # of the node
_FIRST_ABSENT_S = 30


class NodeAgentWriter:
    def __init__(self, client: Client, clock: Callable[[], float] = time.monotonic) -> None:
        self._client, self._clock = client, clock
        self._bucket, self._retries = TokenBucket(1 / INTERVAL_S, BURST, clock()), Retries(clock)
        self._absent, self._resume_s = Backoff(_FIRST_ABSENT_S), -math.inf
        self._sent: NodeAgentStatus | None = None
        self._refresh_s = -math.inf
        self._stored_evictions: tuple[EvictedPod, ...] | None = None  # with those of the agent before this one
        self._cause = ""

    def sync(self, node: Node, status: NodeAgentStatus) -> None:
        now_s = self._clock()
        if now_s < self._resume_s or self._retries.waiting or not self._is_due(node, status, now_s):
            return
        try:
            self._send(node, status)
        except (ForbiddenError, NotFoundError) as error:
            # No warning: the node is served all the same, and under Koordinator's manifests this is the usual state.
            self._resume_s = now_s + self._absent.next_s(REFRESH_S * 1.5)
            self._explain(
                str(error) if isinstance(error, ForbiddenError) else f"the CRD {NODE_AGENT.resource} is missing"
            )
        except ApiError as error:
            self._retries.failed(error)
            self._explain(str(error))
        else:
            self._sent, self._refresh_s, self._cause = status, now_s + REFRESH_S * random.uniform(1, 1.2), ""
            self._retries.reset()
            self._absent.reset()

    def _is_due(self, node: Node, new: NodeAgentStatus, now_s: float) -> bool:
        old = self._sent
        if old is None or now_s >= self._refresh_s:
            return True
        if (old.settings.config_map, old.settings.nodeslo) != (new.settings.config_map, new.settings.nodeslo):
            return True
        sizes = node.status.capacity
        moved = _has_moved(old.cpu, new.cpu, sizes.get(CPU, 0)) or _has_moved(
            old.memory, new.memory, sizes.get(MEMORY, 0)
        )
        return (moved or _facts(old) != _facts(new)) and self._bucket.take(now_s)

    def _send(self, node: Node, status: NodeAgentStatus) -> None:
        name, fields = node.metadata.name, to_builtins(status)
        if self._stored_evictions is None and not status.evictions:
            del fields["evictions"]
        else:
            own = {each.pod for each in status.evictions}
            earlier = (each for each in self._stored_evictions or () if each.pod not in own)
            fields["evictions"] = to_builtins(
                sorted((*earlier, *status.evictions), key=lambda each: each.time)[-MAX_EVICTIONS:]
            )
        owners = [{**NODE.type_meta, "name": name, "uid": node.metadata.uid}]
        body = {**NODE_AGENT.type_meta, "metadata": {"name": name, "ownerReferences": owners}, "status": fields}
        try:
            answer = self._client.send("patch", NODE_AGENT.path(name), body=body)
        except NotFoundError:
            answer = self._client.send("create", NODE_AGENT.path(), body=body)
        self._stored_evictions = self._client.decode(answer, NodeAgent).status.evictions

    def _explain(self, cause: str) -> None:
        if cause != self._cause:
            log.info("`koordlet status` cannot see this node", extra={"fields": {"cause": cause}})
        self._cause = cause


def _facts(status: NodeAgentStatus) -> NodeAgentStatus:
    """Return what is worth a write however little it changes. An eviction's time follows steps of the clock."""
    evictions = tuple(EvictedPod(pod=each.pod) for each in status.evictions)
    cpu, memory = (Figures(each.requested, taken=each.taken) for each in (status.cpu, status.memory))
    return replace(status, updated="", cpu=cpu, memory=memory, evictions=evictions)


def _has_moved(old: Figures, new: Figures, size: int) -> bool:
    pairs = ((old.used, new.used), (old.used_by_batch, new.used_by_batch))
    return any(a != b if a is None or b is None else abs(a - b) > size * _MOVED_SHARE for a, b in pairs)
