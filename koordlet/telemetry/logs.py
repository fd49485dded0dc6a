"""Logs as `key=value` lines on standard error, and only when something changes."""

import json
import logging
import re
import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime

from msgspec.structs import replace

from koordlet.api.notices import Notice, Reason
from koordlet.model.evictions import Attempt, Verdict
from koordlet.model.status import Status
from koordlet.model.writes import Result, Write

log = logging.getLogger(__name__)

DEBUG_VERBOSITY = 5  # upstream's manifests pass -v=4
_FORGET_AFTER_S = 300  # a warning that comes and goes is repeated no more often
_MAX_PER_POD = 10  # warnings in that time: its author can make a new one with every edit, and one for each container
_WITHHELD = "it has further warnings, which are not logged; `koordlet explain` shows those that stand"
_PLAIN = re.compile(r"[\w./:+-]+", flags=re.ASCII)


class _KeyValues(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "msg": record.getMessage(),
            **getattr(record, "fields", {}),
            **({"error": self.formatException(record.exc_info)} if record.exc_info else {}),
        }
        return " ".join([f"{key}={_spelt(value)}" for key, value in fields.items()])


def _spelt(value: object) -> str:
    """Quoting as JSON keeps a pod author's newlines and escapes from forging a line."""
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return text if _PLAIN.fullmatch(text) else json.dumps(text)


def configure_logging(verbosity: int) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_KeyValues())
    logging.basicConfig(level=logging.ERROR, handlers=[handler], force=True)  # libraries log only errors
    logging.getLogger("koordlet").setLevel(logging.DEBUG if verbosity >= DEBUG_VERBOSITY else logging.INFO)
    logging.captureWarnings(True)
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False  # no line shows them


def log_write(write: Write) -> None:
    verbs = {Result.PLANNED: "would write", Result.DONE: "repaired" if write.repair else "wrote"}
    fields = {"owner": str(write.owner), "from": write.old, "to": write.new, "policy": write.policy}
    fields |= {"reason": write.reason, "path": write.path}
    # A refusal is a warning, given once, however often the write is retried.
    level = logging.DEBUG if write.routine or write.result is Result.REFUSED else logging.INFO
    log.log(level, verbs.get(write.result, "refused"), extra={"fields": fields})


def log_eviction(attempt: Attempt) -> None:
    eviction = attempt.eviction
    fields = {"pod": eviction.pod.key, "policy": eviction.policy, "reason": eviction.reason}
    if attempt.cause:
        log.warning("cannot evict", extra={"fields": {**fields, "cause": attempt.cause}})
    else:
        log.info("would evict" if attempt.verdict is Verdict.REPORTED else "evicted", extra={"fields": fields})


class StatusLog:
    """Logs what a tick did, and what is different from the tick before."""

    def __init__(self) -> None:
        self._seen_s: dict[Notice, float] = {}
        self._ready = False
        self._capacity: Mapping[str, int] = {}

    def report(self, status: Status, now_s: float) -> list[Notice]:
        """Log a tick, and return the notices that are new."""
        if (snapshot := status.snapshot) and not self._ready:
            fields = {"cgroup": "v2" if snapshot.kernel.v2 else "v1", "root": snapshot.tiers.root}
            log.info("ready", extra={"fields": {**fields, "pods": len(snapshot.pods)}})
        self._ready = status.snapshot is not None
        for write in status.writes:
            log_write(write)
        self._report_capacity(status)

        new = self._remember(status.notices, now_s)
        for notice in new:
            log.warning("%s", notice, extra={"fields": {"reason": notice.reason}})
        return new

    def _remember(self, notices: Iterable[Notice], now_s: float) -> list[Notice]:
        """Return the notices that are new. What is not logged is not remembered either."""
        seen_s, new = self._seen_s, []
        counts = Counter(notice.subject for notice in seen_s)
        for notice in notices:
            subject, key = notice.subject, replace(notice, features=())  # a problem that spreads is not a new one
            if key not in seen_s and subject and subject.kind == "Pod" and counts[subject] >= _MAX_PER_POD:
                key = notice = Notice(Reason.TOO_MANY_WARNINGS, _WITHHELD, subject, severity="warning")
            if key not in seen_s:
                new.append(notice)
                counts[subject] += 1
            seen_s[key] = now_s
        self._seen_s = {notice: at_s for notice, at_s in seen_s.items() if now_s - at_s < _FORGET_AFTER_S}
        return new

    def _report_capacity(self, status: Status) -> None:
        offer, logged = status.offer, self._capacity
        if offer is None:
            return
        if offer.amounts.keys() != logged.keys() or any(
            abs(amount - logged[name]) > logged[name] * offer.diff_threshold for name, amount in offer.amounts.items()
        ):
            self._capacity = offer.amounts
            for name, amount in offer.amounts.items():
                fields = {"resource": name, "amount": amount, "reason": offer.reasons.get(name, "")}
                log.info("capacity", extra={"fields": fields})
            if not offer.amounts:
                log.info("no capacity is offered")
