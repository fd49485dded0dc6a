"""The flavors that a queue could give to a pod set that has none yet. Quota plays no part here."""

from collections.abc import Iterator, Mapping
from itertools import islice, product

from msgspec.structs import replace

from koordlet.api.accounting import pod_requests
from koordlet.queues.demands import Demand
from koordlet.queues.eligibility import Eligibility
from koordlet.queues.kueue import ResourceFlavor
from koordlet.queues.overview_objects import ClusterQueue
from koordlet.queues.packing import need_of, pack
from koordlet.queues.room import Rooms

MAX_CHOICES = 64


def with_flavors(
    demand: Demand, queue: ClusterQueue, flavors: Mapping[str, ResourceFlavor], eligibility: Eligibility, rooms: Rooms
) -> Demand | None:
    """In the queue's order, the first choice with room for the whole set, or else the one with the most."""
    options = (replace(demand, flavors=choice) for choice in islice(_choices(demand, queue, flavors), MAX_CHOICES))
    return min(options, key=lambda option: pack([need_of(option, eligibility)], rooms).missing, default=None)


def uncovered(demand: Demand, queue: ClusterQueue) -> list[str]:
    """The resources for which the queue has no quota. Kueue's settings may rename or ignore them."""
    covered = {resource for _flavor, resource, _quota in queue.spec.quotas()}
    return sorted(
        resource for resource, amount in pod_requests(demand.pod).items() if amount and resource not in covered
    )


def _choices(
    demand: Demand, queue: ClusterQueue, flavors: Mapping[str, ResourceFlavor]
) -> Iterator[tuple[ResourceFlavor, ...]]:
    """One flavor from each group of resources that the pods ask for."""
    requests = pod_requests(demand.pod)
    groups = [
        [
            flavors[each.name]
            for each in group.flavors
            if each.name in flavors and _tolerates(demand, flavors[each.name])
        ]
        for group in queue.spec.resource_groups
        if any(quota.name in requests for each in group.flavors for quota in each.resources)
    ]
    return product(*groups)


def _tolerates(demand: Demand, flavor: ResourceFlavor) -> bool:
    tolerations = (*demand.pod.spec.tolerations, *flavor.spec.tolerations)
    taints = (taint for taint in flavor.spec.node_taints if taint.effect != "PreferNoSchedule")
    return all(any(toleration.tolerates(taint) for toleration in tolerations) for taint in taints)
