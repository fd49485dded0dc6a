"""Runs work on the one replica that holds a Lease."""

import logging
import secrets
import socket
import threading
import time
from collections.abc import Callable

from koordlet.kube.client import Client
from koordlet.kube.election import RETRY_PERIOD_S, Election
from koordlet.kube.errors import ApiError
from koordlet.kube.watch import NOT_SYNCED
from koordlet.telemetry.server import Health

log = logging.getLogger(__name__)

POLL_S = 0.1
STUCK_S = 600

Leading = Callable[[], bool]
Write = tuple[str, Callable[[], object]]  # with the name of its object, for the log


class Leadership:
    def __init__(self, client: Client, namespace: str, lease: str) -> None:
        identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self._election, self._lease = Election(client, namespace, lease, identity, time.monotonic), lease
        self._problems = {"lease": "the Lease has not been read yet", "cluster": ""}
        self._alive_at_s = time.monotonic()

    def health(self) -> Health:
        """Report liveness and readiness. A replica that waits for the Lease is ready."""
        stuck = time.monotonic() - self._alive_at_s > STUCK_S
        unready = self._problems["lease"] or self._problems["cluster"]
        return Health(f"a pass has taken over {STUCK_S} s" if stuck else "", unready)

    def run(self, stop: threading.Event, lead: Callable[[Leading], None]) -> None:
        """Call `lead` for each term. It must ask often whether it still leads, and return when it does not."""
        done, term = threading.Event(), 0

        def leading() -> bool:
            self._alive_at_s = time.monotonic()
            return self._election.term == term and not stop.is_set()

        election = threading.Thread(target=self._run_election, args=(done,), name="election", daemon=True)
        election.start()
        try:
            while not stop.wait(POLL_S):
                self._alive_at_s = time.monotonic()
                if term := self._election.term:
                    log.info("leading", extra={"fields": {"lease": self._lease}})
                    lead(leading)
                    self.set_stale("")
                    log.info("no longer leading", extra={"fields": {"lease": self._lease}})
        finally:
            done.set()  # only now, so that nothing is written after the Lease is given up
            election.join(RETRY_PERIOD_S * 2)

    def set_stale(self, why: str) -> None:
        self._set_problem("cluster", why)

    def _run_election(self, done: threading.Event) -> None:
        while True:
            last = done.is_set()
            try:
                self._election.resign() if last else self._election.step()
                self._set_problem("lease", "")
            except ApiError as error:
                self._set_problem("lease", f"cannot use the Lease: {error}")
            if last:
                return
            done.wait(RETRY_PERIOD_S)

    def _set_problem(self, topic: str, problem: str) -> None:
        if problem not in ("", NOT_SYNCED, self._problems[topic]):
            log.warning("%s", problem)
        self._problems[topic] = problem
