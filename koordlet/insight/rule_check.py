"""Says what the author of a pod can take from its neighbours, under the node's annotationRules and gates."""

from koordlet.api import names
from koordlet.api.annotation_rules import KEY, AnnotationRule
from koordlet.insight.documents import Check, Finding
from koordlet.insight.findings import ANNOTATIONS, checked
from koordlet.model.snapshot import Snapshot
from koordlet.policies import standings

_REMEDY = f"Unless you trust every pod's author, cap oomScore in {KEY}: docs/security.md has an example."
_NO_RULE = AnnotationRule(("*",), "allow")
# What an annotation gives, and the gates of which it needs one.
_GAINS = {
    names.QOS_CLASS: ("choose its class", ()),
    names.CPU_BURST: ("pass its CPU limit", ("CPUBurst",)),
    names.MEMORY_QOS: ("protect its memory", ("CgroupReconcile",)),
    names.RESOURCE_STATUS: ("take CPUs out of the shared pool", ("CPUSetAllocator",)),
    names.POD_RESCTRL: ("leave its class's share of the cache", ("Resctrl",)),
    names.CPU_QOS: ("raise its group identity", ("GroupIdentity",)),
    names.BLKIO_QOS: ("set its own disk limits", ("BlkIOReconcile",)),
    names.EVICTION_POLICY: ("opt out of eviction", standings.GATES),
    names.PAUSE: ("freeze its files", ()),
}


def check_rules(snapshot: Snapshot) -> Check:
    """In a namespace that no rule names. What a rule gives those that it names is the operator's choice."""
    rules = snapshot.settings.own.annotation_rules
    last = next((position for position, rule in enumerate(rules) if rule.matches_all), None)
    rule = _NO_RULE if last is None else rules[last]
    anyone = "any pod" if not rules or last == 0 else "a pod in a namespace that no rule names"
    gates = _working_gates(snapshot)
    gains = [
        gain
        for name, (gain, needed) in _GAINS.items()
        if rule.treatment(name) == "allow" and not (needed and gates.isdisjoint(needed))
    ]
    restricted = sum(bool(pod.annotations.restrictions) for pod in snapshot.pods)
    detail = f"{KEY} restrict {restricted} of {len(snapshot.pods)} pods" if rules else f"there are no {KEY}"
    findings = []
    if "OOMScoreAdj" in gates and rule.treatment(names.OOM_SCORE) == "allow":
        cause = f"{anyone} can set its OOM score to -1000, so that the OOM killer takes only its neighbours"
        findings.append(Finding("warning", cause, _REMEDY))
    return checked(ANNOTATIONS, f"{detail}; {anyone} can {', '.join(gains)}" if gains else detail, findings)


def _working_gates(snapshot: Snapshot) -> frozenset[str]:
    """Without those that are open by default, and idle here."""
    working = {"GroupIdentity": snapshot.kernel.anolis, "PressureGuard": snapshot.settings.own.pressure_guard.enable}
    return frozenset(gate for gate in snapshot.gates if working.get(gate, True))
