"""Which CPUs suppression gives the besteffort tier, and in which cgroups it writes them."""

from collections import deque
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise

from msgspec import Struct
from msgspec.structs import replace

from koordlet.api.classes import Qos
from koordlet.api.names import CPU
from koordlet.api.node_resources import kubelet_reserved
from koordlet.features.cpuset.cpu_pools import calculate_pools, left_by_others
from koordlet.model import samples
from koordlet.model.outcome import Target
from koordlet.model.snapshot import Snapshot
from koordlet.model.usage import Cpu, Processors


class Eligible(Struct, frozen=True):
    mask: int = 0
    cpus: tuple[Cpu, ...] = ()
    held_by_services: int = 0
    from_the_end: bool = False

    def pick(self, count: int, within: int = -1) -> int:
        cpus = [cpu for cpu in self.cpus if within >> cpu.id & 1]
        return pick_cpus(cpus, self.held_by_services, count, from_the_end=self.from_the_end) if cpus else 0


def eligible_cpus(snapshot: Snapshot, processors: Processors) -> Eligible:
    held = {Qos.LSE: 0, Qos.LSR: 0}
    for pod in snapshot.pods:
        if pod.account.qos in held:
            held[pod.account.qos] |= pod.annotations.placement.cpus
    free = calculate_pools(snapshot, processors).batch & ~held[Qos.LSE]
    free &= left_by_others(snapshot, snapshot.tiers.best_effort)
    free = free & ~_pinned_by_others(snapshot, processors) or free
    # A list of reserved CPUs that we cannot see nearly always names the first ones.
    unseen_list = bool(kubelet_reserved(snapshot.node, CPU)) and not processors.reserved
    return Eligible(free, tuple(cpu for cpu in processors.cpus if free >> cpu.id & 1), held[Qos.LSR], unseen_list)


def _pinned_by_others(snapshot: Snapshot, processors: Processors) -> int:
    """Return the CPUs that a runtime or its plugin keeps for services, sandboxes and monitors.

    A set of more than half of the CPUs is taken for a pool, and so is one that batch containers are given too.
    """
    if not (foreign := snapshot.usage.get(samples.FOREIGN_CPUS)):
        return 0
    pinned, for_batch = 0, foreign.get(snapshot.tiers.best_effort, 0)
    for pod in snapshot.pods:
        for cgroup in () if pod.annotations.placement.cpus else foreign.keys() & pod.cgroups:
            if pod.account.batch and (pod.guest or cgroup not in pod.sandboxes):
                for_batch |= foreign[cgroup]
            elif foreign[cgroup].bit_count() * 2 <= len(processors.cpus):
                pinned |= foreign[cgroup]
    return pinned & ~for_batch


def pick_cpus(eligible: Sequence[Cpu], held_by_services: int, count: int, *, from_the_end: bool = False) -> int:
    """Return a mask of `count` CPUs. Those that LSR pods hold give their share of the count, and no more."""
    ordered = sorted(eligible, key=lambda cpu: (cpu.core, cpu.id), reverse=from_the_end)
    held = [cpu for cpu in ordered if held_by_services >> cpu.id & 1]
    others = [cpu for cpu in ordered if not held_by_services >> cpu.id & 1]
    count = min(count, len(eligible))
    from_held = count * len(held) // len(eligible)
    return sum(1 << cpu.id for cpu in (*_spread(held, from_held), *_spread(others, count - from_held)))


def _spread(pool: Sequence[Cpu], count: int) -> list[Cpu]:
    """Pick whole cores first, which share no caches with a service, from each NUMA node and socket in turn."""
    by_place: dict[tuple[int, int], list[Cpu]] = {}
    for cpu in pool:
        by_place.setdefault((cpu.numa_node, cpu.socket), []).append(cpu)
    turns = deque(sorted(by_place.values(), key=len, reverse=True))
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


def may_narrow_tier(snapshot: Snapshot, eligible: Eligible) -> bool:
    """Return whether no other writer sets CPUs in the tier. v1 refuses a set beyond the parent's, and v2 moves it."""
    processors, tier = snapshot.usage.processors, f"{snapshot.tiers.best_effort}/"
    if processors is None or processors.pinning is not False:
        return False
    foreign = snapshot.usage.get(samples.FOREIGN_CPUS) or {}
    # Whoever pins a service may pin the next batch container too, which on v1 could then not start.
    watched = tier if snapshot.kernel.v2 else ""
    return not any(eligible.mask & ~cpus and cgroup.startswith(watched) for cgroup, cpus in foreign.items())


def cpus_below_tier(snapshot: Snapshot, eligible: Eligible, picked: int, before: int) -> int:
    """Return the set for the cgroups in the tier.

    v2 holds them to the tier's CPUs whatever their own files say, so a small cut need not be written in each.
    """
    both = picked | before
    small = (both & ~picked).bit_count() * 10 <= len(eligible.cpus) and not both & ~eligible.mask
    return both if snapshot.kernel.v2 and small else picked


def narrow_tier(bound: Target, below: int) -> tuple[Target, ...]:
    if below == bound.value:
        return (bound,)
    return replace(bound, descends=False), replace(bound, value=below, reason="the cgroups below keep a few more")


def container_cpus(snapshot: Snapshot, eligible: Eligible, picked: int) -> Iterator[tuple[str, int]]:
    """Yield the CPUs of each container in the tier: the pick, or as many within the set that another chose for it."""

    @cache
    def within(allowed: int) -> int:
        return (eligible.pick(picked.bit_count(), allowed) or allowed) if picked & ~allowed else picked

    for pod in snapshot.pods:
        for container in pod.host_containers if pod.tier == snapshot.tiers.best_effort else ():
            if cpus := within(left_by_others(snapshot, pod.cgroup, *container.cgroups)):
                yield from ((cgroup, cpus) for cgroup in container.cgroups)
