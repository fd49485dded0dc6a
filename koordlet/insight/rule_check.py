"""Says what the author of a pod can take from its neighbours, under the node's annotationRules and gates."""

from koordlet.api import names
from koordlet.api.annotation_limits import restriction_notices
from koordlet.api.annotation_rules import DEFAULT_RULE, KEY
from koordlet.features.eviction import ranking
from koordlet.insight.documents import Check, Finding
from koordlet.insight.findings import ANNOTATIONS, checked
from koordlet.model.snapshot import Snapshot

_REMEDY = f"Unless you trust every pod's author, cap oomScore in {KEY}: docs/security.md has an example."
_TO_TRUST = f"If you trust its authors, allow its namespace in {KEY}: docs/migration.md has an example."
# What an annotation gives, and the gates of which it needs one.
_GAINS = {
    names.QOS_CLASS: ("choose its class", ()),
    names.CPU_BURST: ("pass its CPU limit", ("CPUBurst",)),
    names.MEMORY_QOS: ("protect its memory", ("CgroupReconcile",)),
    names.RESOURCE_STATUS: ("take CPUs out of the shared pool", ("CPUSetAllocator",)),
    names.POD_RESCTRL: ("leave its class's share of the cache", ("Resctrl",)),
    names.CPU_QOS: ("raise its group identity", ("GroupIdentity",)),
    names.BLKIO_QOS: ("set its own disk limits", ("BlkIOReconcile",)),
    names.EVICTION_POLICY: ("opt out of eviction", ranking.GATES),
    names.PAUSE: ("freeze its files", ()),
}


def check_rules(snapshot: Snapshot) -> Check:
    """What a rule gives the namespaces that it lists is the operator's choice. One for all is worth a word."""
    settings, gates = snapshot.settings, _working_gates(snapshot)
    rules = settings.own.annotation_rules
    last = next((position for position, rule in enumerate(rules) if rule.matches_all), None)
    rule = DEFAULT_RULE if last is None or settings.rules_lost else rules[last]
    anyone = "any pod" if last == 0 else "a pod in a namespace that no rule lists"
    gains = [
        gain
        for name, (gain, needed) in _GAINS.items()
        if rule.treatment(name) == "allow" and not (needed and gates.isdisjoint(needed))
    ]
    restricted = sum(bool(pod.annotations.restrictions) for pod in snapshot.pods)
    findings = [
        Finding("warning", str(notice), _TO_TRUST)
        for pod in snapshot.pods
        if any(each.by_default for each in pod.annotations.restrictions)
        for notice in restriction_notices(pod.pod, pod.annotations)
    ]
    detail = f"{restricted} of {len(snapshot.pods)} pods are restricted"
    detail += f", {len(findings)} of them by the default cap" if findings else ""
    if "OOMScoreAdj" in gates and rule.treatment(names.OOM_SCORE) == "allow":
        cause = f"{anyone} can set its OOM score to -1000, so that the OOM killer takes only its neighbours"
        findings.append(Finding("warning", cause, _REMEDY))
    return checked(ANNOTATIONS, f"{detail}; {anyone} can {', '.join(gains)}" if gains else detail, findings)


def _working_gates(snapshot: Snapshot) -> frozenset[str]:
    """Without those that are open by default, and idle here."""
    working = {"GroupIdentity": snapshot.kernel.anolis, "PressureGuard": snapshot.guarded}
    return frozenset(gate for gate in snapshot.gates if working.get(gate, True))
