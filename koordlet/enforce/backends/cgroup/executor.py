"""Makes planned changes: journal first, then the kernel, in an order that it accepts."""

import errno
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from cgroups.errors import GoneError, UnreadableError
from cgroups.hierarchy import Hierarchy
from cgroups.knobs import CPU_BURST_US, CPU_IDLE, CPU_QUOTA_US, CPU_WEIGHT, CPUS, MEMORY_MAX
from cgroups.order import Move, safe_order
from koordlet.enforce.backends.cgroup.merge import File
from koordlet.enforce.backends.cgroup.planner import Change
from koordlet.enforce.backends.cgroup.reclaim import Answer, Reclaimer, reclaims
from koordlet.enforce.journal import Entry
from koordlet.enforce.writer import UnrecordedError, Writer, refused
from koordlet.model.writes import Write

_Reader = Callable[[str], bytes | None]


def preview(tree: Hierarchy, changes: Sequence[Change]) -> list[Write]:
    by_file = _by_file(changes)
    moves = safe_order(change.move for change in changes)
    return [write for move in moves if (write := _described(tree, move, by_file[move.cgroup, move.knob]))]


def execute(
    tree: Hierarchy, writer: Writer, reclaimer: Reclaimer, changes: Sequence[Change], entries: Sequence[Entry]
) -> list[Answer]:
    """Make the changes, and journal `entries`, which need no write. Also return the slow writes that have finished."""
    writer.journal.catch_up()
    answers = reclaimer.late_answers()
    if not changes:
        writer.settle(_deepest_first(entries))
        return answers

    by_file, moves = _by_file(changes), safe_order(change.move for change in changes)
    try:
        writer.record(_deepest_first((*_announcements(by_file, moves).values(), *entries)))
    except UnrecordedError as error:
        # No record, no write. An undo needs none: the journal has its original already.
        answers += (Answer(c.entry.scope, notice=error.notice) for c in changes if _undo_of(c) is not c)
        by_file = _by_file(filter(None, map(_undo_of, changes)))
        moves = safe_order(change.move for change in by_file.values())
        unchanged = {(c.move.cgroup, c.move.knob): _holding(c.entry, c.move) for c in changes}
        writer.settle((*(unchanged | _announcements(by_file, moves)).values(), *entries))
    dormant = {entry.place: entry for entry in entries if entry.knob == CPU_WEIGHT.name and entry.ours}
    return answers + _write_all(tree, writer, reclaimer, by_file, _unless_reweighted(tree, moves, dormant))


def _unless_reweighted(tree: Hierarchy, moves: Iterable[Move], weights: Mapping[str, Entry]) -> Iterator[Move]:
    """Leave a cgroup to the next plan if its weight is newer than this one, as making it idle erases the weight."""
    for move in moves:
        if move.knob is CPU_IDLE and move.new and (planned := weights.get(move.cgroup)):
            with suppress(UnreadableError):
                if (tree.files.read(tree.file(move.cgroup, CPU_WEIGHT)) or b"").decode().strip() not in planned.ours:
                    continue
        yield move


def _write_all(
    tree: Hierarchy, writer: Writer, reclaimer: Reclaimer, by_file: Mapping[File, Change], moves: Iterable[Move]
) -> list[Answer]:
    answers: list[Answer] = []
    settled: dict[File, Entry] = {}
    halted: set[File] = set()
    weights = [(cgroup, knob) for cgroup, knob in by_file if knob is CPU_WEIGHT and (cgroup, CPU_IDLE) in by_file]
    readers = {file: _weight_reader(tree, by_file[file].move) for file in weights}
    for move in moves:
        change = by_file[file := (move.cgroup, move.knob)]
        if file in halted:
            continue
        if reclaims(move):
            answer = reclaimer.run(tree.file(*file), partial(_write, tree, writer, move, change, _read_afresh))
        else:
            answer = _write(tree, writer, move, change, readers.get(file, tree.files.read))
        if answer:
            answers.append(answer)
            settled[file] = change.entry if answer.made else _holding(change.entry, move)
            if not answer.made:
                halted.add(file)
                if move.knob is CPU_IDLE and move.old:  # the kernel takes no weight while the cgroup is idle
                    halted.add((move.cgroup, CPU_WEIGHT))
    # On v1 a cgroup that is created meanwhile copies its parent's old CPUs. The announcement shows them to be ours, so
    # it stands until the next plan has read them.
    writer.settle([entry for (_, knob), entry in settled.items() if tree.v2 or knob is not CPUS])
    return answers


def _write(tree: Hierarchy, writer: Writer, move: Move, change: Change, read: _Reader) -> Answer:
    """Make one write, unless the cgroup or its value is newer than the plan. Then it is left to the next plan."""
    scope = change.entry.scope
    try:
        write = _described(tree, move, change)
        if write is None or tree.inode(move.cgroup, move.knob.controller) != change.entry.inode:
            return Answer(scope)
        if not move.knob.same(move.knob.parse((read(write.path) or b"").decode().strip()), move.old):
            return Answer(scope)
        write, refusal = writer.write(write)
        if refusal and move.knob is CPUS and not move.new and refusal.errno == errno.ENOSPC:
            # The set cannot be emptied while it has tasks. As it is cut down to the parent's, every CPU does the same.
            write = replace(write, new=CPUS.render(tree.usable_cpus("") or move.old))
            if write.new == write.old:
                return Answer(scope, made=True)
            write, refusal = writer.write(write)
    except (GoneError, UnreadableError, OSError, ValueError):
        return Answer(scope)  # the next plan meets the same fault, and reports it
    if refusal is None:
        return Answer(scope, write, made=True)
    over = move.knob is MEMORY_MAX and refusal.errno == errno.EBUSY
    cause = "it already uses more memory than that limit" if over else refusal.cause
    return Answer(scope, write, refused(write, cause, change.subject, change.entry.policies))


def _weight_reader(tree: Hierarchy, move: Move) -> _Reader:
    """Return a reader that sees the weight which the kernel resets on leaving idle, even in a plain file."""
    try:
        while_idle = tree.files.read(tree.file(move.cgroup, CPU_WEIGHT))
    except UnreadableError:
        return tree.files.read
    return lambda path: str(move.old).encode() if (content := tree.files.read(path)) == while_idle else content


def _read_afresh(path: str) -> bytes:
    """Read without the kept descriptors, which belong to the tick's thread."""
    return Path(path).read_bytes()


def _by_file(changes: Iterable[Change]) -> dict[File, Change]:
    return {(change.move.cgroup, change.move.knob): change for change in changes}


def _deepest_first(entries: Iterable[Entry]) -> list[Entry]:
    """Order entries for a record that may be torn: a copy of a parent's CPUs needs its entry before the parent's."""
    return sorted(entries, key=lambda entry: -len(entry.place))


def _announcements(by_file: Mapping[File, Change], moves: Iterable[Move]) -> dict[File, Entry]:
    """Return entries with every value that a file may hold if the agent dies from here on."""
    passing: dict[File, tuple[str, ...]] = {}
    for move in moves:
        file, render = (move.cgroup, move.knob), move.knob.render
        passing[file] = (*(passing.get(file) or (render(move.old),)), render(move.new))
    return {file: replace(by_file[file].entry, ours=ours) for file, ours in passing.items()}


def _undo_of(change: Change) -> Change | None:
    """Return the change if it is an undo. Turn a lowered burst or raise into one, or it would block a resize."""
    move, entry = change.move, change.entry
    original = move.knob.parse(entry.original)
    if move.knob.same(move.new, original):
        return change
    if move.knob in (CPU_BURST_US, CPU_QUOTA_US) and max(original, move.new) < move.old:
        reason = "a lower value cannot be journalled: the original goes back"
        undone = replace(entry, ours=(entry.original,))
        return replace(change, move=replace(move, new=original), entry=undone, reason=reason)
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
    policy = "+".join(change.entry.policies)
    return Write(path, old, new, policy, change.reason, change.owner, repair=change.repair, routine=routine)
