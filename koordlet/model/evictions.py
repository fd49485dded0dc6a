"""What a feature asks of the Eviction API, and how that went."""

from collections.abc import Mapping
from enum import StrEnum

from msgspec import Struct

from koordlet.api.gangs import Gang
from koordlet.api.notices import Notice, Reason, Subject

ANSWER_S = 2.5  # a pending eviction is then asked for again, and if it was sent the API server counts as down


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


class Answer(Struct, frozen=True):
    verdict: Verdict
    cause: str = ""  # why the pod stays
    retry_after_s: float = 0
    maybe_pods_fault: bool = False  # it failed, but another pod's eviction might not


class Attempt(Struct, frozen=True):
    eviction: Eviction
    verdict: Verdict
    at_s: float  # monotonic; of the verdict or, while there is none, of the request
    cause: str = ""
    repeated: bool = False  # the attempt before it failed of the same cause
    # False while it waits for its turn. One that leaves the queue unsent has failed, but not by the server's fault.
    sent: bool = True
    errors: int = 0  # the failures since the last real answer that may be this pod's own

    def overdue(self, now_s: float) -> bool:
        return self.verdict is Verdict.PENDING and self.sent and now_s - self.at_s >= ANSWER_S

    @property
    def notice(self) -> Notice:
        """The notice for the pod's Event, under upstream's reasons."""
        eviction = self.eviction
        if self.cause:
            message = f"{eviction.policy} cannot evict it: {self.cause}. {eviction.reason}"
            return Notice(Reason.EVICT_POD_FAIL, message, eviction.pod)
        return Notice(Reason.EVICT_POD_SUCCESS, f"evicted by {eviction.policy}: {eviction.reason}", eviction.pod)
