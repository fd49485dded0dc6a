"""Reconciles cgroup files, and plans again only where something has changed.

A scope is the files of one pod, of the QoS tiers, or of the host applications. It is planned when its targets or its
pod change, or when a file that its last plan read no longer holds the same bytes. An edit reaches every pod, so a
settled pod is then planned only for the controllers that the edit concerns.
"""

from collections.abc import Iterable, Iterator, Mapping

from msgspec import Struct, field
from msgspec.structs import replace

from cgroups.errors import CgroupError
from cgroups.hierarchy import Hierarchy
from cgroups.knobs import (
    CPU_GROUP_IDENTITY,
    CPU_QUOTA_US,
    CPUS,
    DEFAULT_PERIOD_US,
    KNOBS,
    MEMORY_HIGH,
    MEMORY_MAX,
    UNLIMITED,
)
from koordlet.api.notices import Notice, Reason
from koordlet.enforce.backends.cgroup.descent import APPLICATIONS_SCOPE, TIERS_SCOPE, descending, may_meet_cap
from koordlet.enforce.backends.cgroup.executor import execute, preview
from koordlet.enforce.backends.cgroup.merge import File
from koordlet.enforce.backends.cgroup.originals import CgroupReader
from koordlet.enforce.backends.cgroup.planner import Plan, Planner
from koordlet.enforce.backends.cgroup.reclaim import Reclaimer
from koordlet.enforce.journal import Entry
from koordlet.enforce.retention import WITHDRAWAL, Mode, Retention
from koordlet.enforce.writer import Writer
from koordlet.isolation import Isolation
from koordlet.model.applications import own_cgroups
from koordlet.model.outcome import DesiredState, Target
from koordlet.model.snapshot import Kernel, PodView, Snapshot
from koordlet.model.writes import FileReview, Result, Write

_PERMANENT = (TIERS_SCOPE, APPLICATIONS_SCOPE)
_NEW_POD_S = 10  # for so long after a pod changes, the kubelet and the runtime may still be writing its files


class _Scope(Struct):
    pod: PodView | None = None
    targets: dict[str, list[Target]] = {}
    plan: Plan = field(default_factory=Plan)
    stale: bool = True
    retargeted: frozenset[str] = frozenset()  # the controllers of the targets that have changed since its plan
    watch_closely_until_s: float = 0


class CgroupBackend:
    knobs = frozenset(KNOBS)

    def __init__(self, tree: Hierarchy, writer: Writer, *, single_pass: bool) -> None:
        self._tree, self._writer, self._journal = tree, writer, writer.journal
        self._reclaimer, self._isolation = Reclaimer(patient=single_pass), Isolation()
        self._scopes = {name: _Scope() for name in _PERMANENT}
        self._scope_of: dict[str, str] = {}
        self._revision = -1
        self._targets: dict[str, tuple[Target, ...]] = {}
        self._planned_under: object = None  # what the last plans assumed of the node
        self._from_tiers: list[tuple[str, Target]] = []
        self.reset()

    @property
    def notices(self) -> Iterator[Notice]:
        return (notice for scope in self._scopes.values() for notice in scope.plan.notices)

    @property
    def planned_writes(self) -> int:
        return sum(len(scope.plan.changes) for scope in self._scopes.values()) if self._writer.dry_run else 0

    @property
    def values(self) -> dict[str, Mapping[File, int]]:
        """Return the desired value of each file that has a target, by pod cgroup."""
        return {name: scope.plan.values for name, scope in self._scopes.items()}

    def reconcile(self, desired: DesiredState, keep: Retention, *, resync: bool) -> list[Write]:
        """Compare every file at a resync, and otherwise only those of the tiers and of pods that changed lately."""
        if (snapshot := keep.snapshot) is None:
            return self._restore(keep)
        self._update_targets(snapshot, desired, keep.mode)
        return self._sync(keep, snapshot.kernel, snapshot.now_s, resync=resync)

    def review(self, desired: DesiredState, keep: Retention, pod: PodView | None) -> Iterator[FileReview]:
        assert keep.snapshot is not None
        planner = Planner(self._tree, self._journal, keep, keep.snapshot.kernel, self._from_tiers)
        for name in (pod.cgroup,) if pod and pod.cgroup else _PERMANENT:
            scope = self._scopes.get(name, _Scope())
            yield from planner.review(name, scope.targets, scope.pod)

    def reset(self) -> None:
        self.invalidate(entry.scope for entry in self._journal if entry.knob in KNOBS)
        for scope in self._scopes.values():
            scope.plan, scope.stale = Plan(), True

    def invalidate(self, names: Iterable[str]) -> None:
        for name in names:
            self._scopes.setdefault(name, _Scope()).stale = True

    def close(self) -> None:
        self._reclaimer.close()

    def _restore(self, keep: Retention) -> list[Write]:
        anolis = any(self._tree.has(entry.place, CPU_GROUP_IDENTITY) for entry in self._journal)
        kernel = Kernel(self._tree.v2, frozenset(), (), anolis)
        writes = self._sync(keep, kernel, 0, resync=True)
        # On v1 a cgroup that is created meanwhile copies CPUs of ours, and is found by the next pass.
        before: set[Entry] = set()
        while not self._writer.dry_run and before != set(self._journal):
            before = set(self._journal)
            writes += [write for write in self._sync(keep, kernel, 0, resync=True) if write.result is Result.DONE]
        return writes

    def _sync(self, keep: Retention, kernel: Kernel, now_s: float, *, resync: bool) -> list[Write]:
        dry_run, abandoned = self._writer.dry_run, _abandoned(keep)
        # It is None until the plans are made, so that a pass that is cut short is made again in full.
        everything, self._planned_under = (keep.mode, kernel, abandoned) != self._planned_under, None
        tiers = self._scopes[TIERS_SCOPE]
        if (
            everything
            or tiers.stale
            or tiers.retargeted
            or (resync and tiers.plan.unsettled)
            or self._drifted(tiers.plan)
        ):
            tiers.stale = True
            self._descend()
        from_tiers = () if keep.mode.paused else self._from_tiers
        planner = Planner(self._tree, self._journal, keep, kernel, from_tiers, abandoned, self._reclaimer.in_flight())
        changes, entries = [], []
        for name, scope in list(self._scopes.items()):
            due = name != TIERS_SCOPE and (resync or now_s < scope.watch_closely_until_s)
            whole = (
                everything or scope.stale or (resync and scope.plan.unsettled) or (due and self._drifted(scope.plan))
            )
            if whole or scope.retargeted:
                before, only = scope.plan, frozenset() if whole or not _is_settled(scope) else scope.retargeted
                scope.plan, scope.retargeted = self._plan(planner, name, scope, only), frozenset()
                if only:
                    scope.plan.keep_the_rest_of(before, only)
                # A dry run finds the same changes every time, and reports each once.
                changes += [c for c in scope.plan.changes if not (dry_run and c in before.changes)]
                entries += scope.plan.entries
                scope.stale = bool(scope.plan.changes) and not dry_run  # to read back what is written
                if not (name in _PERMANENT or scope.pod or scope.stale or scope.plan.unsettled or scope.plan.values):
                    del self._scopes[name]
        self._planned_under = keep.mode, kernel, abandoned
        if dry_run:
            return preview(self._tree, changes)

        answers = execute(self._tree, self._writer, self._reclaimer, changes, entries)
        for answer in answers:
            if answer.notice and (failed := self._scopes.get(answer.scope)):  # a slow write may outlast its pod
                failed.plan.notices.append(answer.notice)
                failed.stale, failed.plan.unsettled, failed.plan.seen = False, True, []  # retry at the next resync
        made = {answer.write.path: answer.write for answer in answers if answer.write and answer.made}
        for name in {change.entry.scope for change in changes} - {TIERS_SCOPE}:
            if self._scopes[name].stale and self._scopes[name].plan.take_as_made(self._tree, made):
                self._scopes[name].stale = False
        return [answer.write for answer in answers if answer.write]

    def _descend(self) -> None:
        """Invalidate all that lies below a tier's file before it changes, whether or not a pod is known for it."""
        before, now = self._from_tiers, descending(self._scopes[TIERS_SCOPE].targets, v2=self._tree.v2)
        files = {(target.cgroup, target.knob) for _, target in (*before, *now) if before != now}
        # On v1, a cgroup that was created under our set of CPUs has a copy of it.
        files |= {(place, CPUS) for place, knob in self._journal.entries(TIERS_SCOPE) if knob == CPUS.name}
        for tier, knob in files:
            below = [f"{tier}/{child}" for child in self._tree.children(tier, knob.controller)]
            caps_us = [[t.value for _, t in each if (t.cgroup, t.knob) == (tier, knob)] for each in (before, now)]
            # Suppression moves this most seconds, and seldom near a pod's own quota. A dry run's are not in the files.
            if knob is CPU_QUOTA_US and all(caps_us) and not self._writer.dry_run:
                below = [name for name in below if may_meet_cap(self._tree, name, min(map(min, caps_us)))]
            self.invalidate(below)
        self._from_tiers = now

    def _plan(self, planner: Planner, name: str, scope: _Scope, only: frozenset[str]) -> Plan:
        """Plan one scope. A failure leaves its files as they are, and affects no other scope."""
        shown, features = name or "the QoS tiers", tuple(policy for policy, own in scope.targets.items() if own)
        with self._isolation.isolate(part := f"planning for {shown}", "its files keep their values", features):
            try:
                targets = self._first_limits(scope) if planner.keep.mode.paused else scope.targets
                return planner.plan(name, targets, scope.pod, only)
            except CgroupError as error:
                message = f"the files of {shown} are left as they are: {error!r}"
                return Plan(notices=[Notice(Reason.FILE_UNREADABLE, message, features=features)], unsettled=True)
        return Plan(notices=[self._isolation.failures[part]], unsettled=True)

    def _first_limits(self, scope: _Scope) -> dict[str, list[Target]]:
        """Return the targets for a paused Node. Its tiers keep their quotas, and v1 refuses a larger one below them."""
        if scope.pod and scope.pod.resizing and not scope.pod.account.batch:
            return scope.targets  # only a burst or a raised quota that is in the way follows them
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
        if not plan.seen:
            return False
        paths, contents = zip(*plan.seen, strict=True)
        try:
            return tuple(self._tree.files.read_each(paths)) != contents
        except CgroupError:
            return True

    def _update_targets(self, snapshot: Snapshot, desired: DesiredState, mode: Mode) -> None:
        targets = {policy: outcome.targets for policy, outcome in desired.outcomes.items()}
        for policy, own in targets.items():
            if mode.unattended:
                targets[policy] = tuple(target for target in own if not target.needs_agent)
            if mode.stopping:
                lasting = (t for t in targets[policy] if not (t.loosens or (policy, t.knob.name) in mode.short_lived))
                targets[policy] = tuple(map(self._within_anothers_cap, lasting))
        new_cgroups = snapshot.revision != self._revision and self._update_pods(snapshot)
        for policy in targets.keys() | self._targets.keys():
            own = targets.get(policy, ())
            if (new_cgroups and own) or own != self._targets.get(policy, ()):
                self._assign(policy, own)
        self._targets = targets

    def _within_anothers_cap(self, target: Target) -> Target:
        """Keep a stopping agent from leaving a tier more quota than somebody had given it."""
        entry = self._journal.entries(TIERS_SCOPE).get((target.cgroup, CPU_QUOTA_US.name))
        if target.knob is not CPU_QUOTA_US or entry is None:
            return target
        period_us = CgroupReader(self._tree, {}, None).period_us(target.cgroup)
        original_us = CPU_QUOTA_US.parse(entry.original) * DEFAULT_PERIOD_US // period_us
        capped = entry.original != CPU_QUOTA_US.render(UNLIMITED) and original_us < target.value
        return replace(target, value=original_us, reason=WITHDRAWAL) if capped else target

    def _update_pods(self, snapshot: Snapshot) -> bool:
        pods = {pod.cgroup: pod for pod in snapshot.pods if pod.cgroup}
        changed = self._revision < 0
        for name in pods.keys() | self._scopes.keys():
            scope, pod = self._scopes.get(name) or self._scopes.setdefault(name, _Scope()), pods.get(name)
            if scope.pod is not pod:
                scope.pod, scope.stale, scope.watch_closely_until_s = pod, True, snapshot.now_s + _NEW_POD_S
                changed = True
        tiers = dict.fromkeys((snapshot.tiers.root, snapshot.tiers.burstable, snapshot.tiers.best_effort), TIERS_SCOPE)
        permanent = tiers | dict.fromkeys(own_cgroups(snapshot), APPLICATIONS_SCOPE)
        if changed or not permanent.keys() <= self._scope_of.keys():
            self._scope_of = permanent | {cgroup: name for name, pod in pods.items() for cgroup in pod.cgroups}
        self._revision = snapshot.revision
        return changed

    def _assign(self, policy: str, targets: tuple[Target, ...]) -> None:
        by_scope: dict[str | None, list[Target]] = {}
        for target in targets:
            by_scope.setdefault(self._scope_of.get(target.cgroup), []).append(target)
        for name, scope in self._scopes.items():
            own = by_scope.get(name, [])
            if own != (before := scope.targets.get(policy, [])):
                scope.retargeted |= {target.knob.controller for target in (*before, *own)}
                scope.targets[policy] = own


def _is_settled(scope: _Scope) -> bool:
    return scope.pod is not None and not (scope.plan.changes or scope.plan.notices or scope.plan.unsettled)


def _abandoned(keep: Retention) -> frozenset[File]:
    """Return the limits on all pods if nobody would lift them. After a restart no target may name them yet."""
    root = keep.snapshot.tiers.root if keep.snapshot and keep.mode.unattended else None
    return frozenset({(root, MEMORY_HIGH), (root, MEMORY_MAX)} if root else ())
