"""The flavors that a queue could give to a pod set that has none yet. Quota plays no part here."""

from collections.abc import Collection, Iterator, Mapping
from itertools import islice, product

from msgspec import Struct
from msgspec.structs import replace

from koordlet.queues.objects.kueue import ResourceFlavor
from koordlet.queues.objects.kueue_queues import ClusterQueue
from koordlet.queues.pod_sets import PlannedPodSet
from koordlet.queues.room.eligibility import Eligibility
from koordlet.queues.room.packing import pack, pod_set_info
from koordlet.queues.room.snapshot import Rooms

MAX_CHOICES = 64


class Queue(Struct, frozen=True):
    cluster_queue: ClusterQueue
    flavors: Mapping[str, ResourceFlavor]

    def uncovered(self, resources: Collection[str]) -> list[str]:
        """Return the resources for which it has no quota. Kueue's settings may rename or ignore them."""
        return sorted(set(resources) - {resource for _flavor, resource, _quota in self.cluster_queue.spec.quotas()})

    def assign(
        self, pods: PlannedPodSet, resources: Collection[str], eligibility: Eligibility, rooms: Rooms
    ) -> PlannedPodSet:
        """Assign the first flavors, in the queue's order, with room for the whole set, or else those with the most."""
        options = (replace(pods, flavors=choice) for choice in islice(self._choices(pods, resources), MAX_CHOICES))
        excluded = replace(pods, excluded_by=f"the flavors of ClusterQueue {self.cluster_queue.metadata.name}")
        return min(options, key=lambda each: pack([pod_set_info(each, eligibility)], rooms).missing, default=excluded)

    def _choices(self, pods: PlannedPodSet, resources: Collection[str]) -> Iterator[tuple[ResourceFlavor, ...]]:
        """Yield each choice of one flavor from every group of resources that the pods ask for."""
        usable = {name: flavor for name, flavor in self.flavors.items() if _tolerates(pods, flavor)}
        groups = [
            [usable[each.name] for each in group.flavors if each.name in usable]
            for group in self.cluster_queue.spec.resource_groups
            if any(quota.name in resources for each in group.flavors for quota in each.resources)
        ]
        return product(*groups)


def _tolerates(pods: PlannedPodSet, flavor: ResourceFlavor) -> bool:
    tolerations = (*pods.pod.spec.tolerations, *flavor.spec.tolerations)
    taints = (taint for taint in flavor.spec.node_taints if taint.effect != "PreferNoSchedule")
    return all(any(toleration.tolerates(taint) for toleration in tolerations) for taint in taints)
