"""The parts that several documents have."""

from collections.abc import Iterable, Mapping
from typing import Any

from koordlet.agent.inspection import Inspection
from koordlet.api.names import RECLAIMED_RESOURCES
from koordlet.api.notices import Notice
from koordlet.insight.documents import Capacity, Eviction, File, Source
from koordlet.model.cluster import ExtendedResources
from koordlet.model.evictions import Attempt, Verdict
from koordlet.model.feature import Feature
from koordlet.model.snapshot import Snapshot
from koordlet.model.writes import FileReview


def source_of(inspection: Inspection) -> Source:
    return "preview" if not inspection.live else "dry-run agent" if inspection.config.dry_run else "agent"


def why_not_running(inspection: Inspection, feature: Feature[Any]) -> str:
    """Return why a feature is not running, or an empty string if it is."""
    if feature.name in inspection.pipeline.desired.failed:
        return "it has failed, and its files keep their values; see the agent's log"
    if feature.name in inspection.pipeline.desired.outcomes:
        return ""
    return "its interval is not positive" if feature.gate_names & inspection.config.gates.open else "its gate is closed"


def warnings(notices: Iterable[Notice]) -> tuple[str, ...]:
    """Return each text once. Notices that read the same may still differ in their field or features."""
    return tuple(dict.fromkeys(map(str, notices)))


def files(reviews: Iterable[FileReview], snapshot: Snapshot, owners: Mapping[str, str]) -> tuple[File, ...]:
    tiers = snapshot.tiers
    names = {tiers.root: "all pods", tiers.burstable: "burstable tier", tiers.best_effort: "besteffort tier", **owners}
    return tuple(
        File(names.get(r.cgroup, "node"), r.cgroup, r.file, r.original, r.wanted, r.present, r.policies, r.reason)
        for r in reviews
    )


def capacity(snapshot: Snapshot, offer: ExtendedResources | None) -> tuple[Capacity, ...]:
    offer, allocatable = offer or ExtendedResources(), snapshot.node.status.allocatable
    requests = [pod.account.total.requests for pod in snapshot.pods]
    taken = {name: sum(each.get(name, 0) for each in requests) for name in RECLAIMED_RESOURCES}
    amounts, reasons, terms = offer.amounts, offer.reasons, offer.terms
    return tuple(
        Capacity(name, amounts.get(name), allocatable.get(name), used, reasons.get(name, ""), terms.get(name, ()))
        for name, used in taken.items()
        if name in amounts or name in allocatable or used
    )


def evictions(inspection: Inspection, snapshot: Snapshot) -> tuple[Eviction, ...]:
    """Return the evictions, newest first. A preview has only those that it would request now."""
    asked = [Attempt(each, Verdict.REPORTED, snapshot.now_s) for each in inspection.status.evictions]
    found = []
    for attempt in reversed(inspection.evictions) if inspection.live else asked:
        e, age_s = attempt.eviction, max(round(snapshot.now_s - attempt.at_s), 0)
        found.append(Eviction(e.pod.key, e.policy, attempt.verdict.value, age_s, e.reason, attempt.cause, e.figures))
    return tuple(found)
