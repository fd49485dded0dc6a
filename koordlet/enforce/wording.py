"""The reasons and notices that come from the enforcer itself, and not from a policy."""

from koordlet.api.notices import Notice, Reason, Subject
from koordlet.model.writes import Write

RESTORE = "the original goes back"
UNDO = f"no longer asked for: {RESTORE}"
WITHDRAWAL = f"the agent is stopping: {RESTORE}"
UNDER_THE_TIER = "cgroup v1 allows no quota above the tier's"


def refused(write: Write, cause: str | None, subject: Subject | None, features: tuple[str, ...]) -> Notice:
    message = f"the kernel refuses {write.file} of {write.owner}, and it will be retried: {cause}"
    return Notice(Reason.WRITE_REFUSED, message, subject, features=features)


def unknown_knob(name: str) -> Notice:
    message = f"the journal has values of {name}, which this koordlet does not know, so they stay"
    remedy = "To undo them, run `koordlet restore` with the release that wrote them."
    return Notice(Reason.FILE_UNREADABLE, message, remedy=remedy)
