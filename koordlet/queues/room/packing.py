"""Puts pod sets on nodes. Whatever it places has room; for one set, it places as many as can be."""

from collections import ChainMap
from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from koordlet.api.accounting import pod_requests
from koordlet.api.objects import Metadata
from koordlet.api.reservations import POD_SLOTS
from koordlet.queues.demands import Demand
from koordlet.queues.room.eligibility import Eligibility, Eligible
from koordlet.queues.room.survey import Hold, NodeRoom, Rooms


class Need(Struct, frozen=True):
    """A pod set, as far as packing cares."""

    name: str
    count: int
    requests: Mapping[str, int]  # of one pod, with its pod slot and without zeros
    eligible: Eligible
    metadata: Metadata  # by which a Reservation knows its owners


def need_of(demand: Demand, eligibility: Eligibility) -> Need:
    requests = {name: amount for name, amount in sorted(pod_requests(demand.pod).items()) if amount}
    return Need(demand.name, demand.count, requests | {POD_SLOTS: 1}, eligibility.of(demand), demand.pod.metadata)


class Packing(Struct, frozen=True):
    needs: Sequence[Need]
    placed: Sequence[Mapping[str, int]]  # for each need, how many pods go on which node
    changed: Rooms  # those nodes, with the pods on them

    @property
    def missing(self) -> list[int]:
        return [need.count - sum(nodes.values()) for need, nodes in zip(self.needs, self.placed, strict=True)]

    @property
    def fits(self) -> bool:
        return not any(self.missing)


def pack(needs: Sequence[Need], rooms: Rooms) -> Packing:
    """The set with the fewest places goes first, and takes the nodes that the sets after it would miss least."""
    slots = [_slots_by_node(need, rooms, most=None if len(needs) > 1 else need.count) for need in needs]
    places = [sum(by_node.values()) for by_node in slots]
    order = sorted(range(len(needs)), key=lambda i: places[i])

    preferred: dict[int, list[str]] = {}
    worth: dict[str, float] = {}  # of a node to the later sets: how many of their pods it would take on average
    for i in reversed(order):
        preferred[i] = sorted(slots[i], key=lambda name: worth.get(name, 0) / slots[i][name])
        for name, count in slots[i].items():
            worth[name] = worth.get(name, 0) + count * needs[i].count / places[i] ** 2

    placed: list[dict[str, int]] = [{} for _ in needs]
    changed: Rooms = {}
    current = ChainMap(changed, rooms)
    for i in order:
        left = needs[i].count
        for name in preferred[i]:
            if not left:
                break
            count, current[name] = _place(needs[i], current[name], left)
            if count:
                placed[i][name] = count
                left -= count
    return Packing(needs, placed, changed)


def largest_count(needs: Sequence[Need], index: int, rooms: Rooms) -> int:
    """The most pods of one set, short of all, with which every set was found to fit. 0 if there is no such count."""
    low, high = 0, min(needs[index].count - 1, sum(_slots_by_node(needs[index], rooms, None).values()))
    if len(needs) == 1:
        return max(high, 0)
    while low < high:
        middle = (low + high + 1) // 2
        fewer = [replace(need, count=middle) if i == index else need for i, need in enumerate(needs)]
        low, high = (middle, high) if pack(fewer, rooms).fits else (low, middle - 1)
    return low


def _slots_by_node(need: Need, rooms: Rooms, most: int | None) -> dict[str, int]:
    """How many of these pods each node could take, leaving out the full ones. It stops once it has found `most`."""
    slots: dict[str, int] = {}
    found = 0
    for name in need.eligible.names if need.count else ():
        room = rooms[name]
        if count := _place(need, room, need.count)[0] if room.holds else _times(need.requests, room.free):
            slots[name] = count
            found += count
            if most is not None and found >= most:
                break
    return slots


def _times(requests: Mapping[str, int], available: Mapping[str, int]) -> int:
    return max(min([available.get(resource, 0) // amount for resource, amount in requests.items()]), 0)


def _place(need: Need, room: NodeRoom, most: int) -> tuple[int, NodeRoom]:
    """Up to `most` pods on one node: into the Reservations that they own first, and then into what is free."""
    free, holds, placed = dict(room.free), [], 0
    for hold in room.holds:
        count = min(_times_within(need, hold, free), most - placed)
        if count:
            left = dict(hold.left)
            for resource, amount in need.requests.items():
                from_hold = min(left.get(resource, 0), amount * count)
                free[resource] = free.get(resource, 0) - (amount * count - from_hold)
                if from_hold:
                    left[resource] -= from_hold
            placed += count
        holds.append(Hold(hold.reservation, left, used=True) if count else hold)
    count = min(_times(need.requests, free), most - placed)
    for resource, amount in need.requests.items():
        free[resource] = free.get(resource, 0) - amount * count
    return placed + count, NodeRoom(free, tuple(holds))


def _times_within(need: Need, hold: Hold, free: Mapping[str, int]) -> int:
    """An owner may draw on one Reservation, and on the node for the rest."""
    spec = hold.reservation.spec
    if (spec.allocate_once and hold.used) or not hold.reservation.is_open_to(need.metadata):
        return 0
    available = {resource: hold.left.get(resource, 0) + free.get(resource, 0) for resource in need.requests}
    if spec.allocate_policy == "Restricted":
        available |= {
            name: min(available[name], hold.left[name]) for name in available.keys() & hold.left.keys() - {POD_SLOTS}
        }
    count = _times(need.requests, available)
    return min(count, 1) if spec.allocate_once else count
