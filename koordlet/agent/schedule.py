"""APScheduler, made proof against a wall clock that steps."""

import contextlib
import logging
import threading
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from apscheduler.executors.debug import DebugExecutor
from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.jobstores.base import JobLookupError
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.interval import IntervalTrigger

log = logging.getLogger(__name__)

Job = Callable[[], None]

_SLOW_JOBS = 8  # capacity, reports, evictions, the audit log and blocking collectors: none waits for another


class _SkippingTrigger(IntervalTrigger):  # type: ignore[misc]
    """Skips missed runs. The scheduler would list them all, which after a step from 1970 would never end."""

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime:
        interval: timedelta = self.interval
        if previous_fire_time is None:
            return now
        return previous_fire_time + interval * ((now - previous_fire_time) // interval + 1)


class Schedule:
    def __init__(self, tick_s: float, tick_is_due: Job) -> None:
        self._tick_interval = timedelta(seconds=tick_s)
        self._tick_is_due = tick_is_due  # called on the scheduler's own thread, so it must return at once
        self._lock = threading.Lock()
        self._asked: dict[Job, bool] = {}  # those that are queued or running; True if it is yet to start, or to repeat
        self._scheduler = BackgroundScheduler(
            executors={"inline": DebugExecutor(), "default": ThreadPoolExecutor(_SLOW_JOBS)},
            job_defaults={"misfire_grace_time": None},
            timezone=UTC,
        )

    def start(self) -> None:
        trigger = _SkippingTrigger(seconds=self._tick_interval.total_seconds(), timezone=UTC)
        self._scheduler.add_job(self._tick_is_due, trigger, executor="inline")
        self._scheduler.start()

    def soon(self, job: Job) -> None:
        """Run a slow job off the tick's thread. If it is running, it runs once more afterwards."""
        with self._lock:
            idle, self._asked[job] = job not in self._asked, True
        if idle:
            self._scheduler.add_job(self._run, args=[job])

    def correct_clock_step(self) -> None:
        """Reschedule the jobs, which after a step back would wait for as long as the step. Call every second."""
        for job in self._scheduler.get_jobs():
            if job.next_run_time - (now := datetime.now(UTC)) > self._tick_interval:
                with contextlib.suppress(JobLookupError):  # a one-off job that has just run
                    job.modify(next_run_time=now)
            elif now - job.next_run_time > self._tick_interval:
                self._scheduler.wakeup()  # it has worked out its sleep by a clock that has since been put right

    def close(self) -> None:
        self._scheduler.shutdown(wait=False)

    def _run(self, job: Job) -> None:
        while self._take(job):
            try:
                job()
            except Exception:
                log.exception("a job failed")

    def _take(self, job: Job) -> bool:
        with self._lock:
            if asked := self._asked.pop(job):
                self._asked[job] = False
            return asked
