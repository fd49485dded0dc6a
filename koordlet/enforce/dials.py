"""Keeps the dials as wished: sysctls, disk limits and OOM scores."""

import errno
import time
from collections.abc import Collection, Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from cgroups.dials import Dial, holds, laid_over
from cgroups.errors import GoneError, RefusedError, UnreadableError
from cgroups.files import write_file
from cgroups.panel import Panel
from koordlet.api.errors import quoted
from koordlet.api.notices import Notice
from koordlet.enforce.executor import UNDO, unrecorded
from koordlet.enforce.journal import Entry, Journal
from koordlet.model.wishes import DialWish
from koordlet.model.writes import FileReview, Result, Write

DIALS_SCOPE = "dials"
DIALS = frozenset(Dial)


class DialPass(Struct):
    """One comparison of the dials with the wishes. It leaves what it did in `writes` and `notices`."""

    panel: Panel
    journal: Journal
    dry_run: bool
    writes: list[Write] = []
    notices: list[Notice] = []

    def run(self, wishes: Mapping[str, Sequence[DialWish]], frozen: Collection[str], silent: frozenset[str]) -> None:
        """`wishes` are by policy. What is in a `frozen` cgroup stays as it is."""
        merged: dict[tuple[str, str], tuple[str, DialWish]] = {}
        for policy, own in wishes.items():
            for wish in own:
                earlier = merged.get((wish.place, wish.dial))
                value = laid_over(earlier[1].value, wish.value) if earlier else wish.value
                merged[wish.place, wish.dial] = policy, replace(wish, value=value)
        # In reverse, as one may rest on another: a disk's weight on its cost controller.
        for key, entry in reversed(list(self.journal.entries(DIALS_SCOPE).items())):
            if key not in merged and entry.knob in DIALS and silent.isdisjoint(entry.policies):
                self._alone(entry.policies[0], DialWish(Dial(entry.knob), entry.place, "", UNDO), frozen)
        for policy, wish in merged.values():
            self._alone(policy, wish, frozen)

    def review(self, policy: str, wish: DialWish) -> Iterator[FileReview]:
        stored = self.journal.entries(DIALS_SCOPE).get((wish.place, wish.dial))
        for present in dict.fromkeys(self.panel.read(wish.dial, wish.place).values()):
            original = stored.original if stored else present
            cgroup, _, disk = wish.place.partition(" ")
            name, wanted = f"{wish.dial} {disk}".strip(), laid_over(original, wish.value)
            yield FileReview(cgroup, name, original, present, wanted, (policy,), wish.reason)

    def _alone(self, policy: str, wish: DialWish, frozen: Collection[str]) -> None:
        """A wish without a value is an undo."""
        subject = wish.pod and wish.pod.subject
        try:
            if wish.place.partition(" ")[0] not in frozen:
                self._turn(policy, wish)
        except RefusedError as error:
            message = f"the kernel refuses {wish.dial} of {_owner(wish)}, and it will be retried: {error.cause}"
            self.notices.append(Notice("WriteRefused", message, subject))
        except UnreadableError as error:
            self.notices.append(Notice("FileUnreadable", f"{wish.dial} of {_owner(wish)}: {error}", subject))
        except OSError as error:
            self.notices.append(unrecorded(error))

    def _turn(self, policy: str, wish: DialWish) -> None:
        dial, place = wish.dial, wish.place
        inode = self.panel.inode(dial, place)
        found = {} if inode is None else self.panel.read(dial, place)
        stored = self.journal.entries(DIALS_SCOPE).get((place, dial))
        ours = stored.ours if stored and stored.inode == inode else ()
        if not found:
            if inode is not None and wish.setting:
                self.notices.append(self._missing(wish))
            # A cgroup may only seem empty, to an agent that has lost sight of the host's processes.
            if stored and not (ours and dial is Dial.OOM_SCORE):
                self._settle(stored.forgotten())
            return
        intact = {path for path, value in found.items() if any(holds(value, each) for each in ours)}
        original = stored.original if stored and intact else next(iter(found.values()))
        target = laid_over(original, wish.value) if wish.value else original
        stale = {path: old for path, old in found.items() if not holds(old, target) and (wish.value or path in intact)}
        entry = Entry(DIALS_SCOPE, place, dial, inode or 0, original, (), (policy,))
        if stale and wish.value and not self.dry_run:
            announced = replace(entry, ours=tuple(dict.fromkeys((*(ours if intact else ()), target))))
            self.journal.record([announced] if announced != stored else [])
        for path, old in stale.items():
            texts = (self.panel.spell(dial, place, value) for value in (old, target))
            self._write(Write(path, *texts, policy, wish.reason, _owner(wish), repair=bool(ours) and not intact))
        self._settle(replace(entry, ours=(target,) if target != original else ()))

    def _write(self, write: Write) -> None:
        if self.dry_run:
            self.writes.append(write)
            return
        began_s = time.perf_counter()
        try:
            write_file(write.path, write.new)
        except GoneError:
            return
        except RefusedError as error:
            if error.errno == errno.ESRCH:  # the process has ended
                return
            self.writes.append(replace(write, result=Result.REFUSED))
            raise
        self.writes.append(replace(write, result=Result.DONE, took_s=time.perf_counter() - began_s))

    def _settle(self, entry: Entry) -> None:
        stored = self.journal.entries(DIALS_SCOPE).get((entry.place, entry.knob))
        if not self.dry_run and entry != (stored or entry.forgotten()):
            self.journal.settle([entry])

    def _missing(self, wish: DialWish) -> Notice:
        if wish.dial is Dial.OOM_SCORE:
            message = f"{wish.setting} has no effect, as the agent sees none of the pod's processes; give it hostPID"
        else:
            path = self.panel.file(wish.dial, wish.place)
            lacking = f"{quoted(wish.place)} in {path}" if wish.dial is Dial.SCHEDULER_FEATURE else path
            message = f"{wish.setting} is set, but this kernel has no {lacking}"
        return Notice("UnsupportedSetting", message, wish.pod and wish.pod.subject, wish.setting)


def _owner(wish: DialWish) -> str:
    cgroup = wish.place.partition(" ")[0]
    return wish.pod.owners.get(cgroup, wish.pod.pod.key) if wish.pod else cgroup.rpartition("/")[2] or "the node"
