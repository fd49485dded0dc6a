"""What the admission check keeps of the objects that it watches across the cluster."""

from msgspec.structs import replace

from koordlet.api.reservations import AFFINITY, Reservation
from koordlet.api.trimming import only
from koordlet.queues.objects.kueue import PodSet, Workload
from koordlet.queues.objects.listed import ListedNode
from koordlet.queues.pod_sets import REQUIRED_TOPOLOGY
from koordlet.queues.room.snapshot import MAX_KEY_CHARS, POD_SET


def trimmed_node(node: ListedNode) -> ListedNode:
    return replace(node, metadata=replace(node.metadata, annotations={}))


def trimmed_reservation(whole: Reservation) -> Reservation | None:
    return replace(whole, metadata=replace(whole.metadata, annotations={})) if whole.active else None


def trimmed_workload(workload: Workload) -> Workload:
    spec = replace(workload.spec, pod_sets=tuple(map(_trimmed_pod_set, workload.spec.pod_sets)))
    return replace(workload, metadata=replace(workload.metadata, labels={}, annotations={}), spec=spec)


def _trimmed_pod_set(pod_set: PodSet) -> PodSet:
    """Keep all labels, as a Reservation may select its owners by any."""
    template = pod_set.template
    annotations = only(template.metadata.annotations, (POD_SET, AFFINITY, REQUIRED_TOPOLOGY), MAX_KEY_CHARS)
    return replace(pod_set, template=replace(template, metadata=replace(template.metadata, annotations=annotations)))
