"""Values that the runtime writes for us, through NRI, before a container's first instruction.

Its cgroup does not exist yet, so they wait in a journal of their own, under the container's id. Once the cgroup is
there they move to the main one, and are repaired and undone like any other value.
"""

import threading
from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from cgroups import knobs
from cgroups.errors import CgroupError
from cgroups.hierarchy import Hierarchy
from cgroups.knobs import CPU_QUOTA_US, CPU_WEIGHT, CPUS, KNOBS, MEMORY_MAX, MEMORY_SWAP, UNLIMITED, Knob
from koordlet.enforce.journal import Entry, Journal
from koordlet.enforce.merge import Decision, merge
from koordlet.model.creation import Limits
from koordlet.model.snapshot import Kernel
from koordlet.model.wishes import Wish
from koordlet.model.writes import Result, Write

_EXPIRE_S = 600  # a container that never starts, or that ends between two ticks


class _Given(Struct, frozen=True):
    """The files as the runtime would write them without us."""

    limits: Limits
    v2: bool

    def original(self, _cgroup: str, knob: Knob) -> int | None:
        limits = self.limits
        if knob.name in limits.unified:
            return None
        if knob is CPU_WEIGHT:  # runtimes agree only on the least weight
            return knobs.weight_of(knobs.MIN_SHARES, v2=self.v2) if limits.shares == knobs.MIN_SHARES else None
        if knob is MEMORY_SWAP and self.v2 and limits.swap_bytes > 0:
            return limits.swap_bytes - limits.memory_bytes
        amounts = {CPU_QUOTA_US: limits.quota_us, MEMORY_MAX: limits.memory_bytes, MEMORY_SWAP: limits.swap_bytes}
        if knob in amounts:
            return amounts[knob] if amounts[knob] > 0 else UNLIMITED
        return limits.cpus if knob is CPUS else None

    def period_us(self, _cgroup: str) -> int:
        return self.limits.period_us or knobs.DEFAULT_PERIOD_US


class Presets:
    """`record` is for NRI's thread, and the rest for the tick's."""

    def __init__(self, main: Journal) -> None:
        self._main = main
        self._waiting = Journal(main.folder / "nri", main.boot_id)
        self._waiting.load()
        self._lock = threading.Lock()
        self._seen_s: dict[str, float] = {}

    def record(
        self, place: str, owner: str, given: Limits, wishes: Mapping[str, Sequence[Wish]], kernel: Kernel
    ) -> tuple[Limits, list[Write]]:
        """What to ask of the runtime. `place` is the pod's cgroup and the container's id. No record, no request."""
        files = _Given(given, kernel.v2)
        decided = {
            knob: decision
            for (_, knob), decision in merge(wishes, None, files, kernel).items()
            if decision.value != files.original(place, knob)
        }
        if MEMORY_MAX in decided and files.original(place, MEMORY_SWAP) is not None:
            # NRI sets the two together. On v1, the limit of both would keep an undo from raising the other.
            value = 0 if kernel.v2 else decided[MEMORY_MAX].value
            decided[MEMORY_SWAP] = Decision(value, decided[MEMORY_MAX].policies, "NRI sets it with the memory limit")
        shares = max((wish.value for own in wishes.values() for wish in own if wish.knob is CPU_WEIGHT), default=0)
        entries, writes = [], []
        for knob, decision in decided.items():
            old, new = knob.render(files.original(place, knob) or 0), knob.render(decision.value)
            ours = (new, str(knobs.quadratic_weight_of(shares))) if knob is CPU_WEIGHT and kernel.v2 else (new,)
            if old != new:
                entries.append(Entry(place.rpartition("/")[0], place, knob.name, 0, old, ours, decision.policies))
                path, policy = f"NRI:{place}/{knob.name if kernel.v2 else knob.v1_file}", "+".join(decision.policies)
                writes.append(Write(path, old, new, policy, decision.reason, owner, Result.DONE))
        if entries:
            with self._lock:
                self._open()
                self._waiting.record(entries)
        values = {knob: decision.value for knob, decision in decided.items()}
        asked = Limits(
            shares=shares if CPU_WEIGHT in values else 0,
            quota_us=values.get(CPU_QUOTA_US, 0),
            period_us=files.period_us(place) if CPU_QUOTA_US in values else 0,
            cpus=values.get(CPUS, 0),
            memory_bytes=values.get(MEMORY_MAX, 0),
        )
        return asked, writes

    def adopt(self, tree: Hierarchy, now_s: float) -> set[str]:
        """Moves what it can to the main journal, and returns the pods' cgroups."""
        with self._lock:
            waiting = [entry for entry in self._waiting if entry.knob in KNOBS]
        self._seen_s = {entry.place: self._seen_s.get(entry.place, now_s) for entry in waiting}
        done, moved = [], []
        for entry in waiting:
            try:
                found = _located(tree, entry)
                expired = now_s - self._seen_s[entry.place] > _EXPIRE_S or tree.inode(entry.scope) is None
                (self._main.record if self._main.locked else self._main.settle)(found)
            except (CgroupError, OSError):
                continue  # it waits on; the enforcer meets the same fault, and names it
            moved += found
            if found or expired:
                done.append(entry.forgotten())
        if done:
            with self._lock:
                if self._main.locked:
                    self._open()
                self._waiting.settle(done)
        return {entry.scope for entry in moved}

    def close(self) -> None:
        self._waiting.close()

    def _open(self) -> None:
        if not self._waiting.locked:
            self._waiting.lock()


def _located(tree: Hierarchy, entry: Entry) -> list[Entry]:
    """With the container's cgroup and, under crun, the one inside it."""
    knob, container_id = KNOBS[entry.knob], entry.place.rpartition("/")[2]
    names = (name for name in tree.children(entry.scope, knob.controller) if "conmon" not in name)
    outer = next((f"{entry.scope}/{name}" for name in names if container_id in name), None)
    if knob is CPUS and not tree.v2 and not entry.original:  # v1 has no empty set: the runtime copies the parent's
        entry = replace(entry, original=CPUS.render(tree.usable_cpus(entry.scope) or 0))
    places = (outer, f"{outer}/container") if outer else ()
    return [
        replace(entry, place=place, inode=inode) for place in places if (inode := tree.inode(place, knob.controller))
    ]
