"""What the leader keeps of the cluster's pods: the agents, and those on batch or mid resources."""

from collections.abc import Mapping

from msgspec import Struct, field

from koordlet.api.accounting import every_container
from koordlet.api.holdings import is_leaving
from koordlet.api.names import RECLAIMED_RESOURCES
from koordlet.api.objects import PodCondition, PodStatus
from koordlet.api.own_pod import AGENT_LABELS
from koordlet.api.quotas import Claim, ScopedPod


class _Condition(PodCondition, frozen=True):
    status: str = ""


class _Status(PodStatus, frozen=True):
    conditions: tuple[_Condition, ...] = ()


class WatchedPod(ScopedPod, frozen=True):
    status: _Status = field(default_factory=_Status)


class ReadyAgent(Struct, frozen=True, gc=False):
    node: str


class Borrower(Struct, frozen=True, gc=False):
    namespace: str
    node: str  # empty until it is bound, and once it is leaving
    claim: Claim

    @property
    def requests(self) -> Mapping[str, int]:
        return {name: self.claim.amounts[name] for name in RECLAIMED_RESOURCES if name in self.claim.amounts}


def kept(agent_namespace: str, pod: WatchedPod) -> ReadyAgent | Borrower | None:
    metadata = pod.metadata
    # Anybody can copy the label, so only the agents' own namespace counts.
    if metadata.namespace == agent_namespace and "koordlet" in map(metadata.labels.get, AGENT_LABELS):
        ready = any(each.type == "Ready" and each.status == "True" for each in pod.status.conditions)
        return ReadyAgent(pod.spec.node_name) if ready else None
    named = (*(each.resources.requests for each in every_container(pod)), pod.spec.overhead)
    if not any(name in amounts for amounts in named for name in RECLAIMED_RESOURCES):
        return None
    return Borrower(metadata.namespace, "" if is_leaving(pod) else pod.spec.node_name, Claim.of(pod))
