"""Sends a tick's results to the log, the audit log and the API server. What can block is left to slower jobs."""

import math
import threading
import time
from collections import Counter, deque
from collections.abc import Iterable

from koordlet.agent.own_status import summarize
from koordlet.agent.status_events import StatusEvents
from koordlet.agent.wiring import Cluster, is_new
from koordlet.api.node_agents import NodeAgentStatus
from koordlet.api.notices import Notice, Reason
from koordlet.api.objects import Node
from koordlet.api.settings import Settings
from koordlet.features.capacity.holdings import frozen_offer
from koordlet.host.sampler import Submit
from koordlet.model.cluster import ClusterState
from koordlet.model.evictions import Attempt, Eviction, Verdict
from koordlet.model.published import is_ours
from koordlet.model.status import Status
from koordlet.model.writes import Write
from koordlet.telemetry.audit import AuditLog
from koordlet.telemetry.evictions import EvictionMetrics
from koordlet.telemetry.logs import StatusLog, log_eviction, log_write

_RECORD_AGAIN_S = 60
_RESYNC_S = 5  # even with no change, for the Lease, the capacity's refresh, and queued Events
_MAX_EVICTIONS_KEPT = 50
_RETRY_S = 0.3
_PUBLISH_WAIT_S = 1  # the longest that an eviction waits for the capacity to be sent


class Publisher:
    def __init__(
        self, node_name: str, cluster: Cluster, audit: AuditLog | None, metrics: EvictionMetrics, soon: Submit
    ) -> None:
        self._cluster, self._audit, self._metrics = cluster, audit, metrics
        self._soon = soon  # runs a job on another thread
        self._log = StatusLog()
        self._recorded_s = time.monotonic()
        self._status_events = StatusEvents(node_name, self._recorded_s)
        self._status = Status()
        self._publishing = threading.Lock()
        self._halted_by = ""
        self._basis: object = None  # what the last offer rested on, besides usage
        self._synced: tuple[object, ...] = ()
        self._synced_s = -math.inf
        self._report_notices: tuple[Notice, ...] = ()
        self._evicted: deque[Attempt] = deque(maxlen=_MAX_EVICTIONS_KEPT)
        self._summary: tuple[Node, NodeAgentStatus] | None = None
        self._summarized: tuple[object, float] = None, -math.inf  # the settings' objects, and when

    @property
    def notices(self) -> tuple[Notice, ...]:
        return (*self._cluster.notices, *self._report_notices, *(self._audit.notices if self._audit else ()))

    @property
    def evicted(self) -> tuple[Attempt, ...]:
        """The latest eviction attempts, oldest first."""
        return tuple(self._evicted.copy())

    def post(self, status: Status, state: ClusterState | None, now_s: float) -> None:
        """Log a tick's results and queue its API calls. Call from the tick's thread."""
        self._status = status
        if status.evictions:
            self.evict(status.evictions)
        elif self._cluster.evictions.has_results:  # of requests that were answered late
            self._soon(self._evict)
        if status.snapshot and status.snapshot.settings.paused:
            self._cluster.evictions.cancel()
        if self._audit:
            self._audit.add_writes(status.writes)
            if self._audit.waiting:
                self._soon(self._audit.flush)
        recorded = self._record(self._log.report(status, now_s), state, now_s)
        if self._cluster.publisher and (self._sync_is_due(state, now_s) or recorded):
            self._synced_s = now_s
            self._sync_soon()
        if self._cluster.node_agent and state:
            self._summarize(status, state, now_s)

    def evict(self, evictions: Iterable[Eviction]) -> None:
        self._cluster.evictions.submit(evictions)
        self._soon(self._evict)

    @property
    def lending(self) -> bool:
        """Whether the Node has capacity that this agent keeps up to date."""
        publisher, state = self._cluster.publisher, self._cluster.source.inputs().state
        return bool(publisher and publisher.writes and state and is_ours(state.node))

    def held(self) -> Counter[str]:
        return self._cluster.held(self._cluster.source.inputs().state)

    def halt(self, cause: str) -> None:
        """Offer nothing more, whatever the ticks say, until this is called with no cause. It needs no tick."""
        before, self._halted_by = self._halted_by, cause
        if cause and cause != before:
            self._publish_at_once()
        elif cause:
            self._soon(self._publish)

    def publish_until(self, deadline_s: float) -> None:
        """Send the capacity until it is on the Node, or the deadline passes."""
        publisher = self._cluster.publisher
        while publisher and (left_s := deadline_s - time.monotonic()) > 0 and self._publishing.acquire(timeout=left_s):
            self._publishing.release()
            if self._publish_at_once() and not publisher.failed:
                return
            time.sleep(_RETRY_S)

    def post_last(self, writes: list[Write]) -> None:
        """Log and audit the writes made at shutdown, when no job runs any more."""
        for write in writes:
            log_write(write)
        if self._audit:
            self._audit.add_writes(writes)
            self._audit.flush()

    def _record(self, notices: list[Notice], state: ClusterState | None, now_s: float) -> bool:
        """Queue Events for the notices, and return whether any may be waiting to be sent.

        Events expire, or are dropped in a rush, so current notices are offered again. The recorder spaces them.
        """
        if not (recorder := self._cluster.recorder):
            return False
        if now_s - self._recorded_s >= _RECORD_AGAIN_S:
            notices, self._recorded_s = list(self._status.notices), now_s
        covered = self._status_events.announce(recorder, state, self._status.notices, now_s)
        for notice in notices:
            if notice.subject != covered:
                recorder.record(notice)
        return bool(notices) or recorder.announcing

    def _summarize(self, status: Status, state: ClusterState, now_s: float) -> None:
        objects, (last_objects, last_s) = (state.nodeslo, state.config_map), self._summarized
        if objects != last_objects or now_s - last_s >= _RESYNC_S:
            self._summarized = objects, now_s
            self._summary = state.node, summarize(status, state, self.evicted, now_s, time.time())
            self._soon(self._report)

    def _sync_is_due(self, state: ClusterState | None, now_s: float) -> bool:
        status = self._status
        before, self._synced = self._synced, (status.offer, status.reports, state)
        retrying = self._cluster.notices or self._report_notices
        return bool(retrying) or self._synced != before or now_s - self._synced_s >= _RESYNC_S

    def _publish(self, *, at_once: bool = False) -> None:
        """Send the capacity, counting the pods of this moment: some may have been bound or chosen since the tick."""
        publisher = self._cluster.publisher
        if not (publisher and self._publishing.acquire(timeout=_PUBLISH_WAIT_S if at_once else -1)):
            return
        try:
            if (state := self._cluster.source.inputs().state) is None:
                return
            status = self._status
            offer = status.offer
            unusable = any(notice.reason == Reason.HOST_UNUSABLE for notice in status.notices)
            if cause := self._halted_by or ("the host is unusable" if unusable else ""):
                offer = frozen_offer(state.node, self.held(), cause, offer)
            if (basis := (cause, status.snapshot and _chosen(status.snapshot.settings))) != self._basis:
                self._basis = basis
                publisher.allow_raise()
            self._cluster.send_capacity(state, offer, at_once=at_once)
        finally:
            self._publishing.release()

    def _publish_at_once(self) -> bool:
        """Publish on a thread that is left behind if the API server is slow. Return whether it finished in time."""
        if not self._cluster.publisher:
            return True
        thread = threading.Thread(target=self._publish, kwargs={"at_once": True}, name="publish", daemon=True)
        thread.start()
        thread.join(_PUBLISH_WAIT_S)
        return not thread.is_alive()

    def _sync_soon(self) -> None:
        # Two jobs, so that a slow report or Event does not hold up the next fall of capacity.
        self._soon(self._report)
        self._soon(self._publish)

    def _report(self) -> None:
        if self._cluster.reporter and (state := self._cluster.source.inputs().state):
            self._report_notices = self._cluster.reporter.sync(state, self._status.reports)
        if self._cluster.recorder:
            self._cluster.recorder.flush()
        if self._cluster.node_agent and self._summary:
            self._cluster.node_agent.sync(*self._summary)

    def _evict(self) -> None:
        if self._cluster.evictions.waiting:
            time.sleep(self._cluster.evictions.pause_s)
            self._publish_at_once()  # first, or the scheduler would refill the victim's place
            self._cluster.evictions.flush()
        for attempt in self._cluster.record_evictions(self._audit):
            self._metrics.count(attempt)
            if attempt.verdict is Verdict.EVICTED:  # a node that is this short must not go by old objects
                self._cluster.source.end_outage()
            if is_new(attempt):
                log_eviction(attempt)
                self._evicted.append(attempt)
            if attempt.cause or is_new(attempt):  # a pod that runs on counts again, and an Event may wait
                self._sync_soon()


def _chosen(settings: Settings) -> tuple[object, ...]:
    """Return what an operator has set. Third parties' allocations are left out, as they change with their jobs."""
    return settings.colocation, settings.spec, settings.reservation, settings.normalization_ratio, settings.paused
