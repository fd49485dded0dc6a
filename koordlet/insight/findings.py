"""Turns the agent's notices into a cause and a remedy, and says which check each belongs to."""

import re
from collections.abc import Iterable

from koordlet.api.annotation_limits import RESTRICTED
from koordlet.api.notices import Notice, Reason
from koordlet.insight.documents import Check, Finding, Severity

CGROUPS, RUNTIME, KERNEL, MOUNTS, NRI = "cgroups", "runtime", "kernel", "mounts", "NRI"
RBAC, CRDS, OBJECTS, SETTINGS, PODS, FILES, RIVALS = "RBAC", "CRDs", "objects", "settings", "pods", "files", "rivals"
ANNOTATIONS = "annotations"

_SEE_LOG = "See the agent's log."
_APPLY_AGAIN = "Correct it and apply it again. `koordlet validate` checks a file beforehand."
_MEND_OBJECT = "Correct the object or its file."
# By a notice's reason: its check, how bad it is, and the remedy unless the notice has its own.
_KINDS: dict[str, tuple[str, Severity, str]] = {
    Reason.HOST_UNUSABLE: (MOUNTS, "error", "Check the DaemonSet's volumes and the --*-dir flags."),
    Reason.JOURNAL_UNWRITABLE: (MOUNTS, "error", "Make room in --state-dir."),
    Reason.JOURNAL_DAMAGED: (MOUNTS, "warning", "Replace the pods that ran then: some of their originals may be lost."),
    Reason.CHECKPOINT_UNREADABLE: (MOUNTS, "warning", "None is needed: the predictor learns anew."),
    Reason.AUDIT_UNWRITABLE: (MOUNTS, "error", "Mount a writable folder at --audit-log-dir."),
    Reason.CHECKPOINT_NOT_WRITTEN: (MOUNTS, "warning", "Mount a writable folder at --prediction-checkpoint-filepath."),
    Reason.CONTAINERS_NOT_FOUND: (RUNTIME, "error", "Give the kubelet and the runtime the same cgroup driver."),
    Reason.NRI_UNAVAILABLE: (NRI, "warning", "Check that NRI is enabled in the runtime, and see the runtime's log."),
    Reason.FORBIDDEN: (RBAC, "error", "Apply the roles in deploy/ again."),
    Reason.MISSING_CRD: (CRDS, "warning", "Apply config/crd/nodeslo.yaml."),
    Reason.CLUSTER_UNUSABLE: (OBJECTS, "error", "Check the way to the API server, or the folder of manifests."),
    Reason.API_UNAVAILABLE: (OBJECTS, "error", "Check the way from this node to the API server."),
    Reason.API_ERROR: (OBJECTS, "error", "Check the agent's credentials, and the API server's log."),
    Reason.NODE_NOT_FOUND: (OBJECTS, "error", "Set NODE_NAME to this node's name."),
    Reason.INVALID_MANIFEST: (OBJECTS, "error", _MEND_OBJECT),
    Reason.INVALID_OBJECT: (OBJECTS, "error", _MEND_OBJECT),
    Reason.DUPLICATE_OBJECT: (OBJECTS, "warning", "Remove one of the two."),
    Reason.CAPACITY_NOT_PUBLISHED: (OBJECTS, "warning", "Check the way from this node to the API server."),
    Reason.INVALID_SETTING: (SETTINGS, "error", _APPLY_AGAIN),
    Reason.UNKNOWN_SETTING: (SETTINGS, "error", _APPLY_AGAIN),
    Reason.UNSUPPORTED_SETTING: (
        SETTINGS,
        "error",
        "Remove the setting for this node, or give the node what it needs.",
    ),
    Reason.NOT_IMPLEMENTED: (SETTINGS, "error", "Remove it from the agent's flags."),
    Reason.PAUSED: (SETTINGS, "warning", "Remove the annotation when the emergency is over."),
    RESTRICTED: (PODS, "warning", "Ask for less in the pod's template, or allow it in annotationRules."),
    Reason.BATCH_CPU_TOO_SMALL: (PODS, "warning", "Write millicores in the pod's template, and replace the pod."),
    Reason.BATCH_POD_OUTSIDE_BEST_EFFORT: (
        PODS,
        "warning",
        "Remove cpu and memory from the pod's template, or its LimitRange.",
    ),
    Reason.NO_CAPACITY: (FILES, "error", "Check --proc-root-dir, and that the kubelet reports the Node's capacity."),
    Reason.EVICTION_CANNOT_HELP: (FILES, "warning", "Raise the threshold, or lighten the node's other load."),
    Reason.EVICTION_NOT_JUDGED: (FILES, "note", "Ask beside a running agent, which has the samples."),
    Reason.REPORT_NOT_SENT: (OBJECTS, "error", "Check the agent's rights, and the API server's log."),
    Reason.COLLECTOR_FAILED: (
        FILES,
        "error",
        "Check that the agent can read it: see its mounts and its --*-dir flags.",
    ),
    Reason.FILE_UNREADABLE: (FILES, "error", "Check that the agent runs as root, and can read the file."),
    Reason.WRITE_REFUSED: (FILES, "error", "Compare the wanted and present values in `koordlet explain`."),
    Reason.POLICY_FAILED: (FILES, "error", "This is a bug: report it with the traceback in the agent's log."),
}
# These say that a setting works, with a catch.
_CAVEATS = {
    "memory.high": "Upgrade to Linux 5.9 or later, or set throttlingPercent to 0.",
    "memory protection under a cgroup root": "Set memory.min and memory.low on that cgroup too.",
}
_ADVICE = re.compile(r"(?<=[.?]) (?=[A-Z][a-z]+[ ,])")


def check_of(notice: Notice) -> str:
    name = _KINDS.get(notice.reason, (FILES,))[0]
    return PODS if _of_a_pod(notice) and name in (SETTINGS, OBJECTS) else name


def finding_of(notice: Notice) -> Finding:
    _, severity, remedy = _KINDS.get(notice.reason, (FILES, "warning", _SEE_LOG))
    if _of_a_pod(notice):
        # Its author's text is no advice, and its author's mistake fails no node.
        return Finding(severity if notice.reason == Reason.WRITE_REFUSED else "warning", str(notice), remedy)
    if notice.setting in _CAVEATS:
        severity, remedy = "warning", _CAVEATS[notice.setting]
    if notice.reason == Reason.UNSUPPORTED_SETTING and (gate := notice.about):  # it is closed
        remedy = f"Start the agent with --feature-gates={gate}=true (the chart's featureGates), or remove the setting."
    cause, *advice = _ADVICE.split(str(notice), maxsplit=1)
    return Finding(severity, cause.removesuffix("."), advice[0].removesuffix(".") + "." if advice else remedy)


def checked(name: str, detail: str, findings: Iterable[Finding] = ()) -> Check:
    found = tuple(dict.fromkeys(findings))
    severities = {finding.severity for finding in found}
    return Check(
        name, "no" if "error" in severities else "partly" if "warning" in severities else "works", detail, found
    )


def _of_a_pod(notice: Notice) -> bool:
    return notice.subject is not None and notice.subject.kind == "Pod"
