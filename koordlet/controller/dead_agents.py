"""Where no agent has been ready for a while: lowers the capacity to what pods hold, and says so in the NodeAgent."""

import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import partial

from msgspec import Struct

from koordlet.api import kinds
from koordlet.api.durations import render_duration
from koordlet.api.names import PUBLISHED_BY_AGENT, RECLAIMED_RESOURCES
from koordlet.api.node_agents import AGENT_DOWN, NodeAgent
from koordlet.api.notices import Notice, Reason, Subject
from koordlet.api.objects import Node
from koordlet.api.quantity import show_amounts
from koordlet.api.quotas import VersionedMetadata
from koordlet.controller.cluster_pods import Borrower, ReadyAgent, WatchedPod, kept
from koordlet.controller.leader import Write
from koordlet.controller.metrics import Metrics
from koordlet.kube.client import Client
from koordlet.kube.errors import ClusterError
from koordlet.kube.events import EventRecorder
from koordlet.kube.listing import Lister

log = logging.getLogger(__name__)

# An agent that is alive, though not ready, puts its figures back. That must not become a loop.
_CONTESTED_S = 30


class VersionedNode(Node, frozen=True):
    metadata: VersionedMetadata


class Offer(Struct, frozen=True, gc=False):
    """The capacity that an agent has published. koord-manager withdraws its own."""

    node: str
    amounts: Mapping[str, int]

    @classmethod
    def of(cls, node: Node) -> "Offer | None":
        lists = node.status.capacity, node.status.allocatable
        amounts = {name: max(each.get(name, 0) for each in lists) for name in RECLAIMED_RESOURCES}
        offered = {name: amount for name, amount in amounts.items() if amount}
        return cls(node.metadata.name, offered) if PUBLISHED_BY_AGENT in node.metadata.annotations else None

    def lowered_to(self, held: Mapping[str, int]) -> dict[str, int]:
        return {name: held.get(name, 0) for name, amount in self.amounts.items() if amount > held.get(name, 0)}


class Verdicts(Struct, frozen=True, gc=False):
    node: str
    shown: str
    own: str

    @classmethod
    def of(cls, agent: NodeAgent) -> "Verdicts":
        return cls(agent.metadata.name, agent.status.verdict, agent.status.own_verdict)


class DeadAgents:
    """Counts time on its own clock, so a new leader waits the whole timeout again."""

    def __init__(
        self, client: Client, namespace: str, timeout_s: float, events: EventRecorder, metrics: Metrics
    ) -> None:
        self._client, self._namespace, self._timeout_s = client, namespace, timeout_s
        self._events, self._metrics = events, metrics
        self._unready_since_s: dict[str, float] = {}
        self._lowered: dict[str, tuple[float, Mapping[str, int]]] = {}  # when, and to what
        self._announced: set[str] = set()

    def writes(
        self,
        offers: Collection[Offer],
        verdicts: Collection[Verdicts],
        pods: Iterable[object],
        now_s: float,
    ) -> Iterator[Write]:
        ready, held = _by_node(pods)
        known = {*(each.node for each in offers), *(each.node for each in verdicts)}
        self._unready_since_s = {node: self._unready_since_s.get(node, now_s) for node in known - ready}
        down = {node for node, since_s in self._unready_since_s.items() if now_s - since_s >= self._timeout_s}
        self._lowered = {node: last for node, last in self._lowered.items() if now_s - last[0] < _CONTESTED_S}
        self._announced &= down
        self._metrics.agents_down.set(len(down))
        for offer in (each for each in offers if each.node in down):
            lower, (_, last) = offer.lowered_to(held[offer.node]), self._lowered.get(offer.node, (0, {}))
            if any(name not in last or amount < last[name] for name, amount in lower.items()):
                yield f"Node {offer.node}", partial(self._lower, offer.node, held[offer.node], now_s)
        for each in verdicts:
            verdict = AGENT_DOWN if each.node in down else each.own
            if verdict != each.shown and (each.node in down or (each.shown == AGENT_DOWN and each.node in ready)):
                yield f"NodeAgent {each.node}", partial(self._set_verdict, each.node, verdict)

    def _lower(self, name: str, seen: Counter[str], now_s: float) -> None:
        """Read both afresh: a figure below what pods hold would make a restarting kubelet stop some of them."""
        lister, selector = Lister(self._client), f"spec.nodeName={name},{kinds.UNFINISHED_PODS}"
        node = next(lister.each(kinds.NODE.read_as(VersionedNode), f"metadata.name={name}"), None)
        # Before Kubernetes 1.31 only the server's cache finds them by an index. It may be behind our watch, or ahead.
        pods = lister.each(kinds.POD.read_as(WatchedPod), selector, not_older_than="0")
        ready, held = _by_node(kept(self._namespace, pod) for pod in pods)
        if lister.problems:
            raise ClusterError(lister.problems[0])
        if ready or not (node and (offer := Offer.of(node)) and (lower := offer.lowered_to(held[name] | seen))):
            return
        lists = {"capacity": node.status.capacity, "allocatable": node.status.allocatable}
        status = {
            key: {resource: str(n) for resource, n in lower.items() if old.get(resource, 0) > n}
            for key, old in lists.items()
        }
        patch = {"metadata": {"resourceVersion": node.metadata.resource_version}, "status": status}
        self._client.send("patch", kinds.NODE.path(name, "status"), body=patch, turn="urgent")
        self._lowered[name] = now_s, {**self._lowered.get(name, (0, {}))[1], **lower}
        self._metrics.lowerings.inc()
        log.info("lowered capacity", extra={"fields": {"node": name, "to": show_amounts(lower)}})
        if name not in self._announced:
            self._announced.add(name)
            cause = f"no agent has been ready here for {render_duration(int(self._timeout_s))}"
            message = f"{cause}, so its reclaimed capacity is lowered to what pods hold: {show_amounts(lower)}"
            self._events.announce([Notice(Reason.AGENT_DOWN, message, Subject.of("Node", node.metadata))])

    def _set_verdict(self, name: str, verdict: str) -> None:
        self._client.send("patch", kinds.NODE_AGENT.path(name), body={"status": {"verdict": verdict}})


def _by_node(pods: Iterable[object]) -> tuple[set[str], defaultdict[str, Counter[str]]]:
    """Return the nodes that have a ready agent, and what pods hold on each node."""
    ready, held = set(), defaultdict[str, Counter[str]](Counter)
    for pod in pods:
        if isinstance(pod, ReadyAgent):
            ready.add(pod.node)
        elif isinstance(pod, Borrower) and pod.node:
            held[pod.node].update(pod.requests)
    return ready, held
