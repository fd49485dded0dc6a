"""Kueue's Workloads, flavors, checks and queues. One type reads both v1beta2 and v1beta1."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Annotated

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from koordlet.api.accounting import defaulted, pod_requests
from koordlet.api.objects import Amounts, Metadata, Named, PartialObject, Present, Wire
from koordlet.api.quantity import parse_amount
from koordlet.queues.objects.templates import Taint, Template, Toleration

GROUP = "kueue.x-k8s.io"
VERSIONS = ("v1beta2", "v1beta1")  # the preferred one first

# The states of an admission check.
PENDING, READY, RETRY, REJECTED = "Pending", "Ready", "Retry", "Rejected"

Count = Annotated[int, Meta(ge=0, le=2**31 - 1)]
Time = Annotated[datetime, Meta(tz=True)]
_EPOCH = datetime.fromtimestamp(0, UTC)


class VersionedMetadata(Metadata, frozen=True):
    resource_version: str = ""
    generation: int = 0


class Condition(Wire, frozen=True):
    type: str
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: Time = _EPOCH


def find_condition(conditions: tuple[Condition, ...], kind: str) -> Condition | None:
    return next((each for each in conditions if each.type == kind), None)


def true_condition(conditions: tuple[Condition, ...], kind: str) -> Condition | None:
    return next((each for each in conditions if each.type == kind and each.status == "True"), None)


class PodSet(Wire, frozen=True):
    template: Template
    name: str = "main"
    count: Count = 1
    min_count: Count | None = None  # with it, Kueue may admit fewer than `count`


class WorkloadSpec(Wire, frozen=True):
    pod_sets: tuple[PodSet, ...]
    queue_name: str = ""
    priority: int = 0
    active: bool = True


class Assignment(Wire, frozen=True):
    name: str = "main"
    flavors: Mapping[str, str] = {}  # by resource
    resource_usage: Amounts = field(default_factory=Amounts)  # of all its pods
    count: Count | None = None
    topology_assignment: Present | None = None


class Admission(Wire, frozen=True):
    cluster_queue: str = ""
    pod_set_assignments: tuple[Assignment, ...] = ()


class PodSetUpdate(Wire, frozen=True, omit_defaults=True):
    name: str
    labels: Mapping[str, str] = {}
    annotations: Mapping[str, str] = {}
    node_selector: Mapping[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()


class CheckState(Wire, frozen=True):
    name: str
    state: str = PENDING
    message: str = ""
    last_transition_time: Time = _EPOCH
    pod_set_updates: tuple[PodSetUpdate, ...] = ()


class Reclaimable(Wire, frozen=True):
    name: str
    count: Count


class WorkloadStatus(Wire, frozen=True):
    conditions: tuple[Condition, ...] = ()
    admission: Admission | None = None
    admission_checks: tuple[CheckState, ...] = ()
    reclaimable_pods: tuple[Reclaimable, ...] = ()


class PodSetUsage(Struct, frozen=True):
    """What Kueue charges for one pod set."""

    name: str
    count: int  # without the reclaimable pods
    requests: Mapping[str, int]  # of one pod
    flavors: Mapping[str, str]  # by resource; empty until quota is reserved

    @property
    def total(self) -> dict[str, int]:
        return {resource: amount * self.count for resource, amount in self.requests.items()}


class Workload(PartialObject, frozen=True):
    metadata: VersionedMetadata
    spec: WorkloadSpec
    status: WorkloadStatus = WorkloadStatus()

    @property
    def of_plain_pods(self) -> bool:
        """Return whether pods own it. Its templates are then copies of pods that have passed every webhook."""
        return any(owner.kind == "Pod" for owner in self.metadata.owner_references)

    def holds(self, kind: str) -> Condition | None:
        """Return a condition, such as `QuotaReserved`, `Admitted`, `Evicted` or `Finished`, if it is True."""
        return true_condition(self.status.conditions, kind)

    @property
    def queue_order(self) -> tuple[int, datetime, str]:
        """Return a key that sorts the head of the queue first. One sent back by a check or timeout loses its place."""
        evicted = self.holds("Evicted")
        sent_back = evicted if evicted and evicted.reason in ("AdmissionCheck", "PodsReadyTimeout") else None
        since = sent_back.last_transition_time if sent_back else self.metadata.creation_timestamp
        return -self.spec.priority, since or _EPOCH, self.metadata.uid

    def assignment(self, pod_set: str) -> Assignment | None:
        assignments = self.status.admission.pod_set_assignments if self.status.admission else ()
        return next((each for each in assignments if each.name == pod_set), None)

    def usage(self) -> list[PodSetUsage]:
        """Return each pod set's usage, in order: from the admission if there is one, and else from the template."""
        reclaimable = {each.name: each.count for each in self.status.reclaimable_pods}
        usages = []
        for pod_set in self.spec.pod_sets:
            count = max(pod_set.count - reclaimable.get(pod_set.name, 0), 0)
            if assigned := self.assignment(pod_set.name):
                admitted = pod_set.count if assigned.count is None else assigned.count
                requests = {name: total // max(admitted, 1) for name, total in assigned.resource_usage.items()}
                usages.append(PodSetUsage(pod_set.name, min(count, admitted), requests, assigned.flavors))
            else:
                # Unlike the API server, Kueue lets a pod-level limit stand in even where containers have requests.
                spec = replace(pod_set.template.spec, resources=defaulted(pod_set.template.spec.resources))
                usages.append(PodSetUsage(pod_set.name, count, pod_requests(Template(spec).pod()), {}))
        return usages


class FlavorSpec(Wire, frozen=True):
    node_labels: Mapping[str, str] = {}
    node_taints: tuple[Taint, ...] = ()  # a pod set must tolerate these to be given the flavor
    tolerations: tuple[Toleration, ...] = ()


class ResourceFlavor(Wire, frozen=True):
    metadata: Metadata
    spec: FlavorSpec = FlavorSpec()


class CheckSpec(Wire, frozen=True):
    controller_name: str = ""


class CheckStatus(Wire, frozen=True):
    conditions: tuple[Condition, ...] = ()


class AdmissionCheck(Wire, frozen=True):
    metadata: VersionedMetadata
    spec: CheckSpec = CheckSpec()
    status: CheckStatus = CheckStatus()


class ResourceAmounts(Wire, frozen=True):
    name: str  # the resource, which gives the quantities their unit
    nominal_quota: str | int = 0  # in a spec
    total: str | int = 0  # in a status

    def __post_init__(self) -> None:
        for quantity in (self.nominal_quota, self.total):
            parse_amount(self.name, quantity)


class FlavorAmounts(Wire, frozen=True):
    name: str
    resources: tuple[ResourceAmounts, ...] = ()


class ResourceGroup(Wire, frozen=True):
    flavors: tuple[FlavorAmounts, ...] = ()


class CheckStrategy(Wire, frozen=True):
    admission_checks: tuple[Named, ...] = ()


class ClusterQueueSpec(Wire, frozen=True):
    resource_groups: tuple[ResourceGroup, ...] = ()
    cohort_name: str = ""
    cohort: str = ""  # its name in v1beta1
    admission_checks_strategy: CheckStrategy = CheckStrategy()
    admission_checks: tuple[str, ...] = ()  # v1beta1 has this short form too
    stop_policy: str = "None"

    @property
    def checks(self) -> tuple[str, ...]:
        return (*self.admission_checks, *(rule.name for rule in self.admission_checks_strategy.admission_checks))

    def quotas(self) -> Iterator[tuple[str, str, int]]:
        """Yield each flavor, resource and nominal quota."""
        for flavor in (flavor for group in self.resource_groups for flavor in group.flavors):
            for quota in flavor.resources:
                yield flavor.name, quota.name, parse_amount(quota.name, quota.nominal_quota)


class QueueStatus(Wire, frozen=True):
    conditions: tuple[Condition, ...] = ()
    pending_workloads: int = 0
    reserving_workloads: int = 0  # the admitted ones too
    admitted_workloads: int = 0
    flavors_reservation: tuple[FlavorAmounts, ...] = ()

    def reserved(self) -> dict[tuple[str, str], int]:
        """Return the reserved amounts by flavor and resource."""
        return {
            (flavor.name, each.name): parse_amount(each.name, each.total)
            for flavor in self.flavors_reservation
            for each in flavor.resources
        }


class ClusterQueue(Wire, frozen=True):
    """A ClusterQueue, or a Cohort, which may hold quota of its own in the same form."""

    metadata: Metadata
    spec: ClusterQueueSpec = ClusterQueueSpec()
    status: QueueStatus = QueueStatus()


class FlavorResources(Wire, frozen=True):
    name: str
    resources: tuple[Named, ...] = ()


class FlavorGroup(Wire, frozen=True):
    flavors: tuple[FlavorResources, ...] = ()

    @property
    def resources(self) -> set[str]:
        return {each.name for flavor in self.flavors for each in flavor.resources}


class QueueRulesSpec(Wire, frozen=True):
    resource_groups: tuple[FlavorGroup, ...] = ()
    queueing_strategy: str = ""


class QueueRules(Wire, frozen=True):
    """A ClusterQueue without its amounts, so that one that cannot be parsed does not hide its flavors and strategy."""

    metadata: Metadata
    spec: QueueRulesSpec = QueueRulesSpec()


class LocalQueueSpec(Wire, frozen=True):
    cluster_queue: str = ""
    stop_policy: str = "None"


class LocalQueueRules(PartialObject, frozen=True):
    spec: LocalQueueSpec = LocalQueueSpec()


class LocalQueue(LocalQueueRules, frozen=True):
    status: QueueStatus = QueueStatus()
