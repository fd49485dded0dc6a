"""Explains the node."""

from collections import Counter
from collections.abc import Iterator

from koordlet.agent.inspection import Inspection
from koordlet.api.classes import Qos
from koordlet.api.names import CPU, MEMORY
from koordlet.features.cpu_suppress import cpu_suppress
from koordlet.features.eviction.ranking import GATES, rank_for_eviction
from koordlet.features.pressure_guard import cpu_guard
from koordlet.insight import common, origins
from koordlet.insight.documents import NodeExplanation, Order, Policy
from koordlet.model.applications import own_cgroups
from koordlet.model.outcome import MergeOp, Outcome
from koordlet.model.snapshot import Snapshot

_NOTHING_TO_GUARD = "resting: there is no batch or mid pod"


def explain_node(inspection: Inspection, snapshot: Snapshot) -> NodeExplanation:
    counts = Counter(pod.account.qos for pod in snapshot.pods)
    applications = {cgroup: f"application {each.name}" for cgroup, each in own_cgroups(snapshot).items()}
    return NodeExplanation(
        source=common.source_of(inspection),
        node=snapshot.node.metadata.name,
        pods={qos.value: counts[qos] for qos in Qos if counts[qos]},
        capacity=common.capacity(snapshot, inspection.status.offer),
        policies=tuple(_policies(inspection, snapshot)),
        files=common.files(inspection.pipeline.review(None), snapshot, applications),
        eviction_order=tuple(_orders(snapshot)),
        evictions=common.evictions(inspection, snapshot),
        warnings=tuple(map(str, inspection.status.notices)),
    )


def _policies(inspection: Inspection, snapshot: Snapshot) -> Iterator[Policy]:
    settings = snapshot.settings
    for name, found, state in (
        ("BatchCapacity", origins.of_capacity(settings), _capacity),
        ("BECPUSuppress", origins.of_suppression(settings), _suppression),
        ("PressureGuard", origins.of_guard(snapshot, CPU), _cpu_guard),
        ("MemoryGuard", origins.of_guard(snapshot, MEMORY), _memory_guard),
        ("CPUEviction", origins.of_eviction(settings, CPU), _eviction),
        ("MemoryEviction", origins.of_eviction(settings, MEMORY), _eviction),
    ):
        if idle := common.why_closed(inspection, name) or ("" if found[0].value else origins.said(found[0])):
            yield Policy(name, False, (idle,), found)
        else:
            outcome = inspection.pipeline.desired.outcomes[name]
            reasons = tuple(dict.fromkeys(state(inspection, snapshot, outcome)))
            yield Policy(name, True, reasons, found, {figure.name: figure.value for figure in outcome.figures})


def _capacity(inspection: Inspection, _snapshot: Snapshot, outcome: Outcome) -> Iterator[str]:
    offer = inspection.status.offer
    if outcome.waiting:
        yield "it waits for its first samples"
    elif offer is None or not offer.amounts:
        yield from map(str, outcome.notices)
    elif not inspection.live:
        yield "a preview goes by one sample, and the agent by the mean over metricAggregateDurationSeconds"
    elif cause := _why_unpublished(inspection):
        yield f"the offer is worked out, but not published, as {cause}"
    else:
        yield f"the Node follows once the offer moves by {offer.diff_threshold:.0%}, or in {offer.refresh_after_s:g} s"


def _why_unpublished(inspection: Inspection) -> str:
    config, publisher = inspection.config, inspection.cluster.publisher
    causes = {
        "the objects come from --manifests": publisher is None,
        "this is a dry run": config.dry_run,
        "--publish-capacity is never": config.publish_capacity == "never",
        "the agent leaves that to koord-manager": publisher and publisher.yielding,
        "the Node cannot be written; see the warnings": publisher and publisher.failed,
    }
    return next((cause for cause, holds in causes.items() if holds), "")


def _suppression(_inspection: Inspection, snapshot: Snapshot, outcome: Outcome) -> Iterator[str]:
    state: cpu_suppress.State | None = outcome.state
    if state is None or state.bound is None:
        yield from map(str, outcome.notices) if outcome.notices else ["it waits for its first samples"]
        return
    bound = state.bound
    yield f"the besteffort tier is held to {bound.knob.name} {bound.knob.render(bound.value)}: {bound.reason}"
    # The bound keeps the figures of when it last moved.
    if (budget := cpu_suppress.work_out_budget(snapshot)) and budget.reason not in bound.reason:
        yield f"by the latest sample: {budget.reason}"


def _cpu_guard(inspection: Inspection, snapshot: Snapshot, outcome: Outcome) -> Iterator[str]:
    state: cpu_guard.State = outcome.state
    if state.caps:
        yield from (f"cutting: {target.reason}" for target in state.caps)
    elif all(pod.account.service for pod in snapshot.pods):
        yield _NOTHING_TO_GUARD
    elif not snapshot.settings.own.pressure_guard.enable:
        yield "batch work has low priority on the CPU; it is cut only with pressureGuard.enable: true"
    elif not outcome.watch:
        yield "resting: batch pods use next to no CPU, or there is no service to protect"
    elif not inspection.live:
        yield f"it would watch {len(state.scene.services)} of the pods; only a running agent measures their waiting"
    else:
        yield f"watching {len(state.scene.services)} of the pods; batch work has all that is idle"


def _memory_guard(_inspection: Inspection, snapshot: Snapshot, outcome: Outcome) -> Iterator[str]:
    if held := list(_holds(snapshot, outcome)):
        yield from held
    elif all(pod.account.service for pod in snapshot.pods):
        yield _NOTHING_TO_GUARD
    else:
        yield "it waits for its first samples" if outcome.waiting else "watching; no batch or mid pod is squeezed"


def _eviction(_inspection: Inspection, snapshot: Snapshot, outcome: Outcome) -> Iterator[str]:
    yield from map(str, outcome.notices)
    yield from _holds(snapshot, outcome)
    yield from (f"{each.policy} takes {each.pod.key}" for each in outcome.evictions)
    if not (outcome.notices or outcome.targets or outcome.evictions):
        yield "it waits for its first samples" if outcome.waiting else "no pod is to go now"


def _holds(snapshot: Snapshot, outcome: Outcome) -> Iterator[str]:
    keys = {pod.cgroup: pod.pod.key for pod in snapshot.pods}
    caps = (target for target in outcome.targets if target.op is MergeOp.CAP and target.cgroup in keys)
    return (f"{keys[target.cgroup]}: {target.reason}" for target in caps)


def _orders(snapshot: Snapshot) -> Iterator[Order]:
    by_pod = rank_for_eviction(snapshot)
    for mode in GATES:
        placed = sorted((own[mode].place, subject.key) for subject, own in by_pod.items() if own[mode].place)
        # A mode that is off gives every pod the same reason.
        reasons = {own[mode].reason for own in by_pod.values()}
        reason = "" if placed else reasons.pop() if len(reasons) == 1 else "it may take none of the pods"
        yield Order(mode, tuple(key for _, key in placed), reason)
