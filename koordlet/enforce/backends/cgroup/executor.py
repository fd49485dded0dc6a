"""Makes planned changes: journal first, then the kernel, in an order that it accepts."""

import errno
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from cgroups.errors import GoneError, RefusedError, UnreadableError
from cgroups.files import write_file
from cgroups.hierarchy import Hierarchy
from cgroups.knobs import CPU_BURST_US, CPU_IDLE, CPU_QUOTA_US, CPU_WEIGHT, CPUS, MEMORY_MAX
from cgroups.order import Move, safe_order
from koordlet.api.notices import Notice
from koordlet.enforce.backends.cgroup.merge import File
from koordlet.enforce.backends.cgroup.planner import Change
from koordlet.enforce.backends.cgroup.reclaim import Answer, Reclaimer, reclaims
from koordlet.enforce.journal import Entry, Journal
from koordlet.enforce.wording import refused, unrecorded
from koordlet.model.writes import Result, Write

_Reader = Callable[[str], bytes | None]


class Done(Struct):
    writes: list[Write] = []
    problems: dict[str, list[Notice]] = {}  # by scope

    def add(self, answer: Answer) -> None:
        if answer.write:
            self.writes.append(answer.write)
        if answer.refusal:
            self.problems.setdefault(answer.scope, []).append(answer.refusal)


def preview(tree: Hierarchy, changes: Sequence[Change]) -> list[Write]:
    by_file = _by_file(changes)
    moves = safe_order(change.move for change in changes)
    return [write for move in moves if (write := _described(tree, move, by_file[move.cgroup, move.knob]))]


def execute(
    tree: Hierarchy, journal: Journal, reclaimer: Reclaimer, changes: Sequence[Change], entries: Sequence[Entry]
) -> Done:
    """`entries` are the journal's updates that need no write."""
    done = Done()
    journal.catch_up()
    for late in reclaimer.late_answers():
        done.add(late)
    if not changes:
        journal.settle(_deepest_first(entries))
        return done

    by_file, moves = _by_file(changes), safe_order(change.move for change in changes)
    standing = _announcements(by_file, moves)
    try:
        journal.record(_deepest_first((*standing.values(), *entries)))
    except OSError as error:
        # No record, no write. An undo needs none: the journal has its original already.
        done.problems |= {c.entry.scope: [unrecorded(error)] for c in changes if _undo_of(c) is not c}
        by_file = _by_file(filter(None, map(_undo_of, changes)))
        moves = safe_order(change.move for change in by_file.values())
        standing = {(c.move.cgroup, c.move.knob): _holding(c.entry, c.move) for c in changes}
        standing |= _announcements(by_file, moves)
        journal.settle((*standing.values(), *entries))

    settled = _write_all(tree, reclaimer, by_file, moves, done)
    # On v1 a cgroup that is born meanwhile copies its parent's old CPUs. The announcement shows them to be ours, so
    # it stands until the next plan has looked.
    journal.settle([entry for (_, knob), entry in settled.items() if tree.v2 or knob is not CPUS])
    return done


def _write_all(
    tree: Hierarchy, reclaimer: Reclaimer, by_file: Mapping[File, Change], moves: Iterable[Move], done: Done
) -> dict[File, Entry]:
    """Returns what the journal is to say of the files whose writes have returned."""
    settled: dict[File, Entry] = {}
    halted: set[File] = set()
    readers = {
        (c, CPU_WEIGHT): _weight_reader(tree, by_file[c, k].move)
        for c, k in by_file
        if k is CPU_WEIGHT and (c, CPU_IDLE) in by_file
    }
    for move in moves:
        change = by_file[file := (move.cgroup, move.knob)]
        if file in halted:
            continue
        answer: Answer | None
        if (write := _described(tree, move, change)) is None:
            answer = Answer(change.entry.scope)
        elif reclaims(move):
            answer = reclaimer.run(write.path, partial(_write, tree, move, change, write, _read_afresh))
        else:
            answer = _write(tree, move, change, write, readers.get(file, tree.files.read))
        if answer is None:
            continue
        done.add(answer)
        if answer.made:
            settled[file] = change.entry
        else:
            settled[file] = _holding(change.entry, move)
            halted.add(file)
    return settled


def _write(tree: Hierarchy, move: Move, change: Change, write: Write, read: _Reader) -> Answer:
    """Planning a node takes a while. A cgroup or a value that is newer than the plan is left to the next one."""
    scope, began_s = change.entry.scope, time.perf_counter()
    try:
        if tree.inode(move.cgroup, move.knob.controller) != change.entry.inode:
            return Answer(scope)
        if not move.knob.same(move.knob.parse((read(write.path) or b"").decode().strip()), move.old):
            return Answer(scope)
        try:
            write_file(write.path, write.new)
        except RefusedError as error:
            if not (move.knob is CPUS and not move.new and error.errno == errno.ENOSPC):
                raise
            # The set cannot be emptied while it has tasks. As it is cut down to the parent's, every CPU does the same.
            write = replace(write, new=CPUS.render(tree.usable_cpus("") or move.old))
            if write.new == write.old:
                return Answer(scope, made=True)
            write_file(write.path, write.new)
    except (GoneError, UnreadableError, OSError, ValueError):
        return Answer(scope)  # the next plan meets the same fault, and names it
    except RefusedError as error:
        over = move.knob is MEMORY_MAX and error.errno == errno.EBUSY
        notice = refused(write, "it already uses more memory than that limit" if over else error.cause, change.subject)
        return Answer(scope, replace(write, result=Result.REFUSED, took_s=time.perf_counter() - began_s), notice)
    return Answer(scope, replace(write, result=Result.DONE, took_s=time.perf_counter() - began_s), made=True)


def _weight_reader(tree: Hierarchy, move: Move) -> _Reader:
    """The plan expects the weight that the kernel gives a cgroup that stops being idle. A plain file stays as it is."""
    try:
        while_idle = tree.files.read(tree.file(move.cgroup, CPU_WEIGHT))
    except UnreadableError:
        return tree.files.read
    return lambda path: str(move.old).encode() if (content := tree.files.read(path)) == while_idle else content


def _read_afresh(path: str) -> bytes:
    """The kept descriptors are for the tick's thread."""
    return Path(path).read_bytes()


def _by_file(changes: Iterable[Change]) -> dict[File, Change]:
    return {(change.move.cgroup, change.move.knob): change for change in changes}


def _deepest_first(entries: Iterable[Entry]) -> list[Entry]:
    """A record may be torn. A copy of a parent's CPUs must have its own entry before the parent's drops them."""
    return sorted(entries, key=lambda entry: -len(entry.place))


def _announcements(by_file: Mapping[File, Change], moves: Iterable[Move]) -> dict[File, Entry]:
    """Every value that a file may hold if the agent dies from here on."""
    passing: dict[File, tuple[str, ...]] = {}
    for move in moves:
        file, render = (move.cgroup, move.knob), move.knob.render
        passing[file] = (*(passing.get(file) or (render(move.old),)), render(move.new))
    return {file: replace(by_file[file].entry, ours=ours) for file, ours in passing.items()}


def _undo_of(change: Change) -> Change | None:
    """The change, if it is one. A burst or a raise that is to come down goes whole, or it would block a resize."""
    move, entry = change.move, change.entry
    original = move.knob.parse(entry.original)
    if move.knob.same(move.new, original):
        return change
    if move.knob in (CPU_BURST_US, CPU_QUOTA_US) and max(original, move.new) < move.old:
        reason = "a lower value cannot be journalled: the original goes back"
        return replace(
            change, move=replace(move, new=original), entry=replace(entry, ours=(entry.original,)), reason=reason
        )
    return None


def _holding(entry: Entry, unmade: Move) -> Entry:
    text = unmade.knob.render(unmade.old)
    return replace(entry, ours=() if text == entry.original else (text,))


def _described(tree: Hierarchy, move: Move, change: Change) -> Write | None:
    try:
        old, new = tree.spell(move.cgroup, move.knob, move.old), tree.spell(move.cgroup, move.knob, move.new)
    except (GoneError, UnreadableError):
        return None
    path, routine = tree.file(move.cgroup, move.knob), change.repair and not change.entry.scope
    return Write(path, old, new, change.policy, change.reason, change.owner, repair=change.repair, routine=routine)
