"""What the enforcer did, or would do."""

from enum import StrEnum

from msgspec import Struct


class Result(StrEnum):
    PLANNED = "planned"
    DONE = "done"
    REFUSED = "refused"


class Write(Struct, frozen=True):
    path: str
    old: str
    new: str
    policy: str
    reason: str
    owner: str = ""  # for people: `namespace/pod/container`, a tier or a resctrl group
    result: Result = Result.PLANNED
    repair: bool = False  # someone else had written over our value
    routine: bool = False  # ...on a QoS tier, which the kubelet resets every minute
    took_s: float = 0

    @property
    def file(self) -> str:
        return self.path.rpartition("/")[2]


class FileReview(Struct, frozen=True):
    """One file as it stands. Values are spelt as the knob's file on cgroup v2 spells them."""

    cgroup: str
    file: str
    original: str
    present: str
    wanted: str | None = None  # None if nobody wishes for it
    policies: tuple[str, ...] = ()
    reason: str = ""
