"""Runs each policy when it is due, and keeps one's failure from the others."""

import logging
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from koordlet.agent.features import Feature
from koordlet.api.notices import Notice
from koordlet.model.snapshot import Intervals, Snapshot
from koordlet.model.usage import Sample
from koordlet.model.wishes import Demand, Outcome

log = logging.getLogger(__name__)

EARLY = 0.9  # ticks jitter, so what is nearly due is due


class _Slot(Struct):
    feature: Feature
    interval_s: float
    outcome: Outcome = Outcome()
    needs: Sample = Sample.NOTHING
    needs_revision: int = -1
    revision: int = -1
    ran_s: float = 0
    failed: bool = False


class PolicyRunner:
    def __init__(self, features: Iterable[Feature], intervals: Intervals) -> None:
        slots = [_Slot(feature, feature.interval_s(intervals)) for feature in features]
        self._slots = [slot for slot in slots if slot.interval_s > 0]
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
            due = snapshot.now_s - slot.ran_s >= slot.interval_s * EARLY
            new_samples = bool(slot.needs) and snapshot.usage.sampled_s > slot.ran_s
            if (
                slot.revision != snapshot.revision
                or (new_samples and (due or slot.outcome.waiting))
                or (due and slot.failed)
            ):
                self._decide(slot, snapshot)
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
