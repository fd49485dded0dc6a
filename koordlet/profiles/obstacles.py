"""Why a pod must stay as it is: it belongs to its node, or the API server or a kubelet would refuse the result."""

from collections.abc import Iterator

from koordlet.api import names
from koordlet.api.accounting import every_container
from koordlet.api.names import CPU, MEMORY, RECLAIMED_RESOURCES
from koordlet.api.objects import Pod
from koordlet.api.own_pod import SYSTEM_CRITICAL_PRIORITY
from koordlet.api.quotas import ScopedPod, scopes_of
from koordlet.profiles.patches import Json
from koordlet.profiles.surroundings import Namespace
from koordlet.profiles.translation import Tier

_MUST_SPECIFY = frozenset(prefix + name for prefix in ("", "requests.", "limits.") for name in (CPU, MEMORY))


def to_any_change(pod: Pod) -> Iterator[str]:
    if any(owner.kind == "DaemonSet" for owner in pod.metadata.owner_references):
        yield "a DaemonSet's pod must run on its node, whether or not anything is idle there"
    if pod.spec.priority >= SYSTEM_CRITICAL_PRIORITY:
        yield "it has a system-critical priority"


def in_the_pod(document: Json, pod: Pod, tier: Tier) -> Iterator[str]:
    spec = document["spec"]
    named = {name for each in every_container(pod) for name in (*each.resources.requests, *each.resources.limits)}
    if pod.spec.resources.requests or pod.spec.resources.limits:
        yield "its pod-level resources cannot be batch or mid ones"
    if any(name.startswith("hugepages-") for name in named):
        yield "huge pages need native cpu or memory beside them"
    if others := sorted(named.intersection(RECLAIMED_RESOURCES).difference(tier.values())):
        yield f"it asks for {others[0]} itself"
    if pod.spec.node_name:
        yield "it names its node, whose kubelet would reject it while too little is idle"
    if "windows" in ((spec.get("os") or {}).get("name"), (spec.get("nodeSelector") or {}).get("kubernetes.io/os")):
        yield "Windows nodes lend nothing"


def in_the_namespace(moved: ScopedPod, namespace: Namespace, *, tenant_policy: bool) -> Iterator[str]:
    if tenant_policy and namespace.labels.get(names.BATCH) not in ("allowed", "all"):
        yield f"the tenant policy would refuse it, as its namespace lacks the label {names.BATCH}=allowed"
    for limit_range in namespace.limit_ranges:
        for item in (item for item in limit_range.spec.limits if item.type in ("Container", "Pod")):
            for name in sorted({CPU, MEMORY} & {*item.min, *item.max, *item.max_limit_request_ratio}):
                yield f"LimitRange {limit_range.metadata.name} has a min, max or ratio for {name}, and would refuse it"
    for quota in namespace.quotas:
        if (keys := sorted(_MUST_SPECIFY.intersection(quota.spec.hard))) and quota.spec.covers(scopes_of(moved)):
            remedy = "the scope NotBestEffort would exempt batch pods"
            yield f"ResourceQuota {quota.metadata.name} refuses a pod without {keys[0]}; {remedy}"
