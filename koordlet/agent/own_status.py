"""Sums up a tick for the node's NodeAgent."""

from collections.abc import Iterable
from datetime import UTC, datetime

from msgspec.structs import replace

from koordlet.agent.status_events import evaluate
from koordlet.api.errors import printable
from koordlet.api.names import CPU, MEMORY, RECLAIMED_BY_NATIVE
from koordlet.api.node_agents import (
    MAX_EVICTIONS,
    EvictedPod,
    Figures,
    InForce,
    NodeAgentStatus,
    SettingsStatus,
    config_map_version,
    nodeslo_version,
)
from koordlet.api.notices import Reason
from koordlet.api.objects import format_time
from koordlet.api.quantity import MAX_AMOUNT
from koordlet.features import FEATURES
from koordlet.features.cpuset.cpu_pools import pods_capacity_milli
from koordlet.features.eviction.candidates import GUARD
from koordlet.model.cluster import ClusterState
from koordlet.model.evictions import Attempt, Verdict
from koordlet.model.snapshot import Snapshot
from koordlet.model.status import Status
from koordlet.model.usage import History

_MEAN_OVER_S = 60
_MAX_TEXTS, _MAX_CHARS = 5, 300
_BINDING_SHARE = 0.9  # of what suppression allows
_STATES: dict[Reason, InForce] = {Reason.IN_FORCE: "InForce", Reason.PARTLY_IN_FORCE: "PartlyInForce"}
_UNPROTECTING = (Reason.KILLER_NOT_RUNNING, Reason.JOURNAL_UNWRITABLE, Reason.PAUSED)
_PROTECTING = frozenset(each.name for each in FEATURES if each.needed_to_lend or GUARD in (g.name for g in each.gates))


def summarize(
    status: Status, state: ClusterState, evicted: Iterable[Attempt], now_s: float, wall_s: float
) -> NodeAgentStatus:
    """Call from the tick's thread, which owns the samples."""
    condition = evaluate(state.node.metadata.name, state, status.notices)
    assert condition is not None
    in_force = _STATES.get(condition.verdict.reason, "NotInForce")
    causes = _texts(
        [condition.verdict.message] if in_force == "NotInForce" else (n.text for n in condition.faults.values())
    )
    versions = config_map_version(state.config_map), nodeslo_version(state.nodeslo)
    # A pod's own mistakes are its author's business, and must not make its node look ill.
    of_node = (notice for notice in status.notices if notice.subject is None and notice.severity == "error")
    faults = _texts(each.text for each in of_node if str(each) not in condition.faults and in_force != "NotInForce")

    def at(monotonic_s: float) -> str:
        return format_time(datetime.fromtimestamp(wall_s - (now_s - monotonic_s), UTC))

    gone = [each for each in evicted if each.verdict is Verdict.EVICTED][-MAX_EVICTIONS:]
    summary = NodeAgentStatus(
        updated=at(now_s),
        namespace=state.installation.namespace,
        settings=SettingsStatus(in_force, *versions, causes),
        faults=faults,
        evictions=tuple(
            EvictedPod(at(a.at_s), a.eviction.pod.key, a.eviction.policy, _text(a.eviction.reason)) for a in gone
        ),
    )
    exposure = ""
    if snapshot := status.snapshot:
        exposure = _exposure(status, snapshot)
        batch_pods = sum(not pod.account.service for pod in snapshot.pods)
        summary = replace(summary, lending=snapshot.lends, protected=not exposure, batch_pods=batch_pods)
        throttled = "; ".join(_throttles(status, snapshot)) if batch_pods else ""
        summary = replace(summary, throttled=throttled, cpu=_figures(snapshot, CPU), memory=_figures(snapshot, MEMORY))
    verdict = summary.own_verdict
    message = f"it lends, but {exposure}" if verdict == "Unprotected" else next(iter((*causes, *faults)), "")
    return replace(summary, verdict=verdict, message=message)


def _exposure(status: Status, snapshot: Snapshot) -> str:
    """Return why services are not protected from batch work, or ""."""
    if not (snapshot.guarded and GUARD in snapshot.gates):
        return "the pressure guard is off"
    if failed := sorted(status.failed_features & _PROTECTING):
        return f"{failed[0]} has failed"
    return next((_text(notice.message) for notice in status.notices if notice.reason in _UNPROTECTING), "")


def _throttles(status: Status, snapshot: Snapshot) -> Iterable[str]:
    """Say what holds batch work below its own limits. The words have no figures, which would change with each tick."""
    gauges = {gauge.name: gauge.value for gauge in status.gauges}
    if round(gauges.get("guard_allowed_cpu_cores", 1e9) * 1000) < pods_capacity_milli(snapshot)[0]:
        yield "the guard cuts its CPU"
    if gauges.get("be_suppress_be_used_cpu_cores", 0) >= _BINDING_SHARE * gauges.get("be_suppress_cpu_cores", 1e9):
        yield "suppression limits its CPU"
    if gauges.get("guard_squeezed_pods"):
        yield "the guard holds its memory down"


def _figures(snapshot: Snapshot, resource: str) -> Figures:
    def used(history: History | None) -> float | None:
        if history is None:
            return None
        since_s = snapshot.now_s - _MEAN_OVER_S
        return history.cpu_milli.mean(since_s) if resource == CPU else history.memory_bytes.last(since_s)

    def requested(*names: str) -> int:
        total = sum(pod.account.total.requests.get(name, 0) for pod in snapshot.pods for name in names)
        return min(total, MAX_AMOUNT)

    figures = Figures(requested(resource), taken=requested(*RECLAIMED_BY_NATIVE[resource]))
    if (of_node := used(snapshot.usage.node)) is None:
        return figures
    batch = (snapshot.usage.pods.get(pod.cgroup or "") for pod in snapshot.pods if not pod.account.service)
    return replace(figures, used=int(of_node), used_by_batch=int(sum(used(each) or 0 for each in batch)))


def _texts(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(map(_text, sorted(texts)[:_MAX_TEXTS]))


def _text(text: str) -> str:
    return printable(text[:_MAX_CHARS])
