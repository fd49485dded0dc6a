"""Kueue's quota beside the capacity that exists."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from koordlet.api.objects import Wire
from koordlet.api.quantity import show_amount
from koordlet.queues.objects.kueue import ResourceFlavor
from koordlet.queues.objects.kueue_queues import ClusterQueue
from koordlet.queues.objects.listed import NodeWithConditions


class Share(Wire, frozen=True):
    kind: str  # ClusterQueue or Cohort
    name: str
    quota: int
    reserved: int


class QuotaRow(Wire, frozen=True):
    flavor: str
    resource: str
    quota: int
    reserved: int
    capacity: int
    overpromised: bool
    shares: tuple[Share, ...]


class Capacity:
    """What the schedulable nodes have allocatable, by flavor."""

    def __init__(self, nodes: Iterable[NodeWithConditions], flavors: Iterable[ResourceFlavor]) -> None:
        self._nodes = [node for node in nodes if node.schedulable]
        self.nodes_of = {flavor.metadata.name: self._labelled(flavor.spec.node_labels) for flavor in flavors}

    def total(self, nodes: Iterable[int], resource: str) -> int:
        return sum(self._nodes[node].status.allocatable.get(resource, 0) for node in nodes)

    def having(self, flavor: str, resource: str) -> frozenset[int]:
        nodes = self.nodes_of.get(flavor, ())
        return frozenset(node for node in nodes if self._nodes[node].status.allocatable.get(resource))

    def _labelled(self, labels: Mapping[str, str]) -> list[int]:
        return [place for place, node in enumerate(self._nodes) if labels.items() <= node.metadata.labels.items()]


def quota_rows(
    holders: Mapping[str, Sequence[ClusterQueue]], capacity: Capacity
) -> tuple[tuple[QuotaRow, ...], list[str]]:
    """Return the rows and their warnings. `holders` maps a kind to its objects."""
    shares: dict[str, dict[str, list[Share]]] = {}  # by resource, then by flavor
    for kind, queues in holders.items():
        for queue in queues:
            reserved = queue.status.reserved()
            for flavor, resource, quota in queue.spec.quotas():
                share = Share(kind, queue.metadata.name, quota, reserved.get((flavor, resource), 0))
                shares.setdefault(resource, {}).setdefault(flavor, []).append(share)
    rows, warnings = [], []
    for resource, by_flavor in sorted(shares.items()):
        quotas = {flavor: sum(share.quota for share in each) for flavor, each in sorted(by_flavor.items())}
        excess = list(_overpromised(resource, quotas, capacity))
        warnings += [_warning(resource, flavors, quotas, exists, capacity) for flavors, exists in excess]
        for flavor, quota in quotas.items():
            exists = capacity.total(capacity.having(flavor, resource), resource)
            held, flagged = sum(share.reserved for share in by_flavor[flavor]), any(flavor in f for f, _ in excess)
            rows.append(QuotaRow(flavor, resource, quota, held, exists, flagged, tuple(by_flavor[flavor])))
    return tuple(sorted(rows, key=lambda row: (row.flavor, row.resource))), list(dict.fromkeys(warnings))


def _overpromised(resource: str, quotas: Mapping[str, int], capacity: Capacity) -> Iterator[tuple[list[str], int]]:
    """Yield flavors whose quota exceeds their nodes' capacity, alone or together, with that capacity."""
    nodes = {flavor: capacity.having(flavor, resource) for flavor, quota in quotas.items() if quota}
    exists = {flavor: capacity.total(own, resource) for flavor, own in nodes.items()}
    yield from (([flavor], exists[flavor]) for flavor in nodes if quotas[flavor] > exists[flavor])
    reported: set[str] = set()
    for pool in sorted(dict.fromkeys([*nodes.values(), frozenset[int]().union(*nodes.values())]), key=len):
        inside = [flavor for flavor, own in nodes.items() if own and own <= pool]
        # What is above a flavor's own nodes has been reported, and must not put blame on its neighbours.
        claimed, pooled = sum(min(quotas[flavor], exists[flavor]) for flavor in inside), capacity.total(pool, resource)
        if claimed > pooled and reported.isdisjoint(inside):
            reported.update(inside)
            yield inside, pooled


def _warning(resource: str, flavors: list[str], quotas: Mapping[str, int], exists: int, capacity: Capacity) -> str:
    if flavors[0] not in capacity.nodes_of:
        return f"Kueue has quota in flavor {flavors[0]}, but there is no such ResourceFlavor"
    where = f"flavor {flavors[0]}" if len(flavors) == 1 else f"flavors {', '.join(flavors)}, which share nodes"
    promised, found = show_amount(resource, sum(quotas[flavor] for flavor in flavors)), show_amount(resource, exists)
    return f"Kueue promises {promised} of {resource} in {where}, but the schedulable nodes have {found}"
