"""Why pods found no room, in figures and in words."""

from collections.abc import Sequence

from msgspec import Struct

from koordlet.api.quantity import show_amount
from koordlet.api.reservations import POD_SLOTS
from koordlet.queues.room.packing import Need, Packing
from koordlet.queues.room.survey import Rooms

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
    """For each pod set, the scarcest resource first. A set that fits has none."""
    return [
        _shortages(need, missing, rooms | packing.changed) if missing else []
        for need, missing in zip(packing.needs, packing.missing, strict=True)
    ]


def describe(packing: Packing, short: Sequence[Sequence[Shortage]]) -> list[str]:
    """One sentence for each pod set that does not fit."""
    sentences = []
    for need, missing, lacks in zip(packing.needs, packing.missing, short, strict=True):
        if missing:
            causes = [_describe(shortage) for shortage in lacks]
            rules = list(need.eligible.excluded.items())
            if rules:
                named = ", ".join(f"{count} by {rule}" for rule, count in rules[:_MAX_RULES_NAMED])
                causes.append(f"nodes ruled out: {named}{', and more' if rules[_MAX_RULES_NAMED:] else ''}")
            why = "; ".join(causes) or "the cluster has no nodes"
            sentences.append(f"{need.name}: no room for {missing} of {need.count} pods: {why}.")
    return sentences


def _shortages(need: Need, missing: int, rooms: Rooms) -> list[Shortage]:
    eligible = [rooms[name] for name in need.eligible.names]
    holds = [hold for room in eligible for hold in room.holds]
    found = []
    for resource, amount in need.requests.items():
        free = [left for room in eligible if (left := room.free.get(resource, 0)) > 0]
        if lacking := len(eligible) - sum(left >= amount for left in free):
            reserved = sum(hold.left.get(resource, 0) for hold in holds)
            found.append(Shortage(resource, lacking, amount * missing, sum(free), max(free, default=0), reserved))
    return sorted(found, key=lambda shortage: -shortage.nodes)


def _describe(shortage: Shortage) -> str:
    needed, free, largest, reserved = (
        show_amount(shortage.resource, amount)
        for amount in (shortage.needed, shortage.free, shortage.largest, shortage.reserved)
    )
    figures = [f"{needed} needed", f"{free} free"]
    figures += [f"at most {largest} on one node"] * (shortage.largest < shortage.free)
    figures += [f"{reserved} in Reservations"] * (shortage.reserved > 0)
    what = "pod slots" if shortage.resource == POD_SLOTS else shortage.resource.removeprefix("kubernetes.io/")
    return f"short of {what} on {shortage.nodes} node{'s' * (shortage.nodes != 1)} ({', '.join(figures)})"
