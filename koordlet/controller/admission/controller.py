"""The admission check's loop: win the Lease, watch the cluster, evaluate, write."""

import logging
import threading
import time
from datetime import UTC, datetime
from functools import partial

from koordlet.api.errors import InputError
from koordlet.api.kinds import RESERVATION
from koordlet.api.notices import Subject
from koordlet.controller.admission.cache import Cache
from koordlet.controller.admission.metrics import Metrics
from koordlet.controller.admission.verdicts import Inputs, Settings, Verdict, evaluate, our_entries
from koordlet.controller.admission.writer import Writer, changes_state
from koordlet.controller.leader import POLL_S, Leadership, Leading
from koordlet.kube.client import Client
from koordlet.kube.errors import ApiError, ClusterError, ConflictError, NotFoundError, UnavailableError
from koordlet.kube.listing import Lister
from koordlet.queues.defaulting import Defaults
from koordlet.queues.objects import kueue
from koordlet.queues.room.snapshot import build_snapshot
from koordlet.telemetry.server import Health

log = logging.getLogger(__name__)

LEASE = "koordlet-admission-check"
MIN_PAUSE_S = 1  # between passes. An entry's time counts whole seconds, and says in which order they passed.
RECHECK_S = 5  # even if nothing changes, a deadline may come
MAX_WRITES = 50  # in one pass, so that no verdict is old when it is written


class Controller:
    def __init__(self, client: Client, settings: Settings, namespace: str) -> None:
        """Raise ClusterError unless the API server answers, and serves a version of Kueue that we know."""
        lister = Lister(client)
        version = lister.served_version(kueue.GROUP, kueue.VERSIONS)
        if version is None:
            raise ClusterError(f"Kueue is not installed: the API server at {client.host} does not serve kueue.x-k8s.io")
        lister.served_version(RESERVATION.group, (RESERVATION.version,))
        self.metrics = Metrics(client.requests)
        self.kueue_version = version
        self._client, self._settings = client, settings
        self._leadership = Leadership(client, namespace, LEASE)
        self._write_errors: dict[str, str] = {}
        self._unreadable: set[Subject] = set()

    def health(self) -> Health:
        return self._leadership.health()

    def run(self, stop: threading.Event) -> None:
        self._leadership.run(stop, self._lead)

    def _lead(self, leading: Leading) -> None:
        """Reconcile for one term. It starts from fresh lists, which hold all that the last leader wrote."""
        cache, writer = Cache(self._client, self.kueue_version), Writer(self._client, self.kueue_version)
        cache.informers.start()
        self.metrics.leader.set(1)
        earliest_s = latest_s = 0.0
        while leading():
            now_s = time.monotonic()
            self._leadership.set_stale(stale := cache.informers.why_stale())
            self.metrics.stale.set(bool(stale))
            if not stale and now_s >= (earliest_s if cache.changed.is_set() else latest_s):
                cache.changed.clear()
                took_s = self._reconcile(cache, writer, leading)
                # In a large cluster something always changes, and the watches need the processor too.
                earliest_s = time.monotonic() + max(MIN_PAUSE_S, 2 * took_s)
                latest_s = earliest_s + RECHECK_S - MIN_PAUSE_S
            time.sleep(POLL_S)
        cache.informers.stop()
        for gauge in (self.metrics.leader, self.metrics.stale, self.metrics.unreadable):
            gauge.set(0)
        self.metrics.count(())

    def _reconcile(self, cache: Cache, writer: Writer, leading: Leading) -> float:
        """Evaluate the Workloads and write the changes. Return how long the evaluation took."""
        started_s, now = time.monotonic(), datetime.now(UTC).replace(microsecond=0)
        ours = cache.checks.values()
        checks = {check.metadata.name for check in ours}
        try:
            verdicts = self._evaluate(cache, writer, checks, now)
        except Exception:
            log.exception("failed to evaluate the Workloads")
            self.metrics.failures.inc()
            return RECHECK_S
        took_s = time.monotonic() - started_s
        self.metrics.passes.observe(took_s)
        self.metrics.count(verdicts)
        self._report_unreadable(cache)

        known, self._write_errors = self._write_errors, {}
        due = [verdict for verdict in verdicts if writer.needs_update(verdict, checks, now)]
        # Those that were refused go last, so that they cannot use up a pass.
        due.sort(key=lambda verdict: (verdict.workload.key in known, not changes_state(verdict, checks)))
        writes = [(check.metadata.name, partial(writer.activate, check, now)) for check in ours]
        writes += [(each.workload.key, partial(self._write, writer, each, checks, now)) for each in due[:MAX_WRITES]]
        for name, write in writes:
            if not leading():
                break
            try:
                write()
            except (ConflictError, NotFoundError):
                pass  # it has changed, so another pass follows
            except (ApiError, InputError) as error:
                self.metrics.failures.inc()
                self._write_errors[name] = str(error)
                if known.get(name) != str(error):
                    log.warning("cannot write", extra={"fields": {"object": name, "cause": error}})
                if isinstance(error, UnavailableError):
                    return RECHECK_S  # it may have been written all the same: give the watch time to show it
        return took_s

    def _evaluate(self, cache: Cache, writer: Writer, checks: set[str], now: datetime) -> list[Verdict]:
        workloads = [each for each in writer.newest(cache.workloads.values()) if our_entries(each, checks)]
        if not workloads:
            return []
        devices = {resource for each in cache.device_classes.values() for resource in each.resources}
        inputs = Inputs(
            build_snapshot(cache.nodes.values(), cache.reservations.values(), cache.pods.values(), devices),
            workloads,
            checks,
            {flavor.metadata.name: flavor for flavor in cache.flavors.values()},
            Defaults.of(cache.limit_ranges.values(), cache.runtime_classes.values()),
            set(cache.strict_queues.values()),
        )
        return evaluate(inputs, self._settings, now)

    def _write(self, writer: Writer, verdict: Verdict, checks: set[str], now: datetime) -> None:
        writer.write(verdict, checks, now)
        fields = {"workload": verdict.workload.key, "state": verdict.state, "reason": verdict.message}
        changed = changes_state(verdict, checks)
        log.log(logging.INFO if changed else logging.DEBUG, "checked", extra={"fields": fields})
        if changed:
            self.metrics.transitions.labels(verdict.state).inc()

    def _report_unreadable(self, cache: Cache) -> None:
        causes = {bad.subject: bad.cause for watch in cache.informers.watchers for bad in watch.store.unreadable()}
        for subject in causes.keys() - self._unreadable:
            fields = {"object": f"{subject.namespace}/{subject.name}".lstrip("/"), "cause": causes[subject]}
            log.warning("cannot read a %s", subject.kind, extra={"fields": fields})
        self._unreadable = set(causes)
        self.metrics.unreadable.set(len(causes))
