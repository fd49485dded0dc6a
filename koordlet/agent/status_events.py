"""Keeps the state of a node's settings in its Events, of which the last is always the verdict."""

import math
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING

from koordlet.agent.in_force import Condition, evaluate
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
