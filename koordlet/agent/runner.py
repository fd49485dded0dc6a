"""Runs each policy when it is due, and keeps one's failure from the others."""

import logging
import math
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from koordlet.agent.features import Feature
from koordlet.api.notices import Notice
from koordlet.model.snapshot import Intervals, Snapshot
from koordlet.model.usage import Sample
from koordlet.model.wishes import Demand, Outcome

log = logging.getLogger(__name__)


class _Slot(Struct):
    feature: Feature
    interval_s: float
    outcome: Outcome = Outcome()
    needs: Sample = Sample.NOTHING
    needs_revision: int = -1
    revision: int = -1
    ran_s: float = 0
    turn_s: float = -math.inf
    failed: bool = False


class PolicyRunner:
    def __init__(self, features: Iterable[Feature], intervals: Intervals) -> None:
        slots = [_Slot(feature, feature.interval_s(intervals)) for feature in features]
        self._slots = [slot for slot in slots if slot.interval_s > 0]
        self._slack_s = max(intervals.collect_s, 0) / 2  # ticks jitter, so what is nearly due is due
        self.running = frozenset(slot.feature.gate for slot in self._slots)

    def needs(self, snapshot: Snapshot) -> Sample:
        needs = Sample.NOTHING
        for slot in self._slots:
            if slot.needs_revision != snapshot.revision:
                slot.needs_revision = snapshot.revision
                try:
                    slot.needs = slot.feature.needs(snapshot)
                except Exception:  # it keeps its earlier needs; `decide` reads the same objects, and will report
                    log.debug("cannot tell what %s needs", slot.feature.gate, exc_info=True)
            needs |= slot.needs
        return needs

    def run(self, snapshot: Snapshot) -> Demand:
        for slot in self._slots:
            due = slot.outcome.waiting or snapshot.now_s - slot.turn_s >= slot.interval_s - self._slack_s
            new_samples = bool(slot.needs) and snapshot.usage.sampled_s > slot.ran_s
            if due and (new_samples or slot.failed):
                slot.turn_s = snapshot.now_s
                self._decide(slot, snapshot)
            elif slot.revision != snapshot.revision:
                self._decide(slot, snapshot)  # out of turn, which does not put the next turn off
        return Demand(
            {slot.feature.gate: slot.outcome for slot in self._slots},
            frozenset(slot.feature.gate for slot in self._slots if slot.failed),
        )

    def _decide(self, slot: _Slot, snapshot: Snapshot) -> None:
        slot.revision, slot.ran_s = snapshot.revision, max(snapshot.now_s, snapshot.usage.sampled_s)
        try:
            slot.outcome, slot.failed = slot.feature.decide(snapshot, slot.outcome.state), False
        except Exception as error:
            if not slot.failed:
                log.exception("policy failed", extra={"fields": {"policy": slot.feature.gate}})
            message = f"{slot.feature.gate} failed, and its files keep their values: {type(error).__name__}"
            slot.outcome = replace(slot.outcome, offer=None, notices=(Notice("PolicyFailed", message),))
            slot.failed = True
