"""Which nodes a pod may run on at all, however full they are."""

from collections import Counter
from collections.abc import Mapping

import msgspec
from msgspec import Struct

from koordlet.api.errors import InputError
from koordlet.api.selectors import NodeSelector
from koordlet.queues.objects.listed import ListedNode
from koordlet.queues.objects.templates import Taint, Toleration
from koordlet.queues.pod_sets import PlannedPodSet

# Each is tried on every node, and a pod's author chooses how many there are.
MAX_RULES = 128
MAX_VALUES = 10_000

_CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")
# The DaemonSet controller adds these to its pods.
_OF_DAEMONS = (
    *(Toleration(f"node.kubernetes.io/{key}", "Exists", effect="NoExecute") for key in ("not-ready", "unreachable")),
    *(
        Toleration(f"node.kubernetes.io/{key}", "Exists", effect="NoSchedule")
        for key in ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable")
    ),
)


class Eligible(Struct, frozen=True):
    names: tuple[str, ...]
    excluded: Mapping[str, int]  # how many of the other nodes, by the first rule that keeps the pod off


class _Rules(Struct, frozen=True):
    node_name: str
    labels: Mapping[str, Mapping[str, str]]  # by who asks for them
    affinity: NodeSelector | None
    tolerations: tuple[Toleration, ...]

    def excluded_by(self, name: str, node: ListedNode) -> str:
        labels = node.metadata.labels
        if self.node_name not in ("", name):
            return "nodeName"
        for origin, wanted in self.labels.items():
            if not wanted.items() <= labels.items():
                return origin
        if self.affinity and not self.affinity.matches(name, labels):
            return "node affinity"
        # A pod that names its node never meets the scheduler, and the kubelet checks only NoExecute.
        effects = ("NoExecute",) if self.node_name else ("NoSchedule", "NoExecute")
        for taint in (_CORDON, *node.spec.taints) if node.spec.unschedulable else node.spec.taints:
            if taint.effect in effects and not any(each.tolerates(taint) for each in self.tolerations):
                return "cordon" if taint.key == _CORDON.key else f"taint {taint.key}"
        return ""


class Eligibility:
    """Filters nodes for pod sets. It caches the results, as the pod sets in a queue mostly share their rules."""

    def __init__(self, nodes: Mapping[str, ListedNode]) -> None:
        self._nodes = nodes
        self._cache: dict[bytes, Eligible] = {}

    def of(self, planned: PlannedPodSet) -> Eligible:
        if planned.excluded_by:
            return Eligible((), {planned.excluded_by: len(self._nodes)})
        spec = planned.pod.spec
        labels = {f"flavor {flavor.metadata.name}": flavor.spec.node_labels for flavor in planned.flavors}
        tolerations = (*spec.tolerations, *(each for flavor in planned.flavors for each in flavor.spec.tolerations))
        tolerations += _OF_DAEMONS if planned.on_each_node else ()
        affinity = spec.affinity.node_affinity.required
        rules = _Rules(spec.node_name, {"node selector": spec.node_selector, **labels}, affinity, tolerations)
        key = msgspec.json.encode(rules)
        if key not in self._cache:
            _check_size(rules, planned.name)
            reasons = {name: rules.excluded_by(name, node) for name, node in self._nodes.items()}
            names = tuple(name for name, reason in reasons.items() if not reason)
            self._cache[key] = Eligible(names, dict(Counter(filter(None, reasons.values())).most_common()))
        return self._cache[key]


def _check_size(rules: _Rules, pod_set: str) -> None:
    terms = rules.affinity.node_selector_terms if rules.affinity else ()
    requirements = [each for term in terms for each in (*term.match_expressions, *term.match_fields)]
    too_many = max(len(terms), len(requirements)) + len(rules.tolerations) > MAX_RULES
    if too_many or sum(len(each.values) for each in requirements) > MAX_VALUES:
        raise InputError(
            f"pod set {pod_set} has more than {MAX_RULES} tolerations and node affinity requirements, "
            f"or more than {MAX_VALUES} values in them"
        )
