"""Keeps the state of a node's settings in its Events, of which the last is always the verdict."""

import math
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import TYPE_CHECKING

from msgspec import Struct

from koordlet.api.names import CONFIG_MAP
from koordlet.api.notices import Notice, Reason, Subject
from koordlet.kube.pacing import TokenBucket
from koordlet.model.cluster import ClusterState

if TYPE_CHECKING:
    from koordlet.kube.events import EventRecorder

SETTLE_S = 5  # longer than a refused write waits for its retry
REFRESH_S = 3000  # the API server keeps an Event for an hour
RETRY_S = 300
BURST, INTERVAL_S = 10, 60
_MAX_FAULTS = 20
_MAX_FAULTS_NAMED = 8
# Under one of these, nothing new reaches the kernel.
_HALTING = frozenset((Reason.PAUSED, Reason.HOST_UNUSABLE, Reason.JOURNAL_UNWRITABLE))
_UNREADABLE = frozenset((Reason.INVALID_SETTING, Reason.INVALID_OBJECT))
_UNLISTED = frozenset((Reason.FORBIDDEN, Reason.API_ERROR))
_NOT_ACCEPTED = _UNREADABLE | _UNLISTED | {Reason.UNSUPPORTED_SETTING, Reason.UNKNOWN_SETTING}
_HOST_FAULTS = {Reason.WRITE_REFUSED, Reason.FILE_UNREADABLE, Reason.COLLECTOR_FAILED, Reason.CONTAINERS_NOT_FOUND}
# These keep a setting from its effect. Others, such as a lost checkpoint or an outage, leave the settings in force.
_FAULTS = _NOT_ACCEPTED | _HOST_FAULTS | {Reason.POLICY_FAILED, Reason.NO_CAPACITY, Reason.CAPACITY_NOT_PUBLISHED}
_PODS_REFUSED = "refused writes of pods"


class Condition(Struct, frozen=True):
    """The state of a node's settings. Its notices share one subject: the NodeSLO or, without one, the Node."""

    subject: Subject
    generation: int
    verdict: Notice
    faults: Mapping[str, Notice] = {}  # by what makes it the same fault later


def evaluate(node_name: str, state: ClusterState | None, notices: Iterable[Notice]) -> Condition | None:
    """Return the condition of the settings, or None while the first lists are merely yet to come."""
    if state is None:
        if not (cause := next((notice for notice in notices if notice.reason in _UNLISTED), None)):
            return None
        node = Subject("Node", "", node_name, node_name)  # the kubelet too gives the name for a UID it does not know
        return Condition(node, 0, Notice(Reason.NOT_IN_FORCE, f"no settings are in force: {cause.text}", node))

    nodeslo = state.nodeslo
    subject = Subject.of("NodeSLO", nodeslo.metadata) if nodeslo else Subject.of("Node", state.node.metadata)
    generation = nodeslo.metadata.generation if nodeslo else 0
    causes = []
    faults: dict[str, Notice] = {}
    for notice in notices:
        text = notice.text if notice.subject == subject else str(notice)
        if _halts(notice):
            causes.append(text)
        elif key := _fault_key(notice, subject):
            # A fault of one pod has its own Event. Here one example stands for all.
            faults.setdefault(key, Notice(notice.reason, text, subject, notice.setting))

    what = f"generation {generation}" if nodeslo else _without_nodeslo(state)
    if causes:
        verdict = Notice(Reason.NOT_IN_FORCE, f"{what} is not in force: {'; '.join(causes)}", subject)
    elif faults:
        verdict = Notice(Reason.PARTLY_IN_FORCE, f"{what} is in force, except for: {_named(faults.values())}", subject)
    else:
        verdict = Notice(Reason.IN_FORCE, f"{what} is in force", subject, normal=True)
    return Condition(subject, generation, verdict, faults)


def _halts(notice: Notice) -> bool:
    if notice.subject is None:
        return notice.reason in _HALTING
    return notice.subject.kind == "NodeSLO" and notice.reason in _UNREADABLE


def _fault_key(notice: Notice, subject: Subject) -> str | None:
    if notice.subject and notice.subject.kind == "Pod":
        return _PODS_REFUSED if notice.reason == Reason.WRITE_REFUSED else None
    return str(notice) if notice.reason in _FAULTS or notice.subject == subject else None


def _without_nodeslo(state: ClusterState) -> str:
    layer = f"the ConfigMap {CONFIG_MAP}" if state.config_map else "the default configuration"
    return f"there is no NodeSLO {state.node.metadata.name}; {layer}"


def _named(faults: Iterable[Notice]) -> str:
    names = sorted({fault.setting or fault.reason for fault in faults})
    more = len(names) - _MAX_FAULTS_NAMED
    return ", ".join(names[:_MAX_FAULTS_NAMED]) + (f" and {more} more" if more > 0 else "")


class StatusEvents:
    def __init__(self, node_name: str, now_s: float) -> None:
        self._node_name = node_name
        self._bucket = TokenBucket(1 / INTERVAL_S, BURST, now_s)
        self._last: Condition | None = None
        self._differs_since_s = math.inf
        self._refresh_at_s = math.inf
        self._lost = 0

    def announce(
        self, recorder: "EventRecorder", state: ClusterState | None, notices: Iterable[Notice], now_s: float
    ) -> Subject | None:
        """Announce what is due. Return the object whose notices are covered here, and need no Events of their own."""
        current, last = evaluate(self._node_name, state, notices), self._last
        if current is None:
            return None
        if recorder.lost_announcements != self._lost:
            self._lost, self._refresh_at_s = recorder.lost_announcements, min(self._refresh_at_s, now_s + RETRY_S)
        same = last and (last.verdict, last.faults.keys()) == (current.verdict, current.faults.keys())
        self._differs_since_s = math.inf if same else min(self._differs_since_s, now_s)

        full = last is None or last.subject != current.subject or now_s >= self._refresh_at_s
        edited = last is not None and last.generation != current.generation
        due = full or edited or now_s - self._differs_since_s >= SETTLE_S
        # What must wait is not queued: when its turn comes, the state of that moment is sent.
        if due and not recorder.announcing and self._bucket.take(now_s):
            recorder.announce(_events(last, current, full=full))
            self._last, self._differs_since_s = current, math.inf
            if full:
                self._refresh_at_s = now_s + REFRESH_S
        return current.subject


def _events(last: Condition | None, now: Condition, *, full: bool) -> Iterator[Notice]:
    known = last.faults if last and last.subject == now.subject else {}
    if last and (last.subject.kind, now.subject.kind) == ("Node", "NodeSLO"):
        message = f"from now on, `kubectl describe nodeslo {now.subject.name}` shows what is in force"
        yield Notice(Reason.NODE_SLO_FOUND, message, last.subject, normal=True)
    # Under a halt, a fault may only be out of sight.
    if now.verdict.reason != Reason.NOT_IN_FORCE:
        gone = (fault for key, fault in known.items() if key not in now.faults)
        for fault in islice(gone, _MAX_FAULTS):
            yield Notice(Reason.RESOLVED, f"no longer so: {fault.text}", now.subject, normal=True)
    yield from islice((fault for key, fault in now.faults.items() if full or key not in known), _MAX_FAULTS)
    yield now.verdict
