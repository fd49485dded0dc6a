"""Why pods found no room, in numbers and in words."""

from collections.abc import Sequence
from functools import partial

from msgspec import Struct

from koordlet.api.quantity import short_name, show_amount
from koordlet.api.reservations import POD_SLOTS
from koordlet.queues.room.packing import Packing, PodSetInfo
from koordlet.queues.room.snapshot import UNCOUNTED, Rooms

_MAX_RULES_NAMED = 4


class Shortage(Struct, frozen=True):
    """One resource, on the nodes that the pods may run on, after all that fit have been placed."""

    resource: str
    nodes: int  # that have too little for one more pod
    needed: int  # by the pods that have no room
    free: int
    largest: int  # the most that is free on one node
    reserved: int  # held by Reservations, and not in `free`


def shortages(packing: Packing, rooms: Rooms) -> list[list[Shortage]]:
    """Return each pod set's shortages, the scarcest resource first. A set that fits has none."""
    return [
        _shortages(info, missing, rooms | packing.changed) if missing else []
        for info, missing in zip(packing.infos, packing.missing, strict=True)
    ]


def describe(packing: Packing, short: Sequence[Sequence[Shortage]]) -> list[str]:
    """Return one sentence for each pod set that does not fit."""
    sentences = []
    for info, missing, lacking in zip(packing.infos, packing.missing, short, strict=True):
        if missing:
            causes = [_describe(shortage) for shortage in lacking]
            if rules := list(info.eligible.excluded.items()):
                named = ", ".join(f"{count} by {rule}" for rule, count in rules[:_MAX_RULES_NAMED])
                causes.append(f"nodes ruled out: {named}{', and more' if rules[_MAX_RULES_NAMED:] else ''}")
            why = "; ".join(causes) or "the cluster has no nodes"
            sentences.append(f"{info.name}: no room for {missing} of {info.count} pods: {why}.")
    return sentences


def _shortages(info: PodSetInfo, missing: int, rooms: Rooms) -> list[Shortage]:
    eligible = [rooms[name] for name in info.eligible.names]
    reservations = [each for room in eligible for each in room.reservations]
    found = []
    for resource, amount in info.requests.items():
        free = [left for room in eligible if (left := room.free.get(resource, 0)) > 0]
        lacking = len(eligible) - sum(left >= amount for left in free)
        if lacking and max(free, default=0) < UNCOUNTED // 2:
            reserved = sum(each.left.get(resource, 0) for each in reservations)
            found.append(Shortage(resource, lacking, amount * missing, sum(free), max(free, default=0), reserved))
    return sorted(found, key=lambda shortage: -shortage.nodes)


def _describe(shortage: Shortage) -> str:
    shown = partial(show_amount, shortage.resource)
    amounts = [f"{shown(shortage.needed)} needed", f"{shown(shortage.free)} free"]
    amounts += [f"at most {shown(shortage.largest)} on one node"] * (shortage.largest < shortage.free)
    amounts += [f"{shown(shortage.reserved)} in Reservations"] * (shortage.reserved > 0)
    what = "pod slots" if shortage.resource == POD_SLOTS else short_name(shortage.resource)
    return f"short of {what} on {shortage.nodes} node{'s' * (shortage.nodes != 1)} ({', '.join(amounts)})"
