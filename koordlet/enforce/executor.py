"""Makes planned changes: journal first, then the kernel, in an order that it accepts."""

import errno
import time
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from cgroups.errors import GoneError, RefusedError, UnreadableError
from cgroups.files import write_file
from cgroups.hierarchy import Hierarchy
from cgroups.knobs import CPUS, MEMORY_MAX
from cgroups.order import Move, safe_order
from koordlet.api.notices import Notice
from koordlet.enforce.journal import Entry, Journal
from koordlet.enforce.planner import Change
from koordlet.enforce.reclaim import Reclaimer, reclaims
from koordlet.model.writes import Result, Write

UNDO = "no longer asked for: the original goes back"


class Done(Struct):
    writes: list[Write] = []
    problems: dict[str, list[Notice]] = {}  # by scope


def unrecorded(error: OSError) -> Notice:
    message = f"nothing new is written, as the journal cannot be: {error.strerror}. Make room in --state-dir."
    return Notice("JournalUnwritable", message)


def preview(tree: Hierarchy, changes: Sequence[Change]) -> list[Write]:
    by_file = {(change.move.cgroup, change.move.knob): change for change in changes}
    return [
        write
        for move in safe_order(change.move for change in changes)
        if (write := _described(tree, move, by_file[move.cgroup, move.knob]))
    ]


def execute(
    tree: Hierarchy, journal: Journal, reclaimer: Reclaimer, changes: Sequence[Change], entries: Sequence[Entry] = ()
) -> Done:
    """`entries` are the journal's updates that need no write."""
    journal.settle(entries)
    done = Done()
    by_file = {(change.move.cgroup, change.move.knob): change for change in changes}
    moves = safe_order(change.move for change in changes)
    try:
        journal.record(_announcements(changes, moves))
    except OSError as error:
        # No record, no write. An undo needs none: the journal has its original already.
        for change in changes:
            if change.entry.ours:
                done.problems[change.entry.scope] = [unrecorded(error)]
                del by_file[change.move.cgroup, change.move.knob]

    settled = {file: change.entry for file, change in by_file.items()}
    for move in moves:
        file = move.cgroup, move.knob
        if file not in by_file:
            continue
        change = by_file[file]
        if (write := _described(tree, move, change)) is None:
            settled[file] = _holding(change.entry, move)
            continue
        began_s = time.perf_counter()
        try:
            if not reclaims(move):
                write = _write(tree, move, write)
            elif not reclaimer.write(write.path, write.new):
                settled[file] = replace(change.entry, ours=(move.knob.render(move.old), move.knob.render(move.new)))
            result = Result.DONE
        except GoneError:
            settled[file] = change.entry.forgotten()
            continue
        except RefusedError as error:
            result, settled[file] = Result.REFUSED, _holding(change.entry, move)
            done.problems.setdefault(change.entry.scope, []).append(_refusal(change, write, error))
            del by_file[file]
        done.writes.append(replace(write, result=result, took_s=time.perf_counter() - began_s))
    journal.settle(list(settled.values()))
    return done


def _write(tree: Hierarchy, move: Move, write: Write) -> Write:
    try:
        write_file(write.path, write.new)
    except RefusedError as error:
        if not (move.knob is CPUS and not move.new and error.errno == errno.ENOSPC):
            raise
        # The set cannot be emptied while it has tasks. As it is cut down to the parent's, every CPU does the same.
        write = replace(write, new=CPUS.render(tree.usable_cpus("") or move.old))
        write_file(write.path, write.new)
    return write


def _announcements(changes: Sequence[Change], moves: Sequence[Move]) -> list[Entry]:
    """Every value that a file may hold if the agent dies from here on."""
    passing: dict[tuple[str, str], dict[str, None]] = {}
    for move in moves:
        passing.setdefault((move.cgroup, move.knob.name), {}).update(
            dict.fromkeys(map(move.knob.render, (move.old, move.new)))
        )
    return [replace(c.entry, ours=tuple(passing[c.entry.place, c.entry.knob])) for c in changes]


def _holding(entry: Entry, unmade: Move) -> Entry:
    text = unmade.knob.render(unmade.old)
    return replace(entry, ours=() if text == entry.original else (text,))


def _described(tree: Hierarchy, move: Move, change: Change) -> Write | None:
    try:
        old, new = (tree.spell(move.cgroup, move.knob, value) for value in (move.old, move.new))
    except (GoneError, UnreadableError):
        return None
    path, routine = tree.file(move.cgroup, move.knob), change.repair and not change.entry.scope
    return Write(path, old, new, change.policy, change.reason, change.owner, repair=change.repair, routine=routine)


def _refusal(change: Change, write: Write, error: RefusedError) -> Notice:
    over = change.move.knob is MEMORY_MAX and error.errno == errno.EBUSY
    cause = "it already uses more memory than that limit" if over else error.cause
    return Notice(
        "WriteRefused",
        f"the kernel refuses {write.file} of {write.owner}, and it will be retried: {cause}",
        change.subject,
    )
