"""YuniKorn's queues beside the capacity that exists. These Structs are the JSON that `koordlet queues` prints."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

from koordlet.api.names import CPU
from koordlet.api.objects import Wire
from koordlet.api.quantity import show_amount
from koordlet.queues.yunikorn import responses
from koordlet.queues.yunikorn.responses import Tracker
from koordlet.queues.yunikorn.waits import WaitReasons

Resources = Mapping[str, int]
_Tree = TypeVar("_Tree", responses.Queue, responses.QueueUsage)


class QueueRow(Wire, frozen=True):
    name: str  # its full path
    state: str
    running_applications: int
    allocated: Resources
    pending: Resources
    guaranteed: Resources
    max: Resources
    overpromised: tuple[str, ...]  # the resources of which it promises more than exists


class ApplicationRow(Wire, frozen=True):
    name: str
    queue: str
    user: str
    state: str
    allocated: Resources
    pending: Resources
    reasons: tuple[str, ...]  # why it waits, or was rejected


class NodeRow(Wire, frozen=True):
    name: str
    schedulable: bool
    capacity: Resources
    allocated: Resources
    occupied: Resources
    available: Resources


class PartitionRow(Wire, frozen=True):
    name: str
    state: str
    capacity: Resources  # of its schedulable nodes
    queues: tuple[QueueRow, ...]  # each before its children
    applications: tuple[ApplicationRow, ...]  # those that wait first, oldest first
    nodes: tuple[NodeRow, ...]


class UsageRow(Wire, frozen=True):
    name: str
    queue: str
    used: Resources
    max: Resources


class YuniKornOverview(Wire, frozen=True):
    healthy: bool | None
    failed_checks: Mapping[str, str]
    partitions: tuple[PartitionRow, ...]
    users: tuple[UsageRow, ...]
    groups: tuple[UsageRow, ...]


def yunikorn_overview(reading: responses.Reading) -> tuple[YuniKornOverview, list[str]]:
    warnings: list[str] = []
    checks = reading.health.health_checks if reading.health else ()
    failed = {check.name: check.diagnosis_message for check in checks if not check.succeeded}
    overview = YuniKornOverview(
        reading.health.healthy if reading.health else None,
        failed,
        tuple(_partition(each, reading.users, warnings) for each in reading.partitions),
        tuple(_usage(reading.users)),
        tuple(_usage(reading.groups)),
    )
    return overview, [*warnings, *(f"YuniKorn fails its health check {name!r}: {why}" for name, why in failed.items())]


def _named(resources: Resources) -> dict[str, int]:
    """Translate YuniKorn's resource names to Kubernetes'."""
    return dict(sorted((CPU if name == "vcore" else name, amount) for name, amount in resources.items()))


def _flattened(root: _Tree) -> Iterator[_Tree]:
    """Yield each queue before its children, and those by name, as YuniKorn sends them in any order."""
    stack = [root]
    while stack:
        yield (top := stack.pop())
        stack += sorted(top.children, key=lambda child: child.path, reverse=True)


def _partition(read: responses.PartitionReading, users: Iterable[Tracker], warnings: list[str]) -> PartitionRow:
    name, queues = read.partition.name, list(_flattened(read.root))
    capacity: Counter[str] = Counter()
    for node in read.nodes:
        capacity.update(_named(node.capacity) if node.schedulable else {})
    excess = list(_overpromised(queues, capacity))
    warnings += [
        f"YuniKorn queue {path} in partition {name} {promise} {show_amount(resource, amount)} of {resource}, "
        f"but the schedulable nodes have {show_amount(resource, capacity[resource])}"
        for path, resource, promise, amount in excess
    ]
    flagged: dict[str, set[str]] = {}
    for path, resource, _, _ in excess:
        flagged.setdefault(path, set()).add(resource)
    limits = {(user.user_name, use.path): use for user in users if user.queues for use in _flattened(user.queues)}
    waits = WaitReasons(queues, read.nodes, limits)
    applications = sorted(read.applications, key=lambda app: (not app.requests, app.submission_time, app.id))
    return PartitionRow(
        name,
        read.partition.state,
        _named(capacity),
        tuple(_queue(queue, flagged.get(queue.path, ())) for queue in queues),
        tuple(_application(app, waits) for app in applications),
        tuple(map(_node, sorted(read.nodes, key=lambda node: node.id))),
    )


def _overpromised(queues: list[responses.Queue], capacity: Counter[str]) -> Iterator[tuple[str, str, str, int]]:
    """Yield path, resource, kind of promise and amount. Guarantees must hold all at once, a maximum only by itself."""
    promised: dict[str, Counter[str]] = {}
    for queue in reversed(queues):  # children first
        below = [promised.get(child.path, Counter()) for child in queue.children]
        own = Counter(_named(queue.guaranteed_resource))
        promised[queue.path] = own | sum(below, Counter())
        for resource, amount in promised[queue.path].items():
            reported_below = any(each[resource] == amount for each in below)
            if amount > capacity[resource] and not reported_below:
                promise = "is guaranteed" if amount == own[resource] else "has children that are together guaranteed"
                yield queue.path, resource, promise, amount
        # The root's maximum is no setting: it is the sum of all nodes, cordoned or not.
        for resource, amount in _named({} if queue is queues[0] else queue.max_resource).items():
            if amount > capacity[resource]:
                yield queue.path, resource, "may use up to", amount


def _queue(queue: responses.Queue, overpromised: Iterable[str]) -> QueueRow:
    amounts = (queue.allocated_resource, queue.pending_resource, queue.guaranteed_resource, queue.max_resource)
    allocated, pending, guaranteed, maximum = map(_named, amounts)
    flags = tuple(sorted(overpromised))
    return QueueRow(queue.path, queue.status, queue.running_apps, allocated, pending, guaranteed, maximum, flags)


def _application(app: responses.Application, waits: WaitReasons) -> ApplicationRow:
    used, pending = _named(app.used_resource), _named(app.pending_resource)
    return ApplicationRow(app.id, app.queue_name, app.user, app.application_state, used, pending, waits.reasons(app))


def _node(node: responses.Node) -> NodeRow:
    capacity, allocated, occupied, free = map(_named, (node.capacity, node.allocated, node.occupied, node.available))
    return NodeRow(node.id, node.schedulable, capacity, allocated, occupied, free)


def _usage(trackers: Iterable[Tracker]) -> Iterator[UsageRow]:
    """Yield the usage in leaf queues and wherever a limit is set. Other rows would only repeat their sums."""
    for tracker in sorted(trackers, key=lambda each: (each.user_name, each.group_name)):
        for use in _flattened(tracker.queues) if tracker.queues else ():
            if use.max_resources or (use.resource_usage and not use.children):
                name = tracker.user_name or tracker.group_name
                yield UsageRow(name, use.path, _named(use.resource_usage), _named(use.max_resources))
