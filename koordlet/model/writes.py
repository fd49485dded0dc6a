"""What the enforcer did, or would do."""

from enum import Enum, StrEnum, auto

from msgspec import Struct

from koordlet.model.snapshot import PodView


class Result(StrEnum):
    PLANNED = "planned"
    DONE = "done"
    REFUSED = "refused"


class OwnerKind(Enum):
    POD = auto()
    TIER = auto()
    CGROUP = auto()  # known only by its folder, as a host application or a deleted pod is
    RESCTRL_GROUP = auto()
    NODE = auto()


class Owner(Struct, frozen=True, gc=False):
    kind: OwnerKind
    name: str = ""
    namespace: str = ""
    container: str = ""
    sandbox: bool = False

    @classmethod
    def of_pod(cls, pod: PodView, cgroup: str) -> "Owner":
        metadata, sandbox = pod.pod.metadata, cgroup in pod.sandboxes
        container = next((each.name for each in pod.containers if cgroup in each.cgroups), "")
        return cls(OwnerKind.POD, metadata.name, metadata.namespace or "default", container, sandbox)

    def __str__(self) -> str:
        if self.kind is not OwnerKind.POD:
            return "the node" if self.kind is OwnerKind.NODE else self.name
        part = f"/{self.container}" if self.container else " (sandbox)" if self.sandbox else ""
        return f"{self.namespace}/{self.name}{part}"


class Write(Struct, frozen=True):
    path: str
    old: str
    new: str
    policy: str
    reason: str
    owner: Owner
    result: Result = Result.PLANNED
    repair: bool = False  # someone else had overwritten our value
    routine: bool = False  # a repair on a QoS tier, which the kubelet resets every minute
    took_s: float = 0

    @property
    def file(self) -> str:
        return self.path.rpartition("/")[2]


class FileReview(Struct, frozen=True):
    """The state of one file. Values are formatted as on cgroup v2."""

    cgroup: str  # empty for a setting of the whole node
    file: str
    original: str
    present: str
    wanted: str | None = None  # None if no policy has a target for it
    policies: tuple[str, ...] = ()
    reason: str = ""
