"""Keeps the dials as wished: sysctls, disk limits and OOM scores."""

import contextlib
import errno
import time
from collections.abc import Collection, Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from cgroups.errors import GoneError, RefusedError, UnreadableError
from cgroups.files import write_file
from cgroups.tunable_files import TunableFiles
from cgroups.tunables import UNSET, Tunable, holds, laid_over, taken_back
from koordlet.api.errors import quoted
from koordlet.api.notices import Notice, Reason
from koordlet.enforce.journal import Entry, Journal
from koordlet.enforce.wording import UNDO, refused, unrecorded
from koordlet.model.outcome import TunableTarget
from koordlet.model.writes import FileReview, Result, Write

TUNABLES_SCOPE = "dials"
TUNABLES = frozenset(Tunable)
_REMEDIES: Mapping[tuple[Tunable, int | None], str] = {
    (Tunable.IO_WEIGHT, errno.EOPNOTSUPP): "name the disk in cgroupRoot.blkioQOS too",
    (Tunable.OOM_SCORE, errno.EACCES): "the agent needs CAP_SYS_RESOURCE and CAP_DAC_OVERRIDE",
    (Tunable.SYSCTL, errno.EROFS): "mount the host's /proc, and point --proc-root-dir at it",
}


class TunablePass(Struct):
    """One comparison of the dials with the wishes. It leaves what it did in `writes` and `notices`."""

    tunable_files: TunableFiles
    journal: Journal
    dry_run: bool
    writes: list[Write] = []
    notices: list[Notice] = []

    def run(
        self, targets: Mapping[str, Sequence[TunableTarget]], frozen: Collection[str], silent: frozenset[str]
    ) -> None:
        """`wishes` are by policy. What is in a `frozen` cgroup stays as it is."""
        merged: dict[tuple[str, str], tuple[str, TunableTarget]] = {
            (target.place, target.tunable): (policy, target) for policy, own in targets.items() for target in own
        }
        # In reverse, as one may rest on another: a disk's weight on its cost controller.
        for key, entry in reversed(list(self.journal.entries(TUNABLES_SCOPE).items())):
            if key not in merged and entry.knob in TUNABLES and silent.isdisjoint(entry.policies):
                self._alone(entry.policies[0], TunableTarget(Tunable(entry.knob), entry.place, "", UNDO), frozen)
        for policy, target in merged.values():
            self._alone(policy, target, frozen)

    def review(self, policy: str, target: TunableTarget) -> Iterator[FileReview]:
        stored = self.journal.entries(TUNABLES_SCOPE).get((target.place, target.tunable))
        cgroup, _, disk = target.place.partition(" ")
        with contextlib.suppress(UnreadableError):  # the tick names it
            for present in dict.fromkeys(self.tunable_files.read(target.tunable, target.place).values()):
                original = taken_back(present, stored.ours, stored.original) if stored else present
                name, wanted = f"{target.tunable} {disk}".strip(), laid_over(original, target.value)
                yield FileReview(cgroup, name, original, present, wanted, (policy,), target.reason)

    def _alone(self, policy: str, target: TunableTarget, frozen: Collection[str]) -> None:
        """A wish without a value is an undo."""
        try:
            if target.binds_paused_pod or target.place.partition(" ")[0] not in frozen:
                self._turn(policy, target)
        except UnreadableError as error:
            self._tell(Reason.FILE_UNREADABLE, f"{target.tunable} of {_owner(target)}: {error}", target)
        except OSError as error:
            self.notices.append(unrecorded(error))

    def _turn(self, policy: str, target: TunableTarget) -> None:
        tunable, place = target.tunable, target.place
        inode, stored = (
            self.tunable_files.inode(tunable, place),
            self.journal.entries(TUNABLES_SCOPE).get((place, tunable)),
        )
        if stored and stored.inode != inode:
            top = place.partition(" ")[0].partition("/")[0]
            if not (top and self.tunable_files.tree.inode(top)):  # this is another tree, and no cgroup has gone
                message = f"the journal has values of {tunable} that {self.tunable_files.tree.root} has no place for"
                self._tell(Reason.FILE_UNREADABLE, f"{message}; is --cgroup-root-dir right?", target)
                return
            self._settle(stored.forgotten())
            stored = None
        if inode is None:
            return
        if not (found := self.tunable_files.read(tunable, place)):
            self._missing(target, stored)
            return
        ours = stored.ours if stored else ()
        undone = {path: taken_back(old, ours, stored.original) if stored else old for path, old in found.items()}
        changed = [path for path in found if undone[path] != found[path]]
        original = undone[next(iter(changed or found))]
        value_wanted = laid_over(original, target.value) if target.value else original
        stale = {
            path: found[path] for path in (found if target.value else changed) if not holds(found[path], value_wanted)
        }
        announced = tuple(dict.fromkeys((*(ours if changed else ()), value_wanted)))
        entry = Entry(TUNABLES_SCOPE, place, tunable, inode, original, announced, (policy,))
        if stale and target.value and not self.dry_run and entry != stored:
            self.journal.record([entry])
        repair = bool(stored and target.value) and not any(holds(old, each) for old in found.values() for each in ours)
        made = self._write(policy, target, stale, value_wanted, repair=repair) if stale else 0
        if made == len(stale):
            self._settle(replace(entry, ours=(value_wanted,) if value_wanted != original else ()))
        elif not (made or changed):
            self._settle(entry.forgotten())

    def _write(
        self, policy: str, target: TunableTarget, stale: Mapping[str, str], value_wanted: str, *, repair: bool
    ) -> int:
        """Returns how many files did not refuse. They are reported as one, as a container can have thousands."""
        (path, old), more = next(iter(stale.items())), len(stale) - 1
        old, new = (self.tunable_files.spell(target.tunable, target.place, value) for value in (old, value_wanted))
        reason = f"{target.reason}; for this process and {more} more" if more else target.reason
        write, began_s, refusals = Write(path, old, new, policy, reason, _owner(target)), time.perf_counter(), []
        if self.dry_run:
            self.writes.append(replace(write, repair=repair))
            return len(stale)
        gone = 0
        for path in stale:
            try:
                write_file(path, new)
            except (GoneError, RefusedError) as error:
                if isinstance(error, RefusedError) and error.errno != errno.ESRCH:
                    refusals.append(error)
                else:  # the cgroup, the disk or the process
                    gone += 1
        if refusals:
            cause = "; ".join(filter(None, (refusals[0].cause, _REMEDIES.get((target.tunable, refusals[0].errno)))))
            self.notices.append(refused(write, cause, target.pod.subject if target.pod else None))
        if gone < len(stale):
            result = Result.REFUSED if refusals else Result.DONE
            self.writes.append(replace(write, result=result, repair=repair, took_s=time.perf_counter() - began_s))
        return len(stale) - len(refusals)

    def _settle(self, entry: Entry) -> None:
        if not self.dry_run:
            self.journal.settle([entry])

    def _missing(self, target: TunableTarget, stored: Entry | None) -> None:
        """Outside a cgroup, what is out of the agent's sight may still hold our value."""
        if target.tunable is Tunable.OOM_SCORE:
            hidden = self.tunable_files.tree.populated(target.place)
            cause = "the agent sees none of the container's processes; give it hostPID" if hidden else ""
        else:
            hidden, path = target.tunable not in UNSET, self.tunable_files.file(target.tunable, target.place)
            lacking = f"{quoted(target.place)} in {path}" if target.tunable is Tunable.SCHEDULER_FEATURE else path
            cause = f"this kernel has no {lacking}"
        if stored and not hidden:
            self._settle(stored.forgotten())
        if stored and hidden and not target.value:
            self._tell(
                Reason.FILE_UNREADABLE, f"{target.tunable} of {_owner(target)} cannot be undone, as {cause}", target
            )
        elif cause and target.setting:
            self._tell(Reason.UNSUPPORTED_SETTING, f"{target.setting} is set, but {cause}", target, target.setting)

    def _tell(self, reason: Reason, message: str, target: TunableTarget, setting: str = "") -> None:
        self.notices.append(Notice(reason, message, target.pod.subject if target.pod else None, setting))


def _owner(target: TunableTarget) -> str:
    cgroup = target.place.partition(" ")[0] if target.tunable in UNSET or target.tunable is Tunable.OOM_SCORE else ""
    return target.pod.owners.get(cgroup, target.pod.pod.key) if target.pod else cgroup.rpartition("/")[2] or "the node"
