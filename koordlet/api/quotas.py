"""ResourceQuotas, and what a pod counts for in one. Kubernetes itself counts no `kubernetes.io/` resource."""

from collections.abc import Mapping

from msgspec import Struct, field

from koordlet.api.accounting import account
from koordlet.api.classes import KubeQos
from koordlet.api.names import RECLAIMED_RESOURCES
from koordlet.api.objects import Amounts, Metadata, Pod, PodSpec, Present, Wire
from koordlet.api.selectors import Requirement

# As for `cpu`, a key without a prefix stands for the requests.
RECLAIMED_KEYS = frozenset(prefix + name for prefix in ("", "requests.", "limits.") for name in RECLAIMED_RESOURCES)


class ScopeRequirement(Wire, frozen=True):
    scope_name: str
    operator: str = "Exists"
    values: tuple[str, ...] = ()


class ScopeSelector(Wire, frozen=True):
    match_expressions: tuple[ScopeRequirement, ...] = ()


class QuotaSpec(Wire, frozen=True):
    hard: Amounts = field(default_factory=Amounts)
    scopes: tuple[str, ...] = ()
    scope_selector: ScopeSelector = ScopeSelector()

    def covers(self, scopes: Mapping[str, str]) -> bool:
        """Return whether a pod with these `scopes_of` counts here."""
        wanted = (*map(ScopeRequirement, self.scopes), *self.scope_selector.match_expressions)
        return all(Requirement(each.scope_name, each.operator, each.values).holds(scopes) for each in wanted)


class QuotaStatus(Wire, frozen=True):
    used: Amounts = field(default_factory=Amounts)


class VersionedMetadata(Metadata, frozen=True):
    resource_version: str = ""


class ResourceQuota(Wire, frozen=True):
    metadata: VersionedMetadata
    spec: QuotaSpec = field(default_factory=QuotaSpec)
    status: QuotaStatus = field(default_factory=QuotaStatus)

    @property
    def caps(self) -> dict[str, int]:
        """Return its bounds on batch and mid resources."""
        return {key: amount for key, amount in self.spec.hard.items() if key in RECLAIMED_KEYS}


class _Term(Wire, frozen=True):
    namespaces: tuple[str, ...] = ()
    namespace_selector: Present | None = None


class _WeightedTerm(Wire, frozen=True):
    pod_affinity_term: _Term = _Term()


class _Terms(Wire, frozen=True):
    required: tuple[_Term, ...] = field(default=(), name="requiredDuringSchedulingIgnoredDuringExecution")
    preferred: tuple[_WeightedTerm, ...] = field(default=(), name="preferredDuringSchedulingIgnoredDuringExecution")


class _Affinity(Wire, frozen=True):
    pod_affinity: _Terms = _Terms()
    pod_anti_affinity: _Terms = _Terms()


class ScopedSpec(PodSpec, frozen=True):
    priority_class_name: str = ""
    active_deadline_seconds: int | None = None
    affinity: _Affinity = _Affinity()


class ScopedPod(Pod, frozen=True):
    """A pod with the fields by which a quota's scopes select."""

    spec: ScopedSpec


class Claim(Struct, frozen=True, gc=False):
    """What one pod counts for."""

    uid: str
    scopes: Mapping[str, str]
    amounts: Mapping[str, int]  # under each key by which a quota may name them

    @classmethod
    def of(cls, pod: ScopedPod) -> "Claim":
        total = account(pod).total
        lists = (("", total.requests), ("requests.", total.requests), ("limits.", total.limits))
        amounts = {prefix + name: n for prefix, each in lists for name in RECLAIMED_RESOURCES if (n := each.get(name))}
        return cls(pod.metadata.uid, scopes_of(pod), amounts)

    def against(self, quota: ResourceQuota) -> dict[str, int]:
        keys = quota.spec.hard if quota.spec.covers(self.scopes) else ()
        return {key: amount for key, amount in self.amounts.items() if key in keys}


def scopes_of(pod: ScopedPod) -> dict[str, str]:
    """Return the scopes that the pod is in, as labels for a quota to select."""
    spec = pod.spec
    scopes = {
        "NotTerminating" if spec.active_deadline_seconds is None else "Terminating": "",
        "BestEffort" if account(pod).kube_qos is KubeQos.BEST_EFFORT else "NotBestEffort": "",
    }
    if spec.priority_class_name:
        scopes["PriorityClass"] = spec.priority_class_name
    for kind in (spec.affinity.pod_affinity, spec.affinity.pod_anti_affinity):
        terms = (*kind.required, *(each.pod_affinity_term for each in kind.preferred))
        if any(term.namespaces or term.namespace_selector is not None for term in terms):
            scopes["CrossNamespacePodAffinity"] = ""
    return scopes
