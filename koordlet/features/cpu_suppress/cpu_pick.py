"""Chooses the CPUs that batch pods are held to."""

from collections import deque
from collections.abc import Sequence
from itertools import pairwise

from koordlet.model.usage import Cpu


def pick_cpus(eligible: Sequence[Cpu], held_by_services: int, count: int) -> int:
    """Return a mask of `count` CPUs. Those that LSR pods hold give their share of the count, and no more."""
    held = [cpu for cpu in eligible if held_by_services >> cpu.id & 1]
    others = [cpu for cpu in eligible if not held_by_services >> cpu.id & 1]
    count = min(count, len(eligible))
    from_held = count * len(held) // len(eligible)
    return sum(1 << cpu.id for cpu in (*_spread(held, from_held), *_spread(others, count - from_held)))


def _spread(pool: Sequence[Cpu], count: int) -> list[Cpu]:
    """Pick whole cores first, which share no caches with a service, from each NUMA node and socket in turn."""
    by_place: dict[tuple[int, int], list[Cpu]] = {}
    for cpu in sorted(pool, key=lambda cpu: (cpu.core, cpu.id)):
        by_place.setdefault((cpu.numa_node, cpu.socket), []).append(cpu)
    turns = deque(sorted(by_place.values(), key=lambda free: (-len(free), free[0].id)))
    picked: list[Cpu] = []
    for at_once in (2, 1):
        misses = 0
        while count - len(picked) >= at_once and misses < len(turns):
            free = turns[0]
            siblings = next(([one, other] for one, other in pairwise(free) if one.core == other.core), [])
            taken = siblings if at_once == 2 else free[:1]
            for cpu in taken:
                free.remove(cpu)
            picked += taken
            misses = 0 if taken else misses + 1
            turns.rotate(-1)
    return picked
