"""The long-running agent: the schedule, and the way in and out."""

import contextlib
import gc
import logging
import threading
import time
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future
from datetime import UTC, datetime
from functools import partial

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.job import Job
from apscheduler.jobstores.base import JobLookupError
from apscheduler.schedulers.background import BackgroundScheduler
from msgspec.structs import replace

from cgroups.errors import CgroupError
from koordlet.agent import inquiries
from koordlet.agent.inspection import Answer, Inspection
from koordlet.agent.status_events import StatusEvents
from koordlet.agent.wiring import Config, open_audit, open_cluster, open_host, open_pipeline
from koordlet.api.notices import Notice
from koordlet.host.births import BirthWatch
from koordlet.host.kernel import HostError
from koordlet.model.cluster import ClusterState
from koordlet.model.creation import Creation, Limits
from koordlet.model.evictions import Attempt, Verdict
from koordlet.model.snapshot import Tiers
from koordlet.model.status import Status
from koordlet.model.writes import Result, Write
from koordlet.nri.plugin import Plugin
from koordlet.telemetry.events_page import events_page
from koordlet.telemetry.logs import NewsLog, log_eviction, log_write
from koordlet.telemetry.metrics import Metrics
from koordlet.telemetry.server import Health, serve

log = logging.getLogger(__name__)

_TICK_S = 1.0
_BEAT_S = 0.1
_STALLED_S = 30  # without a finished tick for so long, the agent is unhealthy
_WATCHDOG_S = 2
_RECORD_AGAIN_S = 60
_MOST_EVICTIONS_KEPT, _MOST_REPAIRS_KEPT = 50, 200
_REST_FACTOR = 2  # between ticks that changes bring forward, rest this many times as long as the last one took...
_MOST_REST_S = 0.1  # ...up to this, so that a pod that keeps changing cannot keep the agent spinning


class Daemon:
    def __init__(self, config: Config, answer: Answer) -> None:
        self._config, self._answer = config, answer
        self._evicted: deque[Attempt] = deque(maxlen=_MOST_EVICTIONS_KEPT)
        self._repairs: deque[tuple[float, Write]] = deque(maxlen=_MOST_REPAIRS_KEPT)
        self._host = open_host(config)
        self._cluster = open_cluster(config)
        self._pipeline = open_pipeline(self._host, config, config.intervals)
        self._audit = open_audit(config)
        self._nri = Plugin(config.nri, self._adjust) if config.nri and not config.dry_run else None
        self._report_notices: tuple[Notice, ...] = ()
        self._news = NewsLog()
        self._status_events = StatusEvents(config.node_name, time.monotonic())
        self._metrics = Metrics(config.node_name, self._cluster.requests, dry_run=config.dry_run)
        self._status = Status()
        self._ticked_s = self._rest_until_s = time.monotonic()
        self._recorded_s = self._ticked_s
        self._woken = threading.Event()
        self._stopping = False
        self._beats: Job | None = None
        self._births: BirthWatch | None = None
        self._watched: Tiers | None = None
        self._scheduler = BackgroundScheduler(
            # The tick has a thread of its own, so that a slow API call cannot hold it up.
            executors={"tick": ThreadPoolExecutor(1), "default": ThreadPoolExecutor(4)},
            job_defaults={"misfire_grace_time": None},
            timezone=UTC,
        )

    def run(self, stop: threading.Event) -> None:
        paged = self._audit if "AuditEventsHTTPHandler" in self._config.gates.open else None
        try:
            events = partial(events_page, paged) if paged else None
            server = serve(self._config.address, self._metrics.registries, self._health, events)
        except OSError as error:
            address = ":".join(map(str, self._config.address))
            raise HostError(f"cannot listen on {address}: {error.strerror}. Change --addr.") from error
        host, port = server.server_address[:2]
        fields = {"node": self._config.node_name, "addr": f"{host!s}:{port}", "dry_run": self._config.dry_run}
        log.info("starting", extra={"fields": fields})
        self._start()
        while not stop.wait(_WATCHDOG_S):
            # APScheduler goes by the wall clock, so a step back would stall every job for as long.
            if time.monotonic() - self._ticked_s > _WATCHDOG_S:
                for job in self._scheduler.get_jobs():
                    with contextlib.suppress(JobLookupError):  # a one-off job that has just run
                        job.modify(next_run_time=datetime.now(UTC))
        self._stop()
        server.shutdown()
        server.server_close()
        log.info("stopped")

    def _start(self) -> None:
        collect_s = self._config.intervals.collect_s
        tick_s = min(collect_s, _TICK_S) if collect_s > 0 else _TICK_S
        self._scheduler.add_job(
            self._tick, "interval", seconds=tick_s, executor="tick", next_run_time=datetime.now(UTC)
        )
        if self._cluster.publisher:
            self._scheduler.add_job(self._tell_cluster, "interval", seconds=_TICK_S)
        if self._audit:
            self._scheduler.add_job(self._audit.flush, "interval", seconds=_TICK_S)
        try:
            self._births = BirthWatch(self._host.tree, self._wake)
        except OSError as error:
            log.warning(
                "new pods are found by the tick alone", extra={"fields": {"cause": f"inotify: {error.strerror}"}}
            )
        try:
            inquiries.listen(self._config.state_dir, self._inquire)
        except OSError as error:
            if not self._config.dry_run:  # beside the agent, it is that one that answers
                log.warning(
                    "explain, doctor and top cannot reach this agent", extra={"fields": {"cause": error.strerror}}
                )
        gc.freeze()  # what start-up allocated lives for good, so spare the collector from walking it
        self._scheduler.start()
        self._cluster.source.follow(self._wake)
        if self._nri:
            self._nri.start()

    def _stop(self) -> None:
        self._stopping = True
        if self._nri:
            self._nri.close()
        if self._births:
            self._births.close()
        # Queued behind any tick under way, and not behind an API call that hangs.
        withdrawn = threading.Event()
        self._scheduler.add_job(self._withdraw, args=[withdrawn], executor="tick")
        withdrawn.wait(_STALLED_S)
        self._scheduler.shutdown(wait=False)
        self._cluster.source.close()

    def _withdraw(self, done: threading.Event) -> None:
        try:
            for write in (writes := self._pipeline.withdraw()):
                log_write(write)
            if self._audit:
                self._audit.add_writes(writes)
                self._audit.flush()
            self._pipeline.close()
        finally:
            done.set()

    def _wake(self) -> None:
        """Any thread may call this. The tick is queued on the tick's thread, so no change is missed."""
        if not self._woken.is_set() and not self._stopping:
            self._woken.set()
            self._scheduler.add_job(self._woken_tick, executor="tick")

    def _woken_tick(self) -> None:
        time.sleep(max(self._rest_until_s - time.monotonic(), 0))
        self._woken.clear()
        took_s = self._tick()
        self._rest_until_s = time.monotonic() + min(took_s * _REST_FACTOR, _MOST_REST_S)

    def _tick(self) -> float:
        began_s = time.monotonic()
        if self._stopping:
            return 0
        inputs = self._cluster.source.inputs()
        status = Status()
        try:
            if inputs.state:
                status = self._pipeline.tick(inputs.state, self._cluster.evictions.attempts())
        except (HostError, CgroupError) as error:
            status = Status(notices=(Notice("HostUnusable", str(error)),))
        notices = (
            *self._config.notices,
            *inputs.notices,
            *status.notices,
            *self._cluster.notices,
            *self._report_notices,
        )
        notices += tuple(notice for part in (self._audit, self._nri) if part for notice in part.notices)
        self._status = status = replace(status, notices=notices)
        if self._audit:
            self._audit.add_writes(status.writes)
        self._repairs.extend(
            (began_s, w) for w in status.writes if w.repair and not w.routine and w.result is Result.DONE
        )

        self._record(self._news.report(status, began_s), inputs.state, began_s)
        if status.evictions:
            self._cluster.evictions.submit(status.evictions)
            self._scheduler.add_job(self._evict)
        self._keep_beating(wanted=bool(status.snapshot) and self._pipeline.beating)
        if self._births and status.snapshot and status.snapshot.tiers is not self._watched:
            self._watched = status.snapshot.tiers
            self._births.watch(self._watched)
        self._ticked_s = time.monotonic()
        publisher, self._metrics.nri_connected = self._cluster.publisher, bool(self._nri and self._nri.connected)
        self._metrics.observe(status, self._ticked_s - began_s, yielding=bool(publisher and publisher.yielding))
        return self._ticked_s - began_s

    def _record(self, notices: Iterable[Notice], state: ClusterState | None, now_s: float) -> None:
        """Events expire, or are dropped in a rush, so standing notices are offered again. The recorder spaces them."""
        if not (recorder := self._cluster.recorder):
            return
        if now_s - self._recorded_s >= _RECORD_AGAIN_S:
            notices, self._recorded_s = self._status.notices, now_s
        covered = self._status_events.tell(recorder, state, self._status.notices, now_s)
        for notice in notices:
            if notice.subject != covered:
                recorder.record(notice)

    def _keep_beating(self, *, wanted: bool) -> None:
        if wanted and not self._beats:
            self._beats = self._scheduler.add_job(self._beat, "interval", seconds=_BEAT_S, executor="tick")
        elif self._beats and not wanted:
            self._beats.remove()
            self._beats = None

    def _beat(self) -> None:
        if not self._stopping and self._pipeline.beat():
            self._tick()

    def _evict(self) -> None:
        self._cluster.evictions.flush()
        attempts = self._cluster.evictions.take_news()
        if self._audit:
            self._audit.add_evictions(attempts)
        for attempt in attempts:
            self._metrics.evictions.count(attempt)
            if not attempt.repeated and attempt.verdict is not Verdict.GONE:
                log_eviction(attempt)
                self._evicted.append(attempt)
                if self._cluster.recorder:
                    self._cluster.recorder.record(attempt.notice)

    def _tell_cluster(self) -> None:
        self._cluster.publish(self._status)
        if self._cluster.reporter and (state := self._cluster.source.inputs().state):
            self._report_notices = self._cluster.reporter.sync(state, self._status.reports)
        if self._cluster.recorder:
            self._cluster.recorder.flush()

    def _adjust(self, creation: Creation) -> Limits:
        began_s = time.perf_counter()
        limits = self._pipeline.creations.adjust(creation)
        self._metrics.observe_creation(time.perf_counter() - began_s, known=limits is not None)
        return limits or Limits()

    def _inquire(self, question: bytes) -> bytes:
        """The answer is worked out between two ticks, on their thread."""
        answer: Future[bytes] = Future()

        def work_out() -> None:
            parts = self._config, self._host, self._cluster, self._pipeline, self._status, tuple(self._evicted.copy())
            inspection = Inspection(*parts, True, self._metrics.nri_connected, tuple(self._repairs))
            try:
                answer.set_result(self._answer(inspection, question))
            except Exception:
                log.exception("cannot answer a command's question")
                answer.set_result(b"")

        self._scheduler.add_job(work_out, executor="tick")
        return answer.result(inquiries.TIMEOUT_S)

    def _health(self) -> Health:
        silent_s = time.monotonic() - self._ticked_s
        waiting = "; ".join(map(str, self._status.notices)) or "the first list of objects has not arrived"
        return Health(
            unhealthy=f"no tick has finished for {silent_s:.0f} s" if silent_s > _STALLED_S else "",
            unready="" if self._status.snapshot else waiting,
        )
