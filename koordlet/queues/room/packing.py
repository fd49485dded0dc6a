"""Puts pod sets on nodes. Whatever it places has room; for one set, it places as many as can be."""

from collections import ChainMap
from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from koordlet.api.accounting import pod_requests
from koordlet.api.objects import Metadata
from koordlet.api.reservations import POD_SLOTS
from koordlet.queues.pod_sets import PlannedPodSet
from koordlet.queues.room.eligibility import Eligibility, Eligible
from koordlet.queues.room.snapshot import NodeRoom, ReservationRoom, Rooms


class PodSetInfo(Struct, frozen=True):
    """A pod set, as far as packing cares."""

    name: str
    count: int
    requests: Mapping[str, int]  # of one pod, with its pod slot and without zeros
    eligible: Eligible
    metadata: Metadata  # a Reservation matches its owners by this


def pod_set_info(pods: PlannedPodSet, eligibility: Eligibility) -> PodSetInfo:
    requests = {name: amount for name, amount in sorted(pod_requests(pods.pod).items()) if amount}
    return PodSetInfo(pods.name, pods.count, requests | {POD_SLOTS: 1}, eligibility.of(pods), pods.pod.metadata)


class Packing(Struct, frozen=True):
    infos: Sequence[PodSetInfo]
    placed: Sequence[Mapping[str, int]]  # for each pod set, how many pods go on which node
    changed: Rooms  # those nodes, with the pods on them

    @property
    def missing(self) -> list[int]:
        return [info.count - sum(nodes.values()) for info, nodes in zip(self.infos, self.placed, strict=True)]

    @property
    def fits(self) -> bool:
        return not any(self.missing)


def pack(infos: Sequence[PodSetInfo], rooms: Rooms) -> Packing:
    """Place pod sets. The one with the fewest places goes first, on the nodes that later sets would miss least."""
    slots = [_slots_by_node(info, rooms, limit=None if len(infos) > 1 else info.count) for info in infos]
    places = [sum(by_node.values()) for by_node in slots]
    order = sorted(range(len(infos)), key=lambda i: places[i])

    preferred: dict[int, list[str]] = {}
    worth: dict[str, float] = {}  # of a node to the later sets: how many of their pods it would take on average
    for i in reversed(order):
        preferred[i] = sorted(slots[i], key=lambda name: worth.get(name, 0) / slots[i][name])
        for name, count in slots[i].items():
            worth[name] = worth.get(name, 0) + count * infos[i].count / places[i] ** 2

    placed: list[dict[str, int]] = [{} for _ in infos]
    changed: Rooms = {}
    current = ChainMap(changed, rooms)
    for i in order:
        left = infos[i].count
        for name in preferred[i]:
            if not left:
                break
            count, current[name] = _place(infos[i], current[name], left)
            if count:
                placed[i][name] = count
                left -= count
    return Packing(infos, placed, changed)


def largest_count(infos: Sequence[PodSetInfo], index: int, rooms: Rooms) -> int:
    """Return the most pods of one set, short of all, with which every set was found to fit, or else 0."""
    low, high = 0, min(infos[index].count - 1, sum(_slots_by_node(infos[index], rooms, None).values()))
    if len(infos) == 1:
        return max(high, 0)
    while low < high:
        middle = (low + high + 1) // 2
        fewer = [replace(info, count=middle) if i == index else info for i, info in enumerate(infos)]
        low, high = (middle, high) if pack(fewer, rooms).fits else (low, middle - 1)
    return low


def _slots_by_node(info: PodSetInfo, rooms: Rooms, limit: int | None) -> dict[str, int]:
    """Count the pods that each node could take, leaving out full nodes. Stop once `limit` places are found."""
    slots: dict[str, int] = {}
    found = 0
    for name in info.eligible.names if info.count else ():
        room = rooms[name]
        if count := _place(info, room, info.count)[0] if room.reservations else _times(info.requests, room.free):
            slots[name] = count
            found += count
            if limit is not None and found >= limit:
                break
    return slots


def _times(requests: Mapping[str, int], available: Mapping[str, int]) -> int:
    return max(min([available.get(resource, 0) // amount for resource, amount in requests.items()]), 0)


def _place(info: PodSetInfo, room: NodeRoom, limit: int) -> tuple[int, NodeRoom]:
    """Place up to `limit` pods on one node: in the Reservations that they own first, and then in what is free."""
    free, reserved, placed = dict(room.free), [], 0
    for held in room.reservations:
        count = min(_times_within(info, held, free), limit - placed)
        if count:
            left = dict(held.left)
            for resource, amount in info.requests.items():
                from_reservation = min(left.get(resource, 0), amount * count)
                free[resource] = free.get(resource, 0) - (amount * count - from_reservation)
                if from_reservation:
                    left[resource] -= from_reservation
            placed += count
        reserved.append(ReservationRoom(held.reservation, left, used=True) if count else held)
    count = min(_times(info.requests, free), limit - placed)
    for resource, amount in info.requests.items():
        free[resource] = free.get(resource, 0) - amount * count
    return placed + count, NodeRoom(free, tuple(reserved))


def _times_within(info: PodSetInfo, held: ReservationRoom, free: Mapping[str, int]) -> int:
    """Count the pods that fit in a Reservation. An owner may draw on one Reservation, and on the node for the rest."""
    spec = held.reservation.spec
    if (spec.allocate_once and held.used) or not held.reservation.is_open_to(info.metadata):
        return 0
    available = {resource: held.left.get(resource, 0) + free.get(resource, 0) for resource in info.requests}
    if spec.allocate_policy == "Restricted":
        for name in available.keys() & held.left.keys() - {POD_SLOTS}:
            available[name] = min(available[name], held.left[name])
    count = _times(info.requests, available)
    return min(count, 1) if spec.allocate_once else count
