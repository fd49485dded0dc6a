"""Explains one pod."""

from collections.abc import Iterator, Sequence
from typing import Any

from koordlet.agent.inspection import Inspection
from koordlet.api import names
from koordlet.api.classes import Priority, Qos
from koordlet.api.errors import quoted
from koordlet.api.notices import Notice, Reason
from koordlet.api.quantity import short_name, show_amount
from koordlet.features import FEATURES
from koordlet.features.eviction.ranking import rank_for_eviction
from koordlet.insight import common
from koordlet.insight.documents import File, Place, PodExplanation, Policy, Restriction
from koordlet.model.feature import Feature, Loss, PodInaction
from koordlet.model.outcome import Outcome
from koordlet.model.snapshot import PodView, Snapshot

_ABOUT_SETTINGS = (Reason.INVALID_SETTING, Reason.UNKNOWN_SETTING, Reason.UNSUPPORTED_SETTING)
_ABOUT_ALL_PODS = (*_ABOUT_SETTINGS, Reason.PAUSED, Reason.POLICY_FAILED)


def explain_pod(inspection: Inspection, snapshot: Snapshot, pod: PodView) -> PodExplanation:
    account, files = pod.account, _files(inspection, snapshot, pod)
    places = rank_for_eviction(snapshot)[pod.subject]
    return PodExplanation(
        source=common.source_of(inspection),
        node=snapshot.node.metadata.name,
        pod=pod.pod.key,
        qos_class=account.qos.value,
        qos_class_reason=_why_class(pod),
        priority_class=account.priority.value,
        priority_class_reason=_why_priority(pod),
        requests=dict(account.total.requests),
        limits=dict(account.total.limits),
        files=files,
        policies=tuple(_features(inspection, snapshot, pod, files)),
        eviction_order=tuple(Place(mode, each.place, each.among, each.reason) for mode, each in places.items()),
        evictions=tuple(each for each in common.evictions(inspection, snapshot) if each.pod == pod.pod.key),
        warnings=common.warnings(notice for notice in inspection.status.notices if _concerns(notice, pod)),
        restrictions=tuple(Restriction(r.name, r.treatment, r.rule) for r in pod.annotations.restrictions),
    )


def _files(inspection: Inspection, snapshot: Snapshot, pod: PodView) -> tuple[File, ...]:
    """Return the pod's files, and those of its tier that a feature sets, as they bind the pod too."""
    owners = dict.fromkeys(pod.sandboxes, "sandbox") | {pod.cgroup or "": "pod"}
    for container in pod.containers:
        outer, *inner = container.cgroups
        owners |= {outer: f"container {container.name}"} | dict.fromkeys(inner, f"container {container.name} (inner)")
    order = {cgroup: position for position, cgroup in enumerate(pod.owners)}
    own = sorted(inspection.pipeline.review(pod), key=lambda each: (order.get(each.cgroup, len(order)), each.file))
    above = [each for each in inspection.pipeline.review(None) if each.cgroup == pod.tier and each.wanted is not None]
    # A tier's target also descends to a container that the pod's status does not name yet.
    return common.files((*above, *own), snapshot, {each.cgroup: "other" for each in own} | owners)


def _why_class(pod: PodView) -> str:
    account, label = pod.account, pod.pod.metadata.labels.get(names.QOS_CLASS)
    if account.batch and account.labelled_qos is not Qos.BE:
        named = " and ".join(name for name in names.BATCH_RESOURCES if name in account.total.requests)
        despite = f" in spite of its label {quoted(label)}" if label else ""
        return f"it names {named}, which makes it a batch pod{despite}"
    if account.labelled_qos:
        return f"its label {names.QOS_CLASS} says so" + (", which makes it a batch pod" if account.batch else "")
    lacking = f"it has no label {names.QOS_CLASS}"
    if _is_restricted(pod, names.QOS_CLASS):
        lacking = f"a rule sets aside its label {names.QOS_CLASS}"
    elif label is not None:
        lacking = f"its label {names.QOS_CLASS} is {quoted(label)}, which is none of {', '.join(Qos)}"
    no_batch = "; it is no batch pod" if account.qos is Qos.BE else ""
    return f"{lacking}, and Kubernetes classes it {account.kube_qos}{no_batch}"


def _why_priority(pod: PodView) -> str:
    label, value = pod.pod.metadata.labels.get(names.PRIORITY_CLASS), pod.pod.spec.priority
    if _is_restricted(pod, names.PRIORITY_CLASS):
        label = None
    if label == pod.account.priority:
        return f"its label {names.PRIORITY_CLASS} says so"
    if label is None and Priority.of_value(value):
        return f"its priority of {value} is in that class's range"
    lacking = f"its priority of {value} is in no class's range"
    if label is not None:
        lacking = f"its label {names.PRIORITY_CLASS} is {quoted(label)}, which is no class"
    basis = "it names mid resources" if pod.account.priority is Priority.MID else f"its class is {pod.account.qos}"
    return f"{lacking}, and {basis}"


def _is_restricted(pod: PodView, label: str) -> bool:
    return any(each.name == label for each in pod.annotations.restrictions)


def _concerns(notice: Notice, pod: PodView) -> bool:
    if notice.subject and notice.subject.kind == "Pod":
        # Restrictions have a section of their own.
        return notice.subject == pod.subject and notice.reason != Reason.ANNOTATION_RESTRICTED
    return notice.reason in _ABOUT_ALL_PODS or (notice.reason == Reason.CONTAINERS_NOT_FOUND and pod.cgroup_mismatch)


def _features(inspection: Inspection, snapshot: Snapshot, pod: PodView, files: Sequence[File]) -> Iterator[Policy]:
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
    if note := outcome.pod_notes.get(pod.pod.key):
        yield note
    for group in outcome.groups:
        if not set(pod.cgroups).isdisjoint(group.members):
            yield f"its threads belong in the resctrl group {group.name} ({group.reason})"
    for resource, terms in outcome.offer.terms.items() if outcome.offer else ():
        for term in terms:
            if term.pod == pod.pod.key:
                amount = show_amount(resource, -term.amount)
                yield f"it takes {amount} off the node's {short_name(resource)}, by {term.label}"


def _causes(
    inspection: Inspection, snapshot: Snapshot, pod: PodView, feature: Feature[Any], inaction: PodInaction
) -> Iterator[str]:
    """Yield the reasons why a feature leaves a pod alone, the most fundamental first."""
    yield common.why_not_running(inspection, feature)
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
