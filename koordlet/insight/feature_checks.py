"""Says of each feature whether it works on this node, from its declaration and from the agent's notices."""

from collections.abc import Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from koordlet.agent.gates import closed_gates
from koordlet.agent.inspection import Inspection
from koordlet.api.notices import Notice
from koordlet.features import FEATURES
from koordlet.insight.common import why_not_running
from koordlet.insight.documents import Check, Finding, State
from koordlet.insight.findings import PODS, check_of, finding_of
from koordlet.model.feature import Feature, Loss
from koordlet.model.outcome import DesiredState
from koordlet.model.samples import USAGE
from koordlet.model.snapshot import Snapshot

_OPEN_GATE = "Start the agent with --feature-gates={}=true (the chart's featureGates), or remove the setting."


def check_features(inspection: Inspection, snapshot: Snapshot) -> tuple[list[Check], set[Notice]]:
    """Return a check for each feature, and the notices that these checks account for."""
    listed = [feature for feature in FEATURES if feature.purpose]
    samplers = _sole_samplers(snapshot, inspection.pipeline.desired, listed)
    closed = {replace(each, field=()): gate for each, gate in closed_gates(snapshot).items()}
    checks, accounted = list[Check](), set[Notice]()
    of_node = [notice for notice in inspection.status.notices if check_of(notice) != PODS]
    for feature in listed:
        notices = [n for n in of_node if feature.name in (*n.features, samplers.get(n.sample))]
        checks.append(_check(feature, snapshot, why_not_running(inspection, feature), notices, closed))
        accounted.update(notices)
    return checks, accounted


def _check(
    feature: Feature[Any], snapshot: Snapshot, stopped: str, notices: list[Notice], closed: Mapping[Notice, str]
) -> Check:
    # With no gate open, no other feature can be what a setting is meant for.
    requests = list(feature.requests(replace(snapshot, gates=frozenset()))) + list(feature.requests(snapshot))
    configured = bool(notices) or (bool(requests) and not stopped)
    findings = list(dict.fromkeys(_findings(feature, snapshot, notices, closed)))
    flawed = any(finding.severity != "note" for finding in findings)
    if not configured:
        findings = [replace(finding, severity="note") for finding in findings]
    elif requests and all(request.pod for request in requests):  # a pod's author cannot make the node fail
        findings = [replace(each, severity="warning") if each.severity == "error" else each for each in findings]
    blocked = any(loss is Loss.ALL for *_, loss in feature.unmet(snapshot))
    blocked = blocked or (configured and (bool(stopped) or feature.blocked(snapshot, notices)))
    state: State = "no" if blocked else "partly" if flawed else "works"
    detail = feature.purpose if configured else stopped or "nothing asks for it"
    state = state if configured or feature.foreseeable else "unknown"
    return Check(feature.name, state, detail, tuple(findings), configured)


def _findings(
    feature: Feature[Any], snapshot: Snapshot, notices: list[Notice], closed: Mapping[Notice, str]
) -> Iterator[Finding]:
    """Yield the unmet requirements, in the agent's own words where it has named them, and then the other notices."""
    for requirement, lack, loss in feature.unmet(snapshot):
        same = [each for each in notices if (each.sample or each.setting) in requirement.names and each not in closed]
        notices = [each for each in notices if each not in same]
        yield Finding("warning" if loss is Loss.LITTLE else "error", str(same[0]) if same else lack, requirement.remedy)
    for notice in notices:
        if gate := closed.get(notice):
            notice = replace(notice, remedy=_OPEN_GATE.format(gate))
        yield finding_of(notice)


def _sole_samplers(snapshot: Snapshot, desired: DesiredState, features: list[Feature[Any]]) -> dict[str, str | None]:
    """Return the feature that alone takes each sample. The failure of a shared one, or of usage, is the node's."""
    found: dict[str, str | None] = {}
    for feature in features:
        if feature.name in desired.outcomes and feature.name not in desired.failed:
            for key in feature.samples(snapshot) - USAGE:
                found[key.name] = None if key.name in found else feature.name
    return found
