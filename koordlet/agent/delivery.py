"""Sends a tick's capacity and evictions. The daemon does this from its jobs, and a single pass in place."""

from collections import Counter

from koordlet.agent.wiring import Cluster
from koordlet.features.capacity.holdings import held_by
from koordlet.model.cluster import ClusterState, ExtendedResources
from koordlet.model.evictions import Attempt, Verdict
from koordlet.telemetry.audit import AuditLog


def held_now(cluster: Cluster, state: ClusterState | None) -> Counter[str]:
    return held_by(state.pods if state else (), cluster.evictions.attempts())


def send_capacity(cluster: Cluster, state: ClusterState, offer: ExtendedResources | None, *, now: bool = False) -> None:
    if cluster.publisher and offer is not None:
        cluster.notices = cluster.publisher.sync(state.node, offer, held_now(cluster, state), at_once=now)


def send_evictions(cluster: Cluster, audit: AuditLog | None) -> list[Attempt]:
    """Ask for the evictions that wait, and queue their audit records and Events. Lower the capacity first."""
    cluster.evictions.flush()
    attempts = cluster.evictions.take_attempts()
    if audit:
        audit.add_evictions(attempts)
    for attempt in filter(is_new, attempts):
        if cluster.recorder:
            cluster.recorder.record(attempt.notice)
    return attempts


def is_new(attempt: Attempt) -> bool:
    return not attempt.repeated and attempt.verdict is not Verdict.GONE
