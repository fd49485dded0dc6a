"""Kueue's queues, in v1beta2 and v1beta1."""

from collections.abc import Iterator

from koordlet.api.objects import Metadata, Named, Wire, object_key
from koordlet.api.quantity import parse_amount
from koordlet.queues.objects.kueue import Condition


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
    queueing_strategy: str = ""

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


class LocalQueueSpec(Wire, frozen=True):
    cluster_queue: str = ""
    stop_policy: str = "None"


class LocalQueue(Wire, frozen=True):
    metadata: Metadata
    spec: LocalQueueSpec = LocalQueueSpec()
    status: QueueStatus = QueueStatus()

    @property
    def key(self) -> str:
        return object_key(self.metadata.namespace, self.metadata.name)
