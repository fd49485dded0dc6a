"""An order of writes that the kernel accepts, from any legal state to any other.

The kernel checks each write against the values around it:
- a burst may not exceed its cgroup's quota;
- on v1, a quota and a set of CPUs must lie within the parent's;
- on v1, a memory limit may not exceed the limit of memory and swap;
- a weight is refused while the cgroup is idle.

So whatever makes room goes first, from the top down, and whatever takes room follows, from the bottom up.
"""

from collections.abc import Iterable, Iterator
from enum import IntEnum, auto

from msgspec import Struct

from cgroups.knobs import CPU_BURST_US, CPU_IDLE, CPU_WEIGHT, CPUS, MEMORY_SWAP, Knob


class Move(Struct, frozen=True, gc=False):
    cgroup: str
    knob: Knob
    old: int
    new: int


class _Phase(IntEnum):
    RELEASE = auto()  # lower bursts, leave idle, raise swap
    WIDEN = auto()
    NARROW = auto()
    TAKE = auto()  # raise bursts, become idle


def safe_order(moves: Iterable[Move]) -> list[Move]:
    """Return the writes to make, in order. A set of CPUs that both gains and loses takes two."""
    moves = list(moves)
    # Leaving idle resets the weight to about 2.5 CPUs' worth, which must stand no longer than it has to.
    waking = {move.cgroup for move in moves if move.knob is CPU_IDLE and move.new < move.old}
    weights = {move.cgroup: move for move in moves if move.knob is CPU_WEIGHT and move.cgroup in waking}
    steps = [step for move in moves if move is not weights.get(move.cgroup) for step in _steps(move)]
    steps.sort(key=lambda step: (step[0], step[1].cgroup.count("/") * (-1 if step[0] is _Phase.NARROW else 1)))
    ordered = []
    for _, move in steps:
        ordered.append(move)
        if move.knob is CPU_IDLE and move.cgroup in weights:
            ordered.append(weights[move.cgroup])
    return ordered


def _steps(move: Move) -> Iterator[tuple[_Phase, Move]]:
    if move.knob in (CPU_BURST_US, CPU_IDLE):
        yield _Phase.TAKE if move.new > move.old else _Phase.RELEASE, move
    elif move.knob is MEMORY_SWAP:
        yield _Phase.RELEASE if move.new > move.old else _Phase.TAKE, move
    elif move.knob is CPUS:
        both = move.old | move.new
        if both != move.old:
            yield _Phase.WIDEN, Move(move.cgroup, CPUS, move.old, both)
        if both != move.new:
            yield _Phase.NARROW, Move(move.cgroup, CPUS, both, move.new)
    else:
        yield _Phase.WIDEN if move.new > move.old else _Phase.NARROW, move
