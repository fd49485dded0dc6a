"""Keeps the cgroups as wished, and plans again only where something has changed.

A scope is the files of one pod, of the QoS tiers, or of the host applications. It is planned when its wishes or its
pod change, or when a file that its last plan read no longer holds the same bytes.
"""

import logging
from collections.abc import Iterable, Iterator, Mapping

from msgspec import Struct, field
from msgspec.structs import replace

from cgroups.errors import CgroupError
from cgroups.hierarchy import Hierarchy
from cgroups.knobs import CPU_QUOTA_US, CPUS, DEFAULT_PERIOD_US, UNLIMITED
from koordlet.api.notices import Notice, Reason
from koordlet.enforce.backends.cgroup.descent import APPLICATIONS_SCOPE, TIERS_SCOPE, descending, may_meet_cap
from koordlet.enforce.backends.cgroup.executor import execute, preview
from koordlet.enforce.backends.cgroup.merge import File
from koordlet.enforce.backends.cgroup.planner import Plan, Planner
from koordlet.enforce.backends.cgroup.reclaim import Reclaimer
from koordlet.enforce.backends.resctrl import RESCTRL_SCOPE
from koordlet.enforce.backends.tunables import TUNABLES_SCOPE
from koordlet.enforce.journal import Journal
from koordlet.enforce.retention import Circumstances
from koordlet.model.applications import own_cgroups
from koordlet.model.outcome import Target
from koordlet.model.snapshot import PodView, Snapshot
from koordlet.model.writes import FileReview, Write

log = logging.getLogger(__name__)

_LASTING = (TIERS_SCOPE, APPLICATIONS_SCOPE)
_NEW_POD_S = 10  # for so long after a pod changes, the kubelet and the runtime may still be writing its files


class _Scope(Struct):
    pod: PodView | None = None
    targets: dict[str, list[Target]] = {}
    plan: Plan = field(default_factory=Plan)
    stale: bool = True
    watch_closely_until_s: float = 0


class ScopeEnforcer:
    def __init__(self, tree: Hierarchy, journal: Journal, reclaimer: Reclaimer, *, dry_run: bool) -> None:
        self._reclaimer = reclaimer
        self._tree = tree
        self._journal = journal
        self._dry_run = dry_run
        self._scopes = {name: _Scope() for name in _LASTING}
        self._scope_of: dict[str, str] = {}
        self._revision = -1
        self._targets: dict[str, tuple[Target, ...]] = {}
        self._circumstances: Circumstances | None = None
        self._from_tiers: list[tuple[str, Target]] = []
        self.start_afresh()

    @property
    def notices(self) -> Iterator[Notice]:
        return (notice for scope in self._scopes.values() for notice in scope.plan.notices)

    @property
    def planned_writes(self) -> int:
        return sum(len(scope.plan.changes) for scope in self._scopes.values()) if self._dry_run else 0

    @property
    def values(self) -> dict[str, Mapping[File, int]]:
        """By pod cgroup, what the files that are wished for are to hold."""
        return {name: scope.plan.values for name, scope in self._scopes.items()}

    def want(self, snapshot: Snapshot, targets: Mapping[str, tuple[Target, ...]]) -> None:
        new_cgroups = snapshot.revision != self._revision and self._follow_pods(snapshot)
        for policy in targets.keys() | self._targets.keys():
            own = targets.get(policy, ())
            if (new_cgroups and own) or own != self._targets.get(policy, ()):
                self._hand_out(policy, own)
        self._targets = dict(targets)

    def review(self, name: str, circumstances: Circumstances) -> list[FileReview]:
        scope, planner = (
            self._scopes.get(name, _Scope()),
            Planner(self._tree, self._journal, circumstances, self._from_tiers),
        )
        return list(planner.review(name, scope.targets, scope.pod))

    def reconsider(self, names: Iterable[str]) -> None:
        for name in names:
            self._scopes.setdefault(name, _Scope()).stale = True

    def start_afresh(self) -> None:
        """Forget every plan, and take up whatever the journal has."""
        self.reconsider(name for name in self._journal.scopes() if name not in (RESCTRL_SCOPE, TUNABLES_SCOPE))
        for scope in self._scopes.values():
            scope.plan, scope.stale = Plan(), True

    def enforce(self, circumstances: Circumstances, now_s: float, *, sweep: bool) -> list[Write]:
        """With `sweep`, compare every file. Without, only those of the tiers and of pods that changed lately."""
        # None until the plans are made, so that a pass that is cut short is made again in full.
        everything, self._circumstances = circumstances != self._circumstances, None
        tiers = self._scopes[TIERS_SCOPE]
        if everything or tiers.stale or (sweep and tiers.plan.unsettled) or self._drifted(tiers.plan):
            tiers.stale = True
            self._descend()
        from_tiers = () if circumstances.paused else self._from_tiers
        planner = Planner(self._tree, self._journal, circumstances, from_tiers, self._reclaimer.under_way())
        changes, entries = [], []
        for name, scope in list(self._scopes.items()):
            due = name != TIERS_SCOPE and (sweep or now_s < scope.watch_closely_until_s)
            if everything or scope.stale or (sweep and scope.plan.unsettled) or (due and self._drifted(scope.plan)):
                before, scope.plan = scope.plan.changes, self._plan(planner, name, scope)
                # A dry run's changes stand for good, and are news only once.
                changes += [c for c in scope.plan.changes if not (self._dry_run and c in before)]
                entries += scope.plan.entries
                scope.stale = bool(scope.plan.changes) and not self._dry_run  # to read back what is written
                if not (name in _LASTING or scope.pod or scope.stale or scope.plan.unsettled or scope.plan.values):
                    del self._scopes[name]
        self._circumstances = circumstances
        if self._dry_run:
            return preview(self._tree, changes)

        done = execute(self._tree, self._journal, self._reclaimer, changes, entries)
        for name, notices in done.problems.items():
            scope = self._scopes.get(name) or _Scope()  # a slow write may return after its pod went
            scope.plan.notices += notices
            scope.stale, scope.plan.unsettled, scope.plan.seen = False, True, []  # try again at the next sweep
        return done.writes

    def _descend(self) -> None:
        """Before a tier's file changes, plan all that lies below it, whether or not a pod is known for it."""
        before, now = self._from_tiers, descending(self._scopes[TIERS_SCOPE].targets, v2=self._tree.v2)
        files = {(target.cgroup, target.knob) for _, target in (*before, *now) if before != now}
        # On v1, a cgroup that was born under our set of CPUs has a copy of it.
        files |= {(place, CPUS) for place, knob in self._journal.entries(TIERS_SCOPE) if knob == CPUS.name}
        for tier, knob in files:
            below = [f"{tier}/{child}" for child in self._tree.children(tier, knob.controller)]
            caps_us = [[w.value for _, w in each if (w.cgroup, w.knob) == (tier, knob)] for each in (before, now)]
            # Suppression moves this most seconds, and seldom near a pod's own quota. A dry run's are not in the files.
            if knob is CPU_QUOTA_US and all(caps_us) and not self._dry_run:
                below = [name for name in below if may_meet_cap(self._tree, name, min(map(min, caps_us)))]
            self.reconsider(below)
        self._from_tiers = now

    def _plan(self, planner: Planner, name: str, scope: _Scope) -> Plan:
        try:
            targets = self._first_limits(scope) if planner.circumstances.paused else scope.targets
            return planner.plan(name, targets, scope.pod)
        except Exception as error:  # one pod's files spoil only that pod
            log.debug("planning failed", exc_info=True)
            message = f"the files of {name or 'the QoS tiers'} are left as they are: {error!r}"
            return Plan(notices=[Notice(Reason.FILE_UNREADABLE, message)], unsettled=True)

    def _first_limits(self, scope: _Scope) -> dict[str, list[Target]]:
        """For a paused Node. Its tiers keep their quotas, and v1 refuses a larger one below them."""
        tier, max_us = scope.pod and scope.pod.tier, UNLIMITED
        if tier and not self._tree.v2 and (quota_us := self._tree.read(tier, CPU_QUOTA_US)):
            max_us = quota_us * DEFAULT_PERIOD_US // self._tree.period_us(tier)
        return {
            policy: [
                replace(target, value=min(target.value, max_us)) if target.knob is CPU_QUOTA_US else target
                for target in own
                if target.binds_paused_pod
            ]
            for policy, own in scope.targets.items()
        }

    def _drifted(self, plan: Plan) -> bool:
        files = self._tree.files
        if not plan.seen:
            return False
        paths, contents = zip(*plan.seen, strict=True)
        try:
            return tuple(files.reread(paths) or map(files.read, paths)) != contents
        except CgroupError:
            return True

    def _follow_pods(self, snapshot: Snapshot) -> bool:
        pods = {pod.cgroup: pod for pod in snapshot.pods if pod.cgroup}
        changed = self._revision < 0
        for name in pods.keys() | self._scopes.keys():
            scope, pod = self._scopes.get(name) or self._scopes.setdefault(name, _Scope()), pods.get(name)
            if scope.pod is not pod:
                scope.pod, scope.stale, scope.watch_closely_until_s = pod, True, snapshot.now_s + _NEW_POD_S
                changed = True
        tiers = dict.fromkeys((snapshot.tiers.root, snapshot.tiers.burstable, snapshot.tiers.best_effort), TIERS_SCOPE)
        lasting = tiers | dict.fromkeys(own_cgroups(snapshot), APPLICATIONS_SCOPE)
        if changed or not lasting.keys() <= self._scope_of.keys():
            self._scope_of = lasting | {cgroup: name for name, pod in pods.items() for cgroup in pod.cgroups}
        self._revision = snapshot.revision
        return changed

    def _hand_out(self, policy: str, targets: tuple[Target, ...]) -> None:
        by_scope: dict[str | None, list[Target]] = {}
        for target in targets:
            by_scope.setdefault(self._scope_of.get(target.cgroup), []).append(target)
        for name, scope in self._scopes.items():
            own = by_scope.get(name, [])
            if own != scope.targets.get(policy, []):
                scope.targets[policy], scope.stale = own, True
