"""The capacity that a tick ends with: the features' offers, less what cannot be enforced."""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

from msgspec.structs import replace

from koordlet.agent.runner import decide
from koordlet.features.capacity.holdings import frozen_offer, held_in, withdrawal
from koordlet.isolation import Isolation
from koordlet.model.cluster import ExtendedResources
from koordlet.model.evictions import Attempt, Verdict
from koordlet.model.feature import Feature
from koordlet.model.outcome import DesiredState
from koordlet.model.snapshot import CAPACITY_GATE, Snapshot


def merged(offers: Iterable[ExtendedResources | None]) -> ExtendedResources | None:
    """Merge offers by resource name. Of two amounts for one resource, the smaller stands."""
    found = [offer for offer in offers if offer is not None]
    return reduce(_merge, found) if found else None


def final_offer(
    snapshot: Snapshot, desired: DesiredState, features: Sequence[Feature[Any]], fault: str, isolation: Isolation
) -> ExtendedResources | None:
    """Return the capacity to publish. `fault` says why the journal cannot be written, or is empty."""
    paused = snapshot.settings.paused
    if desired.evictions and not paused:
        chosen = {each.pod: Attempt(each, Verdict.PENDING, snapshot.now_s) for each in desired.evictions}
        snapshot = replace(snapshot, attempts={**snapshot.attempts, **chosen})
    offers = {name: outcome.offer for name, outcome in desired.outcomes.items() if outcome.offer is not None}
    lenders = [each for each in features if each.offers_capacity and each.name in desired.outcomes]
    if not (lenders or offers):
        return withdrawal(snapshot.node, held_in(snapshot), f"gate {CAPACITY_GATE} is closed")

    failed = [each.name for each in features if each.needed_to_lend and each.name in desired.failed]
    cause = "the Node is paused" if paused else f"{failed[0]} has failed" if failed else fault
    # A feature's last run knew neither of these evictions, nor of the use that led to them.
    for feature in (each for each in lenders if snapshot.attempts and each.name not in desired.failed):
        offers.pop(feature.name, None)
        with isolation.isolate(f"{feature.name} after an eviction", "the evictions go ahead", (feature.name,)):
            if (offer := decide(feature, snapshot, desired.outcomes[feature.name].state).offer) is not None:
                offers[feature.name] = offer
        if feature.name not in offers:
            cause = cause or "pods are being evicted, and what is idle is not known"
    offer = merged(offers.values())
    return frozen_offer(snapshot.node, held_in(snapshot), cause, offer) if cause else offer


def _merge(first: ExtendedResources, second: ExtendedResources) -> ExtendedResources:
    taken = [name for name, amount in second.amounts.items() if amount <= first.amounts.get(name, amount)]
    return replace(
        first,
        amounts={**first.amounts, **{name: second.amounts[name] for name in taken}},
        before_third_parties={**second.before_third_parties, **first.before_third_parties},
        reasons={**first.reasons, **{name: second.reasons.get(name, "") for name in taken}},
        terms={**first.terms, **{name: second.terms.get(name, ()) for name in taken}},
    )
