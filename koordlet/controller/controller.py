"""`koordlet controller`: the webhooks on every replica, and on the leader the work that is done once."""

import gc
import logging
import sys
import threading
import time
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from functools import partial
from itertools import chain

from msgspec import Struct

from koordlet.api import kinds
from koordlet.api.names import CONTROLLER_LEASE
from koordlet.controller.admission.controller import Controller as AdmissionCheck
from koordlet.controller.admission.verdicts import Settings as CheckSettings
from koordlet.controller.cluster_pods import WatchedPod, kept
from koordlet.controller.dead_agents import DeadAgents, Offer, Verdicts
from koordlet.controller.leader import POLL_S, Leadership, Leading, Write
from koordlet.controller.metrics import Metrics
from koordlet.controller.quotas import Recount
from koordlet.controller.webhook import registration
from koordlet.controller.webhook.cache import SECRET_NAME, Cache
from koordlet.controller.webhook.certificate import Serving
from koordlet.controller.webhook.profiles import Profiles
from koordlet.controller.webhook.quota_check import QuotaCheck
from koordlet.controller.webhook.server import Webhook, serve_webhooks
from koordlet.kube.client import Client
from koordlet.kube.errors import ClusterError, ConflictError, NotFoundError
from koordlet.kube.events import EventRecorder
from koordlet.kube.store import Store
from koordlet.kube.watch import Informers, ListWatch
from koordlet.telemetry.server import Health

log = logging.getLogger(__name__)

_COMPONENT = "koordlet-controller"
_PASS_S = 0.5
_RETRY_WRITE_S = 5
_LOOK_FOR_KUEUE_S = 30
_EVENT_INTERVAL_S = 0.1
_SWITCH_INTERVAL_S = 0.0002  # an answer takes the GIL several times, and would wait 5 ms each time for a busy watch


class Settings(Struct, frozen=True):
    namespace: str
    agent_timeout_s: float
    issues_certificate: bool
    admission_check: CheckSettings | None


class Controller:
    def __init__(self, connect: Callable[[float], Client], settings: Settings) -> None:
        """`connect` takes a limit of requests a second."""
        self.metrics = Metrics()
        self._client, self._settings = connect(50), settings
        # Its own, as the Lease and a waiting pod must not queue behind a pass.
        self._prompt_client = connect(0)
        self._leadership = Leadership(self._prompt_client, settings.namespace, CONTROLLER_LEASE)
        self._cache, self._serving = Cache(self._client, settings.namespace), Serving()
        self._check: AdmissionCheck | None = None
        # Apart, so that tenants' pods cannot crowd out the Events of nodes.
        self._of_pods, self._of_nodes = (
            EventRecorder(self._client, "", component=_COMPONENT, interval_s=_EVENT_INTERVAL_S) for _ in range(2)
        )
        self._failed: dict[str, tuple[float, str]] = {}  # when and why, by what was written to

    def health(self) -> Health:
        """A replica is ready once it can answer. It stays so through an outage, with the objects that it knows."""
        unhealthy = self._leadership.health().unhealthy or (self._check.health().unhealthy if self._check else "")
        if not self._cache.synced:
            return Health(unhealthy, self._cache.why_stale())
        return Health(unhealthy, "" if self._serving.expires else f"the Secret {SECRET_NAME} has no certificate yet")

    def listen(self, address: tuple[str, int]) -> int:
        def secret_paths() -> Iterable[str]:
            paths = (
                (each.client_config.service.path, route) for _, route, _, each in registration.registered(self._cache)
            )
            return (path for path, route in paths if registration.has_token(path, route))

        webhooks: dict[str, Webhook] = {
            registration.MUTATE: Profiles(self._cache, self._of_pods, self.metrics),
            registration.CHECK_QUOTA: QuotaCheck(self._prompt_client, self._cache.caps, self.metrics),
        }
        return serve_webhooks(address, self._serving.context, webhooks, secret_paths, self.metrics)

    def run(self, stop: threading.Event) -> None:
        sys.setswitchinterval(_SWITCH_INTERVAL_S)
        gc.freeze()  # a full collection stops the webhooks too
        self._cache.start()
        check = threading.Thread(target=self._host_admission_check, args=(stop,), name="admission-check", daemon=True)
        check.start()
        for job in (self._follow_certificate, self._of_pods.flush, self._of_nodes.flush):
            threading.Thread(target=_repeat, args=(job, stop), daemon=True).start()
        self._leadership.run(stop, self._lead)
        check.join(_RETRY_WRITE_S)

    def _follow_certificate(self) -> None:
        if secret := self._cache.secret.get(SECRET_NAME, self._settings.namespace):
            bundles = (each.client_config.ca_bundle for *_, each in registration.registered(self._cache))
            self._serving.follow(secret.data, bundles)
            self.metrics.expiry.set(self._serving.expires.timestamp() if self._serving.expires else 0)

    def _host_admission_check(self, stop: threading.Event) -> None:
        """It keeps its own Lease, so that it never decides beside a `koordlet admission-check`."""
        last_cause = ""
        while self._settings.admission_check and not stop.is_set():
            try:
                self._check = AdmissionCheck(self._client, self._settings.admission_check, self._settings.namespace)
            except ClusterError as error:
                if last_cause != (last_cause := str(error)):
                    log.warning("the admission check waits: %s", error)
                stop.wait(_LOOK_FOR_KUEUE_S)
            else:
                self.metrics.of_admission_check = self._check.metrics.registry
                self._check.run(stop)

    def _lead(self, leading: Leading) -> None:
        client, settings, informers = self._client, self._settings, Informers(self._client, lambda: None)
        pod_kind = kinds.POD.read_as(WatchedPod)
        pods = informers.add(
            ListWatch(pod_kind, kinds.UNFINISHED_PODS, paged=True), Store(pod_kind, partial(kept, settings.namespace))
        )
        offers = informers.add(ListWatch(kinds.NODE, paged=True), Store(kinds.NODE, Offer.of))
        source = ListWatch(kinds.NODE_AGENT, optional=True, paged=True)
        verdicts = informers.add(source, Store(kinds.NODE_AGENT, Verdicts.of))
        dead_agents = DeadAgents(client, settings.namespace, settings.agent_timeout_s, self._of_nodes, self.metrics)
        recount = Recount(self._prompt_client)
        informers.start()
        self.metrics.leader.set(1)
        while leading():
            began_s, issues = time.monotonic(), settings.issues_certificate
            self._leadership.set_stale((stale := informers.why_stale()) or self._cache.why_stale())
            writes: Iterable[Write] = ()
            if self._cache.synced:
                writes = registration.writes(client, self._cache, settings.namespace, datetime.now(UTC), issues=issues)
            if not stale:
                quotas, seen = self._cache.caps.values(), pods.values()
                lowerings = dead_agents.writes(offers.values(), verdicts.values(), seen, began_s)
                writes = chain(writes, recount.writes(quotas, seen, began_s), lowerings)
            try:
                self._write(writes, leading, time.monotonic() + _RETRY_WRITE_S)
            except Exception:  # the webhooks must go on
                log.exception("a pass has failed")
                self.metrics.failures.inc()
            # In a large cluster a pass is long, and the webhooks need the processor too.
            until_s = time.monotonic() + min(max(_PASS_S, 4 * (time.monotonic() - began_s)), _RETRY_WRITE_S)
            while leading() and time.monotonic() < until_s:
                time.sleep(POLL_S)
        informers.stop()
        self.metrics.leader.set(0)
        self.metrics.agents_down.set(0)

    def _write(self, writes: Iterable[Write], leading: Leading, deadline_s: float) -> None:
        """Leave what is not done by the deadline to the next pass, which has newer objects."""
        for name, write in writes:
            failed_s, last_cause = self._failed.get(name, (0, ""))
            if not leading() or time.monotonic() > deadline_s:
                return
            if last_cause and time.monotonic() - failed_s < 4 * _RETRY_WRITE_S:
                continue
            try:
                write()
                self._failed.pop(name, None)
            except (ConflictError, NotFoundError):
                pass  # it has changed, and the next pass will know
            except ClusterError as error:
                self.metrics.failures.inc()
                self._failed[name] = time.monotonic(), str(error)
                if last_cause != str(error):
                    log.warning("cannot write", extra={"fields": {"object": name, "cause": error}})


def _repeat(job: Callable[[], None], stop: threading.Event) -> None:
    while not stop.wait(POLL_S):
        job()
