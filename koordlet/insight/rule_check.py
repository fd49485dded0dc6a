"""Says what the author of a pod can take from its neighbours, under the node's annotationRules and gates."""

from koordlet.api import names
from koordlet.api.annotation_limits import restriction_notices
from koordlet.api.annotation_rules import DEFAULT_RULE, KEY
from koordlet.api.notices import Notice
from koordlet.features import FEATURES
from koordlet.insight.documents import Check, Finding
from koordlet.insight.findings import ANNOTATIONS, checked
from koordlet.model.feature import Privilege
from koordlet.model.snapshot import Snapshot

_TO_TRUST = f"If you trust its authors, allow its namespace in {KEY}: docs/migration.md has an example."
_CLASS, _PAUSE = Privilege(names.QOS_CLASS, "choose its class"), Privilege(names.PAUSE, "freeze its files")


def check_rules(snapshot: Snapshot) -> tuple[Check, list[Notice]]:
    """Return the check, and the notices that it accounts for.

    What a rule allows in the namespaces that it lists is the operator's choice, so only a catch-all is reported.
    """
    rules = snapshot.settings.own.annotation_rules
    last = next((position for position, rule in enumerate(rules) if rule.matches_all), None)
    rule = DEFAULT_RULE if last is None or snapshot.settings.rules_lost else rules[last]
    anyone = "any pod" if last == 0 else "a pod in a namespace that no rule lists"
    declared = (each for feature in FEATURES if feature.gate_names & snapshot.gates for each in feature.privileges)
    allowed = [p for p in (_CLASS, *declared, _PAUSE) if rule.treatment(p.annotation) == "allow" and p.works(snapshot)]
    capped = [pod for pod in snapshot.pods if any(each.by_default for each in pod.annotations.restrictions)]
    notices = [notice for pod in capped for notice in restriction_notices(pod.pod, pod.annotations)]

    restricted = sum(bool(pod.annotations.restrictions) for pod in snapshot.pods)
    detail = f"{restricted} of {len(snapshot.pods)} pods are restricted"
    detail += f", {len(notices)} of them by the default cap" if notices else ""
    if harmless := dict.fromkeys(each.gives for each in allowed if not each.remedy):
        detail += f"; {anyone} can {', '.join(harmless)}"
    findings = [Finding("warning", str(notice), _TO_TRUST) for notice in notices]
    findings += (Finding("warning", f"{anyone} can {each.gives}", each.remedy) for each in allowed if each.remedy)
    return checked(ANNOTATIONS, detail, findings), notices
