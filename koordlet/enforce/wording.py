"""The reasons and notices that come from the enforcer itself, and not from a policy."""

from pathlib import Path

from cgroups.knobs import Knob
from koordlet.api.notices import Notice, Reason, Subject
from koordlet.model.writes import Write

RESTORE = "the original goes back"
UNDO = f"no longer asked for: {RESTORE}"
WITHDRAWAL = f"the agent is stopping: {RESTORE}"
UNDER_THE_TIER = "cgroup v1 allows no quota above the tier's"


def file_name(knob: Knob, *, v2: bool) -> str:
    return knob.name if v2 else knob.v1_file


def unrecorded(error: OSError) -> Notice:
    message = f"nothing new is written, as the journal cannot be: {error.strerror}. Make room in --state-dir."
    return Notice(Reason.JOURNAL_UNWRITABLE, message)


def refused(write: Write, cause: str | None, subject: Subject | None) -> Notice:
    message = f"the kernel refuses {write.file} of {write.owner}, and it will be retried: {cause}"
    return Notice(Reason.WRITE_REFUSED, message, subject, about=write.file)


def wrong_root(top: str, root: Path) -> Notice:
    message = f"the journal has values under {top}, which {root} lacks; is --cgroup-root-dir right?"
    return Notice(Reason.FILE_UNREADABLE, message)


def not_in_kernel(knob: Knob, *, v2: bool) -> Notice:
    name, version = file_name(knob, v2=v2), "v2" if v2 else "v1"
    message = f"{name} is asked for, but this kernel's cgroups ({version}) have no such file; it needs {knob.needs}"
    return Notice(Reason.UNSUPPORTED_SETTING, message, setting=name)


def not_in_cgroup(cgroup: str, knob: Knob, subject: Subject | None, *, v2: bool) -> Notice:
    message = (
        f"{file_name(knob, v2=v2)} is asked for, but the cgroup {cgroup} lacks it; is its controller enabled there?"
    )
    return Notice(Reason.FILE_UNREADABLE, message, subject)
