"""Whether a node's settings are in force, according to the current notices."""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from koordlet.api.names import CONFIG_MAP
from koordlet.api.notices import Notice, Reason, Subject
from koordlet.model.cluster import ClusterState

_MAX_FAULTS_NAMED = 8
# Under one of these, nothing new reaches the kernel.
_HALTING = frozenset((Reason.PAUSED, Reason.HOST_UNUSABLE, Reason.JOURNAL_UNWRITABLE))
_UNREADABLE = frozenset((Reason.INVALID_SETTING, Reason.INVALID_OBJECT))
_UNLISTED = frozenset((Reason.FORBIDDEN, Reason.API_ERROR))
_NOT_ACCEPTED = _UNREADABLE | _UNLISTED | {Reason.UNSUPPORTED_SETTING, Reason.UNKNOWN_SETTING}
_HOST_FAULTS = {Reason.WRITE_REFUSED, Reason.FILE_UNREADABLE, Reason.COLLECTOR_FAILED, Reason.CONTAINERS_NOT_FOUND}
# These keep a setting from its effect. Others, such as a lost checkpoint or an outage, leave the settings in force.
_FAULTS = _NOT_ACCEPTED | _HOST_FAULTS | {Reason.POLICY_FAILED, Reason.NO_CAPACITY, Reason.CAPACITY_NOT_PUBLISHED}
_PODS_REFUSED = "refused writes of pods"


class Condition(Struct, frozen=True):
    """The state of a node's settings. Its notices share one subject: the NodeSLO or, without one, the Node."""

    subject: Subject
    generation: int
    verdict: Notice
    faults: Mapping[str, Notice] = {}  # by what makes it the same fault later


def evaluate(node_name: str, state: ClusterState | None, notices: Iterable[Notice]) -> Condition | None:
    """Return the condition of the settings, or None while the first lists are merely yet to come."""
    if state is None:
        if not (cause := next((notice for notice in notices if notice.reason in _UNLISTED), None)):
            return None
        node = Subject("Node", "", node_name, node_name)  # the kubelet too gives the name for a UID it does not know
        return Condition(node, 0, Notice(Reason.NOT_IN_FORCE, f"no settings are in force: {cause.text}", node))

    nodeslo = state.nodeslo
    subject = Subject.of("NodeSLO", nodeslo.metadata) if nodeslo else Subject.of("Node", state.node.metadata)
    generation = nodeslo.metadata.generation if nodeslo else 0
    causes = []
    faults: dict[str, Notice] = {}
    for notice in notices:
        text = notice.text if notice.subject == subject else str(notice)
        if _halts(notice):
            causes.append(text)
        elif key := _fault_key(notice, subject):
            # A fault of one pod has its own Event. Here one example stands for all.
            faults.setdefault(key, Notice(notice.reason, text, subject, notice.setting))

    what = f"generation {generation}" if nodeslo else _without_nodeslo(state)
    if causes:
        verdict = Notice(Reason.NOT_IN_FORCE, f"{what} is not in force: {'; '.join(causes)}", subject)
    elif faults:
        verdict = Notice(Reason.PARTLY_IN_FORCE, f"{what} is in force, except for: {_named(faults.values())}", subject)
    else:
        verdict = Notice(Reason.IN_FORCE, f"{what} is in force", subject, normal=True)
    return Condition(subject, generation, verdict, faults)


def _halts(notice: Notice) -> bool:
    if notice.subject is None:
        return notice.reason in _HALTING
    return notice.subject.kind == "NodeSLO" and notice.reason in _UNREADABLE


def _fault_key(notice: Notice, subject: Subject) -> str | None:
    if notice.subject and notice.subject.kind == "Pod":
        return _PODS_REFUSED if notice.reason == Reason.WRITE_REFUSED else None
    return str(notice) if notice.reason in _FAULTS or notice.subject == subject else None


def _without_nodeslo(state: ClusterState) -> str:
    layer = f"the ConfigMap {CONFIG_MAP}" if state.config_map else "the default configuration"
    return f"there is no NodeSLO {state.node.metadata.name}; {layer}"


def _named(faults: Iterable[Notice]) -> str:
    names = sorted({fault.setting or fault.reason for fault in faults})
    more = len(names) - _MAX_FAULTS_NAMED
    return ", ".join(names[:_MAX_FAULTS_NAMED]) + (f" and {more} more" if more > 0 else "")
