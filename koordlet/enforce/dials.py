"""Keeps the dials as wished: sysctls, disk limits and OOM scores."""

import contextlib
import errno
import time
from collections.abc import Collection, Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from cgroups.dials import UNSET, Dial, holds, laid_over, taken_back
from cgroups.errors import GoneError, RefusedError, UnreadableError
from cgroups.files import write_file
from cgroups.panel import Panel
from koordlet.api.errors import quoted
from koordlet.api.notices import Notice
from koordlet.enforce.journal import Entry, Journal
from koordlet.enforce.wording import UNDO, refused, unrecorded
from koordlet.model.wishes import DialWish
from koordlet.model.writes import FileReview, Result, Write

DIALS_SCOPE = "dials"
DIALS = frozenset(Dial)
_REMEDIES: Mapping[tuple[Dial, int | None], str] = {
    (Dial.IO_WEIGHT, errno.EOPNOTSUPP): "name the disk in cgroupRoot.blkioQOS too",
    (Dial.OOM_SCORE, errno.EACCES): "the agent needs CAP_SYS_RESOURCE and CAP_DAC_OVERRIDE",
    (Dial.SYSCTL, errno.EROFS): "mount the host's /proc, and point --proc-root-dir at it",
}


class DialPass(Struct):
    """One comparison of the dials with the wishes. It leaves what it did in `writes` and `notices`."""

    panel: Panel
    journal: Journal
    dry_run: bool
    writes: list[Write] = []
    notices: list[Notice] = []

    def run(self, wishes: Mapping[str, Sequence[DialWish]], frozen: Collection[str], silent: frozenset[str]) -> None:
        """`wishes` are by policy. What is in a `frozen` cgroup stays as it is."""
        merged: dict[tuple[str, str], tuple[str, DialWish]] = {
            (wish.place, wish.dial): (policy, wish) for policy, own in wishes.items() for wish in own
        }
        # In reverse, as one may rest on another: a disk's weight on its cost controller.
        for key, entry in reversed(list(self.journal.entries(DIALS_SCOPE).items())):
            if key not in merged and entry.knob in DIALS and silent.isdisjoint(entry.policies):
                self._alone(entry.policies[0], DialWish(Dial(entry.knob), entry.place, "", UNDO), frozen)
        for policy, wish in merged.values():
            self._alone(policy, wish, frozen)

    def review(self, policy: str, wish: DialWish) -> Iterator[FileReview]:
        stored = self.journal.entries(DIALS_SCOPE).get((wish.place, wish.dial))
        cgroup, _, disk = wish.place.partition(" ")
        with contextlib.suppress(UnreadableError):  # the tick names it
            for present in dict.fromkeys(self.panel.read(wish.dial, wish.place).values()):
                original = taken_back(present, stored.ours, stored.original) if stored else present
                name, wanted = f"{wish.dial} {disk}".strip(), laid_over(original, wish.value)
                yield FileReview(cgroup, name, original, present, wanted, (policy,), wish.reason)

    def _alone(self, policy: str, wish: DialWish, frozen: Collection[str]) -> None:
        """A wish without a value is an undo."""
        try:
            if wish.binds_paused_pod or wish.place.partition(" ")[0] not in frozen:
                self._turn(policy, wish)
        except UnreadableError as error:
            self._tell("FileUnreadable", f"{wish.dial} of {_owner(wish)}: {error}", wish)
        except OSError as error:
            self.notices.append(unrecorded(error))

    def _turn(self, policy: str, wish: DialWish) -> None:
        dial, place = wish.dial, wish.place
        inode, stored = self.panel.inode(dial, place), self.journal.entries(DIALS_SCOPE).get((place, dial))
        if stored and stored.inode != inode:
            top = place.partition(" ")[0].partition("/")[0]
            if not (top and self.panel.tree.inode(top)):  # this is another tree, and no cgroup has gone
                message = f"the journal has values of {dial} that {self.panel.tree.root} has no place for"
                self._tell("FileUnreadable", f"{message}; is --cgroup-root-dir right?", wish)
                return
            self._settle(stored.forgotten())
            stored = None
        if inode is None:
            return
        if not (found := self.panel.read(dial, place)):
            self._missing(wish, stored)
            return
        ours = stored.ours if stored else ()
        undone = {path: taken_back(old, ours, stored.original) if stored else old for path, old in found.items()}
        changed = [path for path in found if undone[path] != found[path]]
        original = undone[next(iter(changed or found))]
        target = laid_over(original, wish.value) if wish.value else original
        stale = {path: found[path] for path in (found if wish.value else changed) if not holds(found[path], target)}
        announced = tuple(dict.fromkeys((*(ours if changed else ()), target)))
        entry = Entry(DIALS_SCOPE, place, dial, inode, original, announced, (policy,))
        if stale and wish.value and not self.dry_run and entry != stored:
            self.journal.record([entry])
        repair = bool(stored and wish.value) and not any(holds(old, each) for old in found.values() for each in ours)
        made = self._write(policy, wish, stale, target, repair=repair) if stale else 0
        if made == len(stale):
            self._settle(replace(entry, ours=(target,) if target != original else ()))
        elif not (made or changed):
            self._settle(entry.forgotten())

    def _write(self, policy: str, wish: DialWish, stale: Mapping[str, str], target: str, *, repair: bool) -> int:
        """Returns how many files did not refuse. They are reported as one, as a container can have thousands."""
        (path, old), more = next(iter(stale.items())), len(stale) - 1
        old, new = (self.panel.spell(wish.dial, wish.place, value) for value in (old, target))
        reason = f"{wish.reason}; for this process and {more} more" if more else wish.reason
        write, began_s, refusals = Write(path, old, new, policy, reason, _owner(wish)), time.perf_counter(), []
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
            cause = "; ".join(filter(None, (refusals[0].cause, _REMEDIES.get((wish.dial, refusals[0].errno)))))
            self.notices.append(refused(write, cause, wish.pod.subject if wish.pod else None))
        if gone < len(stale):
            result = Result.REFUSED if refusals else Result.DONE
            self.writes.append(replace(write, result=result, repair=repair, took_s=time.perf_counter() - began_s))
        return len(stale) - len(refusals)

    def _settle(self, entry: Entry) -> None:
        if not self.dry_run:
            self.journal.settle([entry])

    def _missing(self, wish: DialWish, stored: Entry | None) -> None:
        """Outside a cgroup, what is out of the agent's sight may still hold our value."""
        if wish.dial is Dial.OOM_SCORE:
            hidden = self.panel.tree.populated(wish.place)
            cause = "the agent sees none of the container's processes; give it hostPID" if hidden else ""
        else:
            hidden, path = wish.dial not in UNSET, self.panel.file(wish.dial, wish.place)
            lacking = f"{quoted(wish.place)} in {path}" if wish.dial is Dial.SCHEDULER_FEATURE else path
            cause = f"this kernel has no {lacking}"
        if stored and not hidden:
            self._settle(stored.forgotten())
        if stored and hidden and not wish.value:
            self._tell("FileUnreadable", f"{wish.dial} of {_owner(wish)} cannot be undone, as {cause}", wish)
        elif cause and wish.setting:
            self._tell("UnsupportedSetting", f"{wish.setting} is set, but {cause}", wish, wish.setting)

    def _tell(self, reason: str, message: str, wish: DialWish, setting: str = "") -> None:
        self.notices.append(Notice(reason, message, wish.pod.subject if wish.pod else None, setting))


def _owner(wish: DialWish) -> str:
    cgroup = wish.place.partition(" ")[0] if wish.dial in UNSET or wish.dial is Dial.OOM_SCORE else ""
    return wish.pod.owners.get(cgroup, wish.pod.pod.key) if wish.pod else cgroup.rpartition("/")[2] or "the node"
