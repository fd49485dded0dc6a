"""Keeps resctrl as wished: which groups exist, their schemata, and which cgroups' threads are in them."""

import contextlib
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from cgroups.errors import GoneError, RefusedError, UnreadableError
from cgroups.hierarchy import Hierarchy
from cgroups.resctrl import ROOT_GROUP, Resctrl
from cgroups.schemata import Schemata, parse_schemata, render_schemata
from koordlet.api.notices import Notice, Reason
from koordlet.enforce.journal import Entry, Journal
from koordlet.enforce.wording import UNDO, unrecorded
from koordlet.model.outcome import GroupTarget
from koordlet.model.writes import Result, Write

RESCTRL_SCOPE = "resctrl"
_GROUP, _SCHEMATA, _THREADS = "resctrl.group", "resctrl.schemata", "resctrl.tasks"
_HOST_PID_NAMESPACE = 0xEFFFFFFC  # the kernel's fixed inode for it
RESCTRL_KNOBS = frozenset((_GROUP, _SCHEMATA, _THREADS))
_NO_THREADS = Notice(
    Reason.UNSUPPORTED_SETTING,
    "pods' threads cannot join their resctrl groups, as the agent cannot see them; give it hostPID",
    setting="resctrlQOS",
)


class GroupPass(Struct):
    """One comparison of resctrl with the wishes. It leaves what it did in `writes` and `notices`."""

    resctrl: Resctrl
    tree: Hierarchy
    journal: Journal
    dry_run: bool
    writes: list[Write] = []
    notices: list[Notice] = []

    def run(
        self, targets: Mapping[str, tuple[str, GroupTarget]], frozen: Collection[str], failed: frozenset[str]
    ) -> None:
        """`wishes` has each group's policy and wish. The threads of `frozen` cgroups stay where they are.

        A cgroup joins the last group that wants it and can be had: its pod's, else its class's.
        """
        members = {cgroup: name for name, (_, target) in targets.items() for cgroup in target.members}
        entries = [e for e in self.journal.entries(RESCTRL_SCOPE).values() if failed.isdisjoint(e.policies)]
        entries = [entry for entry in entries if entry.knob in RESCTRL_KNOBS]
        if not (targets or entries):
            return
        with self._reporting():
            group_of = self.resctrl.groups_by_thread()
            # Undo first: the hardware has few groups to give.
            for entry in entries:
                if entry.knob == _THREADS and entry.place not in members and entry.place not in frozen:
                    with self._reporting():
                        self._return_threads(entry, group_of)
            for name in {entry.place for entry in entries if entry.knob != _THREADS} - targets.keys():
                with self._reporting():
                    self._undo_group(name)
            homes: dict[str, str] = {}
            for policy, target in targets.values():
                with self._reporting():
                    self._make_group(policy, target)
                    self._set_schemata(target.name, target.schemata, policy, target.reason)
                    homes |= {cgroup: target.name for cgroup in target.members if cgroup not in frozen}
            for policy, target in targets.values():
                with self._reporting():
                    self._move_threads(policy, target, homes, group_of)

    def _make_group(self, policy: str, target: GroupTarget) -> None:
        if self.resctrl.inode(target.name) is None:
            # Until mkdir has returned, the inode is unknown; 0 stands for any.
            entry = Entry(RESCTRL_SCOPE, target.name, _GROUP, 0, "absent", ("present",), (policy,))
            write = Write(str(self.resctrl.root / target.name), "absent", "present", policy, target.reason, target.name)
            try:
                self._write(write, entry, partial(self.resctrl.make_group, target.name))
            except RefusedError:
                self._settle(entry.forgotten())
                raise
            self._settle(replace(entry, inode=self.resctrl.inode(target.name) or 0))

    def _undo_group(self, name: str) -> None:
        made, changed = self._entry(name, _GROUP), self._entry(name, _SCHEMATA)
        inode = self.resctrl.inode(name)
        if made and inode and made.inode in (0, inode):
            write = Write(str(self.resctrl.root / name), "present", "absent", made.policies[0], UNDO, name)
            self._write(write, None, partial(self.resctrl.remove_group, name))
        elif changed and inode:
            self._set_schemata(name, {}, changed.policies[0], UNDO)
        for entry in filter(None, (made, changed)):
            self._settle(entry.forgotten())

    def _set_schemata(self, name: str, targeted: Schemata, policy: str, reason: str) -> None:
        inode = self.resctrl.inode(name) or 0
        # In a dry run the group may not exist. A new one starts as the root does, with all that there is.
        current = self.resctrl.schemata(name if inode or not self.dry_run else ROOT_GROUP) or {}
        stored = self._entry(name, _SCHEMATA)
        stored = stored if stored and stored.inode == inode else None
        ours = stored is not None and current in map(parse_schemata, stored.ours)
        # A line no longer wished for goes back. Domains come and go with their CPUs: the file says which exist.
        original = parse_schemata(stored.original) if stored and ours else current
        lines = {**original, **targeted}
        schemata: Schemata = {
            line: {d: lines.get(line, {}).get(d, value) for d, value in old.items()} for line, old in current.items()
        }
        schemata = schemata or dict(targeted)
        old, new = render_schemata(current), render_schemata(schemata)
        entry = Entry(RESCTRL_SCOPE, name, _SCHEMATA, inode, render_schemata(original), (old, new), (policy,))
        if schemata != current:
            path, repair = str(self.resctrl.root / name / "schemata"), stored is not None and not ours
            write = Write(path, old, new, policy, reason, name, repair=repair)
            self._write(write, entry, partial(self.resctrl.write_schemata, name, schemata))
        self._settle(replace(entry, ours=(new,) if schemata != original else ()))

    def _move_threads(
        self, policy: str, target: GroupTarget, homes: Mapping[str, str], group_of: Mapping[int, str]
    ) -> None:
        threads_of = {
            cgroup: self.tree.threads(cgroup) for cgroup in target.members if homes.get(cgroup) == target.name
        }
        if threads_of and not any(map(any, threads_of.values())) and not _sees_host_threads():
            self.notices.append(_NO_THREADS)
        for cgroup, threads in threads_of.items():
            strays = sorted(thread for thread in threads if thread and group_of.get(thread) != target.name)
            if strays:
                stored, found = self._entry(cgroup, _THREADS), group_of.get(strays[0], ROOT_GROUP)
                original = stored.original if stored and found in (ROOT_GROUP, *stored.ours) else found
                ours = tuple(dict.fromkeys((*(stored.ours if stored else ()), target.name)))
                entry = Entry(RESCTRL_SCOPE, cgroup, _THREADS, self.tree.inode(cgroup) or 0, original, ours, (policy,))
                write = self._thread_write(target.name, strays, policy, f"threads of {cgroup.rpartition('/')[2]}")
                self._write(write, entry, partial(self.resctrl.move_threads, target.name, strays))
                self._settle(replace(entry, ours=(target.name,)))

    def _return_threads(self, entry: Entry, group_of: Mapping[int, str]) -> None:
        if self.tree.inode(entry.place) == entry.inode:
            moved = sorted(thread for thread in self.tree.threads(entry.place) if group_of.get(thread) in entry.ours)
            home = entry.original if self.resctrl.inode(entry.original) else ROOT_GROUP
            if moved:
                write = self._thread_write(home, moved, entry.policies[0], UNDO)
                self._write(write, None, partial(self.resctrl.move_threads, home, moved))
        self._settle(entry.forgotten())

    def _thread_write(self, group: str, threads: list[int], policy: str, reason: str) -> Write:
        shown = " ".join(map(str, threads[:8])) + (f" and {len(threads) - 8} more" if len(threads) > 8 else "")
        return Write(str(self.resctrl.root / group / "tasks"), "", shown, policy, reason, group or "resctrl")

    def _entry(self, place: str, knob: str) -> Entry | None:
        return self.journal.entries(RESCTRL_SCOPE).get((place, knob))

    def _write(self, write: Write, announcement: Entry | None, action: Callable[[], None]) -> None:
        if self.dry_run:
            self.writes.append(write)
            return
        self.journal.record([announcement] if announcement else [])
        try:
            action()
        except RefusedError:
            self.writes.append(replace(write, result=Result.REFUSED))
            raise
        self.writes.append(replace(write, result=Result.DONE))

    def _settle(self, entry: Entry) -> None:
        if not self.dry_run:
            self.journal.settle([entry])

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        """One group's trouble leaves the others alone."""
        try:
            yield
        except RefusedError as error:
            self.notices.append(
                Notice(Reason.WRITE_REFUSED, f"resctrl refuses {error.path}, and it will be retried: {error.cause}")
            )
        except (GoneError, UnreadableError) as error:
            self.notices.append(
                Notice(Reason.FILE_UNREADABLE, f"resctrl: {'no such file: ' * isinstance(error, GoneError)}{error}")
            )
        except OSError as error:
            self.notices.append(unrecorded(error))


def _sees_host_threads() -> bool:
    return os.stat("/proc/self/ns/pid").st_ino == _HOST_PID_NAMESPACE
