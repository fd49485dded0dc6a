"""Puts pod sets on nodes. Whatever it places has room; for one set, it places as many as can be."""

from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from koordlet.api.accounting import pod_requests
from koordlet.api.objects import Metadata
from koordlet.api.reservations import POD_SLOTS
from koordlet.queues.pod_sets import PlannedPodSet
from koordlet.queues.room.eligibility import Eligibility, Eligible
from koordlet.queues.room.snapshot import NodeRoom, ReservationRoom, Rooms

# The search for a smaller count settles for what it has found once it has packed so many pairs of a set and a node.
_SEARCH_PAIRS = 250_000


class PodSetInfo(Struct, frozen=True):
    """A pod set, as far as packing cares."""

    name: str
    count: int
    requests: Mapping[str, int]  # of one pod, with its pod slot and without zeros
    eligible: Eligible
    metadata: Metadata  # a Reservation matches its owners by this
    one_per_node: bool = False


def pod_set_info(pods: PlannedPodSet, eligibility: Eligibility) -> PodSetInfo:
    requests = {name: amount for name, amount in sorted(pod_requests(pods.pod).items()) if amount}
    eligible = eligibility.of(pods)
    count = len(eligible.names) if pods.on_each_node else pods.count
    return PodSetInfo(pods.name, count, requests | {POD_SLOTS: 1}, eligible, pods.pod.metadata, pods.on_each_node)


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
    return _pack(infos, rooms, slots)


def _pack(infos: Sequence[PodSetInfo], rooms: Rooms, slots: Sequence[Mapping[str, int]]) -> Packing:
    places = [sum(by_node.values()) for by_node in slots]
    order = sorted(range(len(infos)), key=lambda i: (not infos[i].one_per_node, places[i]))

    preferred: dict[int, list[str]] = {}
    worth: dict[str, float] = {}  # of a node to the later sets: how many of their pods it would take on average
    for i in reversed(order):
        preferred[i] = sorted(slots[i], key=lambda name: worth.get(name, 0) / slots[i][name])
        for name, count in slots[i].items():
            worth[name] = worth.get(name, 0) + count * infos[i].count / places[i] ** 2

    placed: list[dict[str, int]] = [{} for _ in infos]
    changed: Rooms = {}
    for i in order:
        info, left = infos[i], infos[i].count
        for name in preferred[i]:
            if not left:
                break
            room = changed.get(name) or rooms[name]
            if not (room.reservations or _has_room(info.requests, room.free)):
                continue
            count, changed[name] = _place(info, room, 1 if info.one_per_node else left)
            if count:
                placed[i][name] = count
                left -= count
    return Packing(infos, placed, changed)


def largest_count(infos: Sequence[PodSetInfo], index: int, rooms: Rooms) -> int:
    """Return the most pods of one set, short of all, with which every set was found to fit, or else 0."""
    own = infos[index]
    low, high = 0, min(own.count - 1, most_by_totals(infos, rooms)[index])
    if high < 1:
        return 0
    slots = [_slots_by_node(info, rooms, None) for info in infos]
    high = min(high, sum(slots[index].values()))
    if len(infos) == 1:
        return high

    def with_count(count: int) -> Packing:
        fewer = replace(own, count=count)
        slots[index] = _slots_by_node(fewer, rooms, None)
        return _pack([*infos[:index], fewer, *infos[index + 1 :]], rooms, slots)

    if not (others := with_count(0)).fits:
        return 0
    # What the other sets leave is mostly the answer, so the search starts there.
    guess = min(sum(_slots_by_node(own, rooms | others.changed, None).values()), high)
    tries = _SEARCH_PAIRS // sum(map(len, slots), len(own.eligible.names))
    while low < high and (tries > 0 or not low):
        tries -= 1
        count = next((each for each in (guess, guess + 1) if low < each <= high), (low + high + 1) // 2)
        low, high = (count, high) if with_count(count).fits else (low, count - 1)
    return low


def most_by_totals(infos: Sequence[PodSetInfo], rooms: Rooms) -> list[int]:
    """Bound each set's count without packing: by what the others would leave if all nodes were one."""
    spare: Counter[str] = Counter()
    for room in rooms.values():
        for part in (room.free, *(held.left for held in room.reservations)):
            spare.update({resource: amount for resource, amount in part.items() if amount > 0})
    for info in infos:
        spare.subtract({resource: amount * info.count for resource, amount in info.requests.items()})
    return [info.count + min(spare[name] // amount for name, amount in info.requests.items()) for info in infos]


def _slots_by_node(info: PodSetInfo, rooms: Rooms, limit: int | None) -> dict[str, int]:
    """Count the pods that each node could take, leaving out full nodes. Stop once `limit` places are found."""
    slots: dict[str, int] = {}
    found = 0
    for name in info.eligible.names if info.count else ():
        room = rooms[name]
        if count := _place(info, room, info.count)[0] if room.reservations else _times(info.requests, room.free):
            slots[name] = 1 if info.one_per_node else count
            found += slots[name]
            if limit is not None and found >= limit:
                break
    return slots


def _has_room(requests: Mapping[str, int], available: Mapping[str, int]) -> bool:
    for resource, amount in requests.items():  # noqa: SIM110 (a generator takes twice as long)
        if available.get(resource, 0) < amount:
            return False
    return True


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
