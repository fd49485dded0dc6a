"""What a feature asks of the Eviction API, and how that went."""

from collections.abc import Mapping
from enum import StrEnum

from msgspec import Struct

from koordlet.api.gangs import Gang
from koordlet.api.notices import Notice, Reason, Subject


class Eviction(Struct, frozen=True):
    pod: Subject
    policy: str  # the gate
    reason: str
    grace_s: int
    figures: Mapping[str, float] = {}  # the measurements that led to it; each name carries its unit
    gang: Gang | None = None  # the one that it breaks, which the next rounds must know after the pod has left
    killed: bool = False  # it ends whatever the answer, so a pod that may not be evicted is marked as disrupted
    only_mark: bool = False  # no eviction is asked for


class Verdict(StrEnum):
    PENDING = "pending"
    EVICTED = "evicted"
    GONE = "gone"  # the pod had left already
    REFUSED = "refused"  # by a disruption budget or an admission rule: another pod may still go
    FAILED = "failed"  # the API server is out of reach, or lets the agent evict nobody
    REPORTED = "reported"  # in a dry run, or with nobody to send it to


class Attempt(Struct, frozen=True):
    eviction: Eviction
    verdict: Verdict
    at_s: float  # monotonic; of the verdict
    cause: str = ""
    repeated: bool = False  # the attempt before it failed of the same cause

    @property
    def notice(self) -> Notice:
        """The notice for the pod's Event, under upstream's reasons."""
        eviction = self.eviction
        if self.cause:
            message = f"{eviction.policy} cannot evict it: {self.cause}. {eviction.reason}"
            return Notice(Reason.EVICT_POD_FAIL, message, eviction.pod)
        return Notice(Reason.EVICT_POD_SUCCESS, f"evicted by {eviction.policy}: {eviction.reason}", eviction.pod)
