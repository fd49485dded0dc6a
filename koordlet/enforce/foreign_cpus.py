"""Finds the sets of CPUs that others chose: a runtime, its plugins, the kubelet or an operator.

Only the journal can tell those from ours, so this is a sample that the enforcer takes.
"""

import math
from collections.abc import Mapping
from contextlib import suppress

from msgspec import Struct

from cgroups.errors import CgroupError
from cgroups.hierarchy import Hierarchy
from cgroups.knobs import CPUS
from koordlet.enforce.backends.cgroup.descent import TIERS_SCOPE, reach
from koordlet.enforce.backends.cgroup.originals import CgroupReader
from koordlet.enforce.journal import Entry, Journal
from koordlet.model.snapshot import PodView, Snapshot


class _Reading(Struct, frozen=True):
    pod: PodView | None
    entries: Mapping[tuple[str, str], Entry]
    seen: list[tuple[str, bytes | None]]
    originals: dict[str, int]


class ForeignCpus:
    def __init__(self, tree: Hierarchy, journal: Journal, every_s: float) -> None:
        self._tree, self._journal, self._every_s = tree, journal, every_s
        self._readings: dict[str, _Reading] = {}  # by scope
        self._sets: dict[str, int] = {}
        self._basis: object = None
        self._checked_s = -math.inf

    def read(self, snapshot: Snapshot, every_cpu: int, *, of_pods: bool) -> Mapping[str, int]:
        """Return by cgroup each original that lacks some of `every_cpu`: the besteffort tier's, and those in pods."""
        due, basis = snapshot.now_s - self._checked_s >= self._every_s, (snapshot.revision, every_cpu, of_pods)
        if due or basis != self._basis:
            with suppress(CgroupError):  # the last reading stands; the plan meets the same fault, and reports it
                scopes = {TIERS_SCOPE: None} | (self._pod_scopes(snapshot) if of_pods else {})
                self._readings = {name: self._reading(snapshot, name, pod, due) for name, pod in scopes.items()}
            originals = (each for reading in self._readings.values() for each in reading.originals.items())
            self._sets = {cgroup: cpus & every_cpu or cpus for cgroup, cpus in originals if every_cpu & ~cpus}
            self._basis, self._checked_s = basis, snapshot.now_s if due else self._checked_s
        return self._sets

    def expire(self) -> None:
        """Call when the journal has claimed values that were there before."""
        self._checked_s = -math.inf

    def _pod_scopes(self, snapshot: Snapshot) -> dict[str, PodView | None]:
        tier = snapshot.tiers.best_effort
        in_tier = dict.fromkeys(f"{tier}/{child}" for child in self._tree.children(tier, CPUS.controller))
        return in_tier | {pod.cgroup: pod for pod in snapshot.pods if pod.cgroup}

    def _reading(self, snapshot: Snapshot, scope: str, pod: PodView | None, recheck: bool) -> _Reading:
        last = self._readings.get(scope)
        known = last is not None and pod is not None and last.pod is pod
        if last and known and not recheck:
            return last
        # On v1 a cgroup starts with a copy of its parent's set, which may be ours.
        journalled = (*self._journal.entries(TIERS_SCOPE).items(), *self._journal.entries(scope).items())
        entries = {key: entry for key, entry in journalled if entry.knob == CPUS.name}
        read = self._tree.files.read
        if last and known and last.entries == entries and all(read(path) == content for path, content in last.seen):
            return last
        below = reach(self._tree, scope, CPUS) if scope else (snapshot.tiers.best_effort,)
        reader = CgroupReader(self._tree, entries, pod)
        found = {cgroup: reader.original(cgroup, CPUS) for cgroup in (*below, *(pod.cgroups if pod else ()))}
        return _Reading(pod, entries, reader.seen, {cgroup: cpus for cgroup, cpus in found.items() if cpus})
