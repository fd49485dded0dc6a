"""The queries that a command can send, and the answers. The running agent and a preview share this code."""

import msgspec
from msgspec import Struct

from koordlet.agent.inspection import Inspection
from koordlet.insight import common
from koordlet.insight.documents import Eviction, NodeExplanation, PodExplanation
from koordlet.insight.examination import Case, Examination, examine
from koordlet.insight.node import explain_node
from koordlet.insight.pod import explain_pod
from koordlet.insight.top_data import TopData, collect_top_data


class AboutPod(Struct, frozen=True, tag=True):
    key: str


class AboutNode(Struct, frozen=True, tag=True):
    pass


class AboutUse(Struct, frozen=True, tag=True):
    pass


class AboutHealth(Struct, frozen=True, tag=True):
    pass


class Explained(Struct, frozen=True, tag=True):
    pod: PodExplanation | None = None
    node: NodeExplanation | None = None


class NoSuchPod(Struct, frozen=True, tag=True):
    """The command looks for near names: with long ones, that is too slow for the tick's thread."""

    node: str
    running: tuple[str, ...]
    phase: str | None  # if it is on the node, but has ended. None if the agent is not told of such pods.
    evictions: tuple[Eviction, ...]


class NotReady(Struct, frozen=True, tag=True):
    causes: tuple[str, ...]


Question = AboutPod | AboutNode | AboutUse | AboutHealth
Answer = Explained | NoSuchPod | NotReady | TopData | Examination


def answer_bytes(inspection: Inspection, question: bytes) -> bytes:
    """Answer an encoded query. One from another release gets an empty reply."""
    try:
        asked = msgspec.json.decode(question, type=Question)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return b""
    return msgspec.json.encode(answer(inspection, asked))


def answer(inspection: Inspection, question: Question) -> Answer:
    snapshot, state = inspection.status.snapshot, inspection.cluster.source.inputs().state
    if isinstance(question, AboutHealth):
        return examine(Case(inspection.config, inspection.status.notices, inspection.host, state, inspection))
    if snapshot is None:
        return NotReady(common.warnings(inspection.status.notices))
    if isinstance(question, AboutUse):
        return collect_top_data(inspection, snapshot)
    if isinstance(question, AboutNode):
        return Explained(node=explain_node(inspection, snapshot))
    for pod in snapshot.pods:
        if pod.pod.key == question.key:
            return Explained(pod=explain_pod(inspection, snapshot, pod))
    ended = state.ended if state else None
    return NoSuchPod(
        snapshot.node.metadata.name,
        tuple(pod.pod.key for pod in snapshot.pods),
        None if ended is None else ended.get(question.key, ""),
        tuple(each for each in common.evictions(inspection, snapshot) if each.pod == question.key),
    )
