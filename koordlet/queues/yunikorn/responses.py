"""What YuniKorn's REST API answers, cut down to the fields in use. It leaves out whatever is empty or zero.

Resources are integers: `vcore` in millicores, all else in whole units.
"""

from collections.abc import Mapping

from msgspec import Struct, field

from koordlet.api.objects import Wire

_MaybeNested = Mapping[str, int | dict[str, int] | None]  # 1.5 and 1.6 send `{"Resources": {...}}`


class Partition(Wire, frozen=True):
    name: str
    state: str = ""


class Queue(Wire, frozen=True):
    path: str = field(name="queuename")
    status: str = ""
    max_resource: Mapping[str, int] = {}
    guaranteed_resource: Mapping[str, int] = {}
    allocated_resource: Mapping[str, int] = {}
    pending_resource: Mapping[str, int] = {}
    running_apps: int = 0
    max_running_apps: int = 0  # 0 is no limit
    allocating_accepted_apps: tuple[str, ...] = ()  # these hold placeholders, and count against that limit too
    children: tuple["Queue", ...] = ()


class LogEntry(Wire, frozen=True):
    message: str = ""
    last_occurrence: int = 0


class Ask(Wire, frozen=True):
    """A pod that has no node yet."""

    resource: Mapping[str, int] = {}
    placeholder: bool = False
    task_group_name: str = ""
    allocation_log: tuple[LogEntry, ...] = ()


class Application(Wire, frozen=True):
    id: str = field(name="applicationID")
    queue_name: str = ""
    application_state: str = ""
    user: str = ""
    submission_time: int = 0
    used_resource: Mapping[str, int] = {}
    pending_resource: Mapping[str, int] = {}
    requests: tuple[Ask, ...] = ()
    rejected_message: str = ""


class Node(Wire, frozen=True):
    id: str = field(name="nodeID")
    schedulable: bool = False
    capacity: Mapping[str, int] = {}
    allocated: Mapping[str, int] = {}
    occupied: Mapping[str, int] = {}  # by other schedulers' pods
    available: Mapping[str, int] = {}  # negative once the capacity has shrunk below what pods hold


class QueueUsage(Wire, frozen=True):
    path: str = field(name="queuePath")
    sent_usage: _MaybeNested = field(default={}, name="resourceUsage")
    sent_max: _MaybeNested = field(default={}, name="maxResources")
    running_applications: tuple[str, ...] = ()
    max_applications: int = 0
    children: tuple["QueueUsage", ...] = ()

    @property
    def resource_usage(self) -> Mapping[str, int]:
        return _flat(self.sent_usage)

    @property
    def max_resources(self) -> Mapping[str, int]:
        return _flat(self.sent_max)


def _flat(sent: _MaybeNested) -> Mapping[str, int]:
    nested = sent.get("Resources")
    return nested if isinstance(nested, dict) else {name: n for name, n in sent.items() if isinstance(n, int)}


class Tracker(Wire, frozen=True):
    """The usage of one user or one group."""

    user_name: str = ""
    group_name: str = ""
    queues: QueueUsage | None = None


class HealthCheck(Struct, frozen=True, rename="pascal"):
    succeeded: bool
    name: str = ""
    diagnosis_message: str = ""


class Health(Struct, frozen=True, rename="pascal"):
    healthy: bool
    health_checks: tuple[HealthCheck, ...] = ()


class PartitionReading(Struct, frozen=True):
    partition: Partition
    root: Queue
    applications: tuple[Application, ...]  # active and rejected
    nodes: tuple[Node, ...]


class Reading(Struct, frozen=True):
    partitions: tuple[PartitionReading, ...]
    users: tuple[Tracker, ...]
    groups: tuple[Tracker, ...]
    health: Health | None  # None before the first check, and if checks are off
