"""Says of each feature whether it works on this node, from what it needs and from the agent's notices."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from koordlet.agent.gates import FEATURES
from koordlet.agent.inspection import Inspection
from koordlet.agent.unheeded import ineffective_settings
from koordlet.api.notices import Notice, Reason
from koordlet.insight.common import why_closed
from koordlet.insight.documents import Check, Finding, Severity, State
from koordlet.insight.findings import PODS, check_of, finding_of
from koordlet.insight.topics import TOPICS, Loss, Topic
from koordlet.model.outcome import DesiredState
from koordlet.model.snapshot import Snapshot

_SEVERITIES: Mapping[Loss, Severity] = {Loss.LITTLE: "warning", Loss.PART: "error", Loss.ALL: "error"}


def check_features(inspection: Inspection, snapshot: Snapshot, *, psi: bool) -> tuple[list[Check], set[Notice]]:
    """Also the notices that these checks account for."""
    # With no gate open, every setting that asks for something is unheeded.
    asks = list(ineffective_settings(snapshot, frozenset()))
    asked, by_pods = {each.setting for each in asks}, {each.about for each in asks if each.subject}
    unheeded = set(ineffective_settings(snapshot, snapshot.gates))
    by_feature = _by_feature(inspection.status.notices, inspection.pipeline.desired, snapshot, unheeded)
    checks = []
    for name, topic in TOPICS.items():
        closed, notices = why_closed(inspection, name), by_feature[name]
        by_operator = not asked.isdisjoint(topic.settings) or topic.asked(snapshot)
        wanted = by_operator or name in by_pods
        configured = bool(notices) or (wanted and not closed)
        findings, blocked = _findings(topic, snapshot, notices, unheeded, psi=psi)
        flawed = any(finding.severity != "note" for finding in findings)
        if not configured:
            findings = [replace(finding, severity="note") for finding in findings]
        elif name in by_pods and not by_operator:  # a pod's author cannot make the node fail
            findings = [replace(each, severity="warning") if each.severity == "error" else each for each in findings]
        blocked = blocked or (configured and (bool(closed) or _does_nothing(name, snapshot, notices)))
        state: State = "no" if blocked else "partly" if flawed else "works"
        state = state if configured or topic.foreseeable else "unknown"
        detail = topic.purpose if configured else closed or "nothing asks for it"
        checks.append(Check(name, state, detail, tuple(findings), configured))
    return checks, {notice for notices in by_feature.values() for notice in notices}


def _findings(
    topic: Topic, snapshot: Snapshot, notices: list[Notice], unheeded: set[Notice], *, psi: bool
) -> tuple[list[Finding], bool]:
    """And whether nothing is left of the feature. Where the agent has named a lack, its words stand."""
    findings, blocked = [], False
    for need in topic.needs:
        if (lack := need.lack(snapshot.kernel, psi)) and (loss := need.loss(snapshot)) is not Loss.NOTHING:
            same = [notice for notice in notices if _mark(notice) in need.marks and notice not in unheeded]
            notices = [notice for notice in notices if notice not in same]
            findings.append(Finding(_SEVERITIES[loss], str(same[0]) if same else lack, need.remedy))
            blocked = blocked or loss is Loss.ALL
    return findings + list(map(finding_of, notices)), blocked


def _does_nothing(name: str, snapshot: Snapshot, notices: list[Notice]) -> bool:
    """Each of its modes is misconfigured, or it lacks the samples to decide by."""
    modes = next(feature.every_gate for feature in FEATURES if feature.name == name) & snapshot.gates
    idle = sum(notice.reason == Reason.INVALID_SETTING and bool(notice.about) for notice in notices)
    return idle >= len(modes) or any(
        notice.reason == Reason.NO_CAPACITY or _mark(notice) == "cpu waits" for notice in notices
    )


def _by_feature(
    notices: Iterable[Notice], desired: DesiredState, snapshot: Snapshot, unheeded: set[Notice]
) -> dict[str, list[Notice]]:
    raised = {notice: name for name, outcome in desired.outcomes.items() for notice in outcome.notices}
    # The enforcer names a missing file, and the sampler a kind of sample: those belong to whoever asked for them.
    askers: dict[str, set[str]] = defaultdict(set)
    for name, outcome in desired.outcomes.items():
        for knob in {target.knob for target in outcome.targets}:
            askers[knob.name if snapshot.kernel.v2 else knob.v1_file].add(name)
        for setting in {
            each for tunable in outcome.tunables for each in (tunable.setting, tunable.tunable.value) if each
        }:
            askers[setting].add(name)
        if outcome.groups:
            askers["resctrlQOS"].add(name)
    for name, topic in TOPICS.items():
        for sample in topic.samples if name in desired.outcomes else ():
            askers[sample].add(name)

    found: dict[str, list[Notice]] = {name: [] for name in TOPICS}
    for notice in notices:
        if notice in unheeded:
            owners = {name for name, topic in TOPICS.items() if notice.setting in topic.settings}
        elif notice.reason == Reason.WRITE_REFUSED and notice.about:
            # Of several policies that wish for such files, there is no telling whose write it was.
            owners = askers[notice.about] if len(askers[notice.about]) == 1 else set()
        else:
            owners = {raised[notice]} if notice in raised else askers[_mark(notice)]
        for name in owners & found.keys() if check_of(notice) != PODS else ():
            found[name].append(notice)
    return found


def _mark(notice: Notice) -> str:
    """The setting that it names, or the kind of sample."""
    return notice.about if notice.reason == Reason.COLLECTOR_FAILED else notice.setting
