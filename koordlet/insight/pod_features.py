"""What each feature does for one pod, or why it does nothing. Whether it acts is read from its outcome."""

from collections.abc import Iterator, Sequence
from typing import Any

from koordlet.agent.inspection import Inspection
from koordlet.api.quantity import show_amount
from koordlet.features import FEATURES
from koordlet.insight.common import why_not_running
from koordlet.insight.documents import File, Policy
from koordlet.model.feature import Feature, Loss, PodInaction
from koordlet.model.outcome import Outcome
from koordlet.model.snapshot import PodView, Snapshot


def features_of(inspection: Inspection, snapshot: Snapshot, pod: PodView, files: Sequence[File]) -> Iterator[Policy]:
    # A tier's memory files hold sums over its other pods. The rest of its files bind this pod too.
    binding = (file for file in files if file.cgroup != pod.tier or not file.file.startswith("memory."))
    writing = {name for file in binding for name in file.policies}
    for feature in FEATURES:
        if feature.explain_pod:
            inaction = feature.explain_pod(snapshot, pod)
            outcome = inspection.pipeline.desired.outcomes.get(feature.name, Outcome())
            if (actions := tuple(_actions(outcome, pod))) or feature.name in writing:
                yield Policy(feature.name, True, actions, inaction.settings)
            else:
                causes = _causes(inspection, snapshot, pod, feature, inaction)
                yield Policy(feature.name, False, (next(filter(None, causes)),), inaction.settings)


def _actions(outcome: Outcome, pod: PodView) -> Iterator[str]:
    """Yield what the feature does that none of the pod's files shows."""
    for group in outcome.groups:
        if not set(pod.cgroups).isdisjoint(group.members):
            yield f"its threads belong in the resctrl group {group.name} ({group.reason})"
    for resource, terms in outcome.offer.terms.items() if outcome.offer else ():
        for term in terms:
            if term.pod == pod.pod.key:
                amount = show_amount(resource, -term.amount)
                yield f"it takes {amount} off the node's {resource.removeprefix('kubernetes.io/')}, by {term.label}"


def _causes(
    inspection: Inspection, snapshot: Snapshot, pod: PodView, feature: Feature[Any], inaction: PodInaction
) -> Iterator[str]:
    """Yield the reasons why a feature leaves a pod alone, the most fundamental first."""
    yield why_not_running(inspection, feature)
    outcome = inspection.pipeline.desired.outcomes.get(feature.name, Outcome())
    if outcome.offer is None and pod.cgroup is None:
        yield "the kubelet has made no cgroup for the pod yet"
    for target in outcome.targets:
        if target.cgroup in pod.cgroups and (knob := target.knob) not in snapshot.kernel.knobs:
            yield f"this kernel has no {knob.name if snapshot.kernel.v2 else knob.v1_file}, which needs {knob.needs}"
    if inaction.requested:
        yield from (lack for _, lack, loss in feature.unmet(snapshot) if loss is Loss.ALL)
        own = [notice for notice in inspection.status.notices if feature.name in notice.features]
        yield from (notice.text for subject in (pod.subject, None) for notice in own if notice.subject == subject)
    if outcome.waiting and not outcome.targets:
        yield "it waits for samples"
    yield inaction.reason
