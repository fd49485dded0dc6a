"""Runs each policy when it is due, and keeps one's failure from the others."""

import logging
import math
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from koordlet.agent.gates import MODIFIERS, SWITCHES, Feature, Gates
from koordlet.api.notices import Notice, Reason
from koordlet.api.settings import Settings
from koordlet.model.evictions import Eviction
from koordlet.model.outcome import DesiredState, Outcome
from koordlet.model.snapshot import Intervals, PodView, Snapshot
from koordlet.model.usage import Sample

log = logging.getLogger(__name__)


class _Slot(Struct, eq=False):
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
    def __init__(self, features: Iterable[Feature], asked: Gates, intervals: Intervals) -> None:
        gates = asked.open | asked.on_demand
        slots = [_Slot(feature, feature.interval_s(intervals)) for feature in features if feature.every_gate & gates]
        self._every_slot = [slot for slot in slots if slot.interval_s > 0]
        self._slots: list[_Slot] = []  # those that run under the present objects
        self._revision = -1
        self._slack_s = max(intervals.collect_s, 0) / 2  # ticks jitter, so what is nearly due is due
        self._asked = asked
        able = {gate for slot in self._every_slot for gate in slot.feature.every_gate}
        idle = {gate for slot in slots if slot.interval_s <= 0 for gate in slot.feature.every_gate}
        self._lacking = (gates - able.union(MODIFIERS, SWITCHES)) | idle
        self._evictions: list[Eviction] = []

    def open_gates(self, settings: Settings) -> frozenset[str]:
        return self._asked.under(settings) - self._lacking

    @property
    def watched(self) -> list[PodView]:
        return [pod for slot in self._slots for pod in slot.outcome.watch]

    def needs(self, snapshot: Snapshot) -> Sample:
        self._select(snapshot)
        needs = Sample.NOTHING
        for slot in self._slots:
            if slot.needs_revision != snapshot.revision:
                slot.needs_revision = snapshot.revision
                try:
                    slot.needs = slot.feature.needs(snapshot)
                except Exception:  # it keeps its earlier needs; `decide` reads the same objects, and will report
                    log.debug("cannot tell what %s needs", slot.feature.name, exc_info=True)
            needs |= slot.needs
        return needs

    def run(self, snapshot: Snapshot) -> DesiredState:
        self._select(snapshot)
        for slot in self._slots:
            due = slot.outcome.waiting or snapshot.now_s - slot.turn_s >= slot.interval_s - self._slack_s
            new_samples = bool(slot.needs) and snapshot.usage.sampled_s > slot.ran_s
            if due and (new_samples or slot.failed):
                slot.turn_s = snapshot.now_s
                self._decide(slot, snapshot)
            elif slot.revision != snapshot.revision:
                self._decide(slot, snapshot)  # out of turn, which does not put the next turn off
        evictions, self._evictions = tuple({each.pod: each for each in self._evictions}.values()), []
        return DesiredState(
            {slot.feature.name: slot.outcome for slot in self._slots},
            frozenset(slot.feature.name for slot in self._slots if slot.failed),
            evictions,
        )

    def fast_poll(self, snapshot: Snapshot) -> bool:
        """Run the policies that watch pods. True if one has other wishes now."""
        changed = False
        for slot in self._slots:
            if slot.outcome.watch:
                before, ran_s = slot.outcome.targets, slot.ran_s
                self._decide(slot, snapshot)
                slot.ran_s = ran_s  # a beat is not its turn
                changed |= slot.outcome.targets != before
        return changed

    def _select(self, snapshot: Snapshot) -> None:
        """A policy that stops running forgets all, so that it starts afresh if it is asked for again."""
        if snapshot.revision != self._revision:
            self._revision = snapshot.revision
            self._slots = [slot for slot in self._every_slot if slot.feature.runs(snapshot)]
            self._every_slot = [
                slot if slot in self._slots else _Slot(slot.feature, slot.interval_s) for slot in self._every_slot
            ]

    def _decide(self, slot: _Slot, snapshot: Snapshot) -> None:
        slot.revision, slot.ran_s = snapshot.revision, max(snapshot.now_s, snapshot.usage.sampled_s)
        try:
            slot.outcome, slot.failed = slot.feature.decide(snapshot, slot.outcome.state), False
            self._evictions += slot.outcome.evictions
        except Exception as error:
            if not slot.failed:
                log.exception("policy failed", extra={"fields": {"policy": slot.feature.name}})
            message = f"{slot.feature.name} failed, and its files keep their values: {type(error).__name__}"
            slot.outcome = replace(
                slot.outcome, offer=None, report=None, watch=(), notices=(Notice(Reason.POLICY_FAILED, message),)
            )
            slot.failed = True
