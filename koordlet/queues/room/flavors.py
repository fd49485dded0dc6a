"""The flavors that a queue could give to a pod set that has none yet. Quota plays no part here."""

from collections.abc import Collection, Iterator, Mapping
from itertools import islice, product

from msgspec import Struct
from msgspec.structs import replace

from koordlet.queues.demands import Demand
from koordlet.queues.objects.kueue import ResourceFlavor
from koordlet.queues.objects.kueue_queues import ClusterQueue
from koordlet.queues.room.eligibility import Eligibility
from koordlet.queues.room.packing import need_of, pack
from koordlet.queues.room.survey import Rooms

MAX_CHOICES = 64


class Queue(Struct, frozen=True):
    cluster_queue: ClusterQueue
    flavors: Mapping[str, ResourceFlavor]

    def uncovered(self, resources: Collection[str]) -> list[str]:
        """Those for which it has no quota. Kueue's settings may rename or ignore them."""
        return sorted(set(resources) - {resource for _flavor, resource, _quota in self.cluster_queue.spec.quotas()})

    def assign(self, demand: Demand, resources: Collection[str], eligibility: Eligibility, rooms: Rooms) -> Demand:
        """In the queue's order, the first choice with room for the whole set, or else the one with the most."""
        options = (replace(demand, flavors=choice) for choice in islice(self._choices(demand, resources), MAX_CHOICES))
        barred = replace(demand, barred_by=f"the flavors of ClusterQueue {self.cluster_queue.metadata.name}")
        return min(options, key=lambda option: pack([need_of(option, eligibility)], rooms).missing, default=barred)

    def _choices(self, demand: Demand, resources: Collection[str]) -> Iterator[tuple[ResourceFlavor, ...]]:
        """One flavor from each group of resources that the pods ask for."""
        usable = {name: flavor for name, flavor in self.flavors.items() if _tolerates(demand, flavor)}
        groups = [
            [usable[each.name] for each in group.flavors if each.name in usable]
            for group in self.cluster_queue.spec.resource_groups
            if any(quota.name in resources for each in group.flavors for quota in each.resources)
        ]
        return product(*groups)


def _tolerates(demand: Demand, flavor: ResourceFlavor) -> bool:
    tolerations = (*demand.pod.spec.tolerations, *flavor.spec.tolerations)
    taints = (taint for taint in flavor.spec.node_taints if taint.effect != "PreferNoSchedule")
    return all(any(toleration.tolerates(taint) for toleration in tolerations) for taint in taints)
