"""What is free on each node, once pods and Reservations have theirs."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping

from msgspec import Struct

from koordlet.api.accounting import pod_requests
from koordlet.api.objects import Amounts, Metadata
from koordlet.api.reservations import POD_SLOTS, Reservation, reservation_uid, unclaimed
from koordlet.queues.objects.listed import ListedNode, ListedPod

# On the pods of a Workload that the admission check has passed: `<workload>/<pod set>`.
POD_SET = "koordlet.koordinator.sh/pod-set"
MAX_KEY_CHARS = 320  # longer than any true one, while an annotation may have 256 KiB

# What a node is taken to have of a DeviceClass's resource. Which devices belong to a class only the scheduler can tell.
UNCOUNTED = 2**127

PodSetKey = tuple[str, str]  # the namespace, and `<workload>/<pod set>`


def pod_set_key(workload: Metadata, pod_set: str) -> PodSetKey:
    return workload.namespace, f"{workload.name}/{pod_set}"


class PodInfo(Struct, frozen=True, gc=False):
    """All that is kept of an unfinished pod. One that is being deleted holds its room to the end."""

    node: str  # empty until it is bound
    requests: Amounts
    reservation: str = ""
    pod_set: PodSetKey | None = None
    has_anti_affinity: bool = False  # a required one


def pod_info(pod: ListedPod) -> PodInfo:
    metadata = pod.metadata
    # Kueue's own metadata comes first, as ours could have been copied from another job. Older releases set none.
    workload = metadata.annotations.get("kueue.x-k8s.io/workload")
    pod_set = metadata.labels.get("kueue.x-k8s.io/podset")
    key = f"{workload}/{pod_set}" if workload and pod_set else metadata.annotations.get(POD_SET)
    return PodInfo(
        pod.spec.node_name,
        pod_requests(pod),
        reservation_uid(pod)[:MAX_KEY_CHARS],
        (metadata.namespace, key[:MAX_KEY_CHARS]) if key and not metadata.deletion_timestamp else None,
        bool(pod.spec.affinity.pod_anti_affinity.required),
    )


class ReservationRoom(Struct, frozen=True):
    reservation: Reservation
    left: Mapping[str, int]
    used: bool  # by at least one owner


class NodeRoom(Struct, frozen=True):
    free: Mapping[str, int]  # pod slots too. Negative where capacity has fallen below what pods hold.
    reservations: tuple[ReservationRoom, ...] = ()


Rooms = dict[str, NodeRoom]


class Snapshot(Struct, frozen=True):
    nodes: Mapping[str, ListedNode]  # in the order of their names
    rooms: Rooms
    bound: Counter[PodSetKey]
    unbound: Counter[PodSetKey]
    wanted: Counter[str]  # by resource, how many unbound pods ask for it
    has_anti_affinity: bool
    of_device_classes: Collection[str]  # the resources that DeviceClasses provide


def build_snapshot(
    nodes: Iterable[ListedNode],
    reservations: Iterable[Reservation],
    pods: Iterable[PodInfo],
    of_device_classes: Collection[str] = (),
) -> Snapshot:
    """Work out what is free on each node. Pods are read once and not kept, so they can stream from the API server."""
    by_name = {node.metadata.name: node for node in sorted(nodes, key=lambda node: node.metadata.name)}
    free = {name: defaultdict(int, node.status.allocatable) for name, node in by_name.items()}
    active = [each for each in reservations if each.active and each.status.node_name in free]
    owners: dict[tuple[str, str], list[Amounts]] = defaultdict(list)
    bound: Counter[PodSetKey] = Counter()
    unbound: Counter[PodSetKey] = Counter()
    wanted: Counter[str] = Counter()
    has_anti_affinity = False
    for pod in pods:
        left = free.get(pod.node)
        if left is not None:
            left[POD_SLOTS] -= 1
            for resource, amount in pod.requests.items():
                left[resource] -= amount
            if pod.reservation:
                owners[pod.node, pod.reservation].append(pod.requests)
            has_anti_affinity |= pod.has_anti_affinity
        elif not pod.node:
            wanted.update(resource for resource, amount in pod.requests.items() if amount)
        if pod.pod_set:
            (unbound if left is None else bound)[pod.pod_set] += 1

    reserved: dict[str, list[ReservationRoom]] = defaultdict(list)
    for reservation in active:
        name = reservation.status.node_name
        inside = owners[name, reservation.metadata.uid]
        reserved[name].append(held := ReservationRoom(reservation, unclaimed(reservation, inside), bool(inside)))
        for resource, amount in held.left.items():
            free[name][resource] -= amount
    for name, node in by_name.items():
        # As for the scheduler, a node's own figure comes first.
        free[name].update((each, UNCOUNTED) for each in of_device_classes if not node.status.allocatable.get(each))
    rooms = {name: NodeRoom(left, tuple(reserved[name])) for name, left in free.items()}
    return Snapshot(by_name, rooms, bound, unbound, wanted, has_anti_affinity, of_device_classes)
