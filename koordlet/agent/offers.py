"""The offer that a tick ends with: BatchCapacity's, but for the evictions just chosen and what cannot be enforced."""

import logging

from msgspec.structs import replace

from koordlet.features.capacity import batch_capacity
from koordlet.features.capacity.holdings import held_in, standstill, withdrawal
from koordlet.model.cluster import ExtendedResources
from koordlet.model.evictions import Attempt, Verdict
from koordlet.model.outcome import DesiredState
from koordlet.model.snapshot import Snapshot

log = logging.getLogger(__name__)

GATE = "BatchCapacity"
_NEEDED_POLICIES = (GATE, "BatchResource", "MemoryGuard")


def hindrance(snapshot: Snapshot, desired: DesiredState, journal_fault: str) -> str:
    """Why a new batch pod could not be kept in bounds. Empty if it could."""
    if snapshot.settings.paused:
        return "the Node is paused"
    failed = [policy for policy in _NEEDED_POLICIES if policy in desired.failed]
    return f"{failed[0]} has failed" if failed else journal_fault


def final_offer(snapshot: Snapshot, desired: DesiredState, hindered_by: str) -> ExtendedResources | None:
    if desired.evictions and not snapshot.settings.paused:
        chosen = {each.pod: Attempt(each, Verdict.PENDING, snapshot.now_s) for each in desired.evictions}
        snapshot = replace(snapshot, attempts={**snapshot.attempts, **chosen})
    if GATE not in snapshot.gates or GATE not in desired.outcomes:
        return withdrawal(snapshot.node, held_in(snapshot), f"gate {GATE} is closed")
    outcome = desired.outcomes[GATE]
    offer = outcome.offer
    if snapshot.attempts and GATE not in desired.failed:
        # The policy's last turn knew neither of these evictions, nor of the use that led to them.
        try:
            offer = batch_capacity.decide(snapshot, outcome.state).offer
        except Exception:  # the evictions must go ahead; the policy reports the fault at its next turn
            log.debug("cannot work out capacity", exc_info=True)
            offer = None
        if offer is None:
            hindered_by = hindered_by or "pods are being evicted, and what is idle is not known"
    return standstill(snapshot.node, held_in(snapshot), hindered_by, offer) if hindered_by else offer
