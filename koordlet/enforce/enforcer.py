"""The one way in to the kernel's files."""

from collections.abc import Callable, Mapping
from itertools import filterfalse

from cgroups.knobs import CPU_GROUP_IDENTITY, KNOBS
from cgroups.resctrl import Resctrl
from cgroups.tunable_files import TunableFiles
from koordlet.api.notices import Notice, Reason
from koordlet.enforce.adjustments import PendingAdjustments
from koordlet.enforce.backends.cgroup.descent import APPLICATIONS_SCOPE, TIERS_SCOPE
from koordlet.enforce.backends.cgroup.merge import File
from koordlet.enforce.backends.cgroup.originals import CgroupReader
from koordlet.enforce.backends.cgroup.reclaim import Reclaimer
from koordlet.enforce.backends.cgroup.scopes import ScopeEnforcer
from koordlet.enforce.backends.resctrl import RESCTRL_KNOBS, GroupPass
from koordlet.enforce.backends.tunables import TUNABLES, TunablePass
from koordlet.enforce.journal import Entry, Journal
from koordlet.enforce.retention import Circumstances
from koordlet.enforce.takeover import take_over
from koordlet.model.outcome import DesiredState, Target
from koordlet.model.snapshot import Kernel, PodView, Snapshot
from koordlet.model.writes import FileReview, Result, Write

SWEEP_S = 3.5  # with a tick each second, drift is found within 4 s


class Enforcer:
    def __init__(
        self,
        tunable_files: TunableFiles,
        resctrl: Resctrl,
        journal: Journal,
        protective: frozenset[str] = frozenset(),
        *,
        dry_run: bool,
        single_pass: bool,
    ) -> None:
        """`protective` names the policies that a pod's pause does not stop."""
        self._protective = protective
        self._reclaimer = Reclaimer(patient=single_pass)
        self._tunable_files, self._resctrl, self._journal, self._dry_run = tunable_files, resctrl, journal, dry_run
        self._tree = tree = tunable_files.tree
        self.adjustments = PendingAdjustments(journal)
        self._tunables = TunablePass(tunable_files, journal, dry_run)
        self._scopes = ScopeEnforcer(tree, journal, self._reclaimer, dry_run=dry_run)
        self._groups = GroupPass(resctrl, tree, journal, dry_run)
        unknown = {entry.knob for entry in journal} - KNOBS.keys() - RESCTRL_KNOBS - TUNABLES
        self._unknown_knobs = [_unknown_knob(name) for name in sorted(unknown)]
        self._leaves_at_once = single_pass and not dry_run
        self._attended: set[File] = set()  # the files of every wish so far that needs an agent
        self._revision = -1
        self._taken_over = self._unfinished = False
        self._swept_s: float | None = None

    @property
    def notices(self) -> list[Notice]:
        passes = (*self._scopes.notices, *self._groups.notices, *self._tunables.notices)
        return [*self._journal.notices, *self._unknown_knobs, *passes]

    @property
    def planned_writes(self) -> int:
        """In a dry run, how many files are not as they would be."""
        return self._scopes.planned_writes + (len(self._groups.writes + self._tunables.writes) if self._dry_run else 0)

    @property
    def values(self) -> Mapping[str, Mapping[File, int]]:
        return self._scopes.values

    def inherited(self, snapshot: Snapshot) -> dict[File, int]:
        """The files that still hold an earlier agent's value, set for the resources that the pod has now."""
        held = {}
        for pod in snapshot.pods:
            entries = self._journal.entries(pod.cgroup) if pod.cgroup else {}
            reader = CgroupReader(self._tree, entries, pod)
            for entry in entries.values():
                state = reader.state(entry.place, KNOBS[entry.knob]) if entry.knob in KNOBS else None
                if state and state.entry and not state.overwritten and state.basis == entry.basis:
                    held[entry.place, KNOBS[entry.knob]] = state.current
        return held

    def review(self, snapshot: Snapshot, desired: DesiredState, pod: PodView | None) -> list[FileReview]:
        """Of one pod or, without one, of the tiers, the host applications and the node."""
        scopes = (pod.cgroup,) if pod and pod.cgroup else () if pod else (TIERS_SCOPE, APPLICATIONS_SCOPE)
        files = [each for scope in scopes for each in self._scopes.review(scope, Circumstances(snapshot.kernel))]
        tunables = ((policy, target) for policy, outcome in desired.outcomes.items() for target in outcome.tunables)
        return files + [
            each for policy, target in tunables if target.pod == pod for each in self._tunables.review(policy, target)
        ]

    def enforce(self, snapshot: Snapshot, desired: DesiredState) -> list[Write]:
        self._scopes.reconsider(self.adjustments.adopt(self._tree, snapshot.now_s))
        if not self._taken_over:
            take_over(self._tree, self._journal, snapshot, desired)
            self._scopes.reconsider(pod.cgroup for pod in snapshot.pods if pod.cgroup)
            self._taken_over = True
        self._attend(desired)
        unattended = self._leaves_at_once or _unattended(snapshot, desired)
        self._scopes.want(snapshot, _without(desired, _needs_agent if unattended else None))
        if self._unfinished:  # a read hung: the last pass left files out, and reported nothing
            self._swept_s, self._tunables.writes, self._groups.writes = None, [], []
            self._scopes.start_afresh()
        self._unfinished = True
        writes = self._enforce_due(snapshot, desired)
        self._unfinished = False
        return writes

    def withdraw(self, snapshot: Snapshot, desired: DesiredState) -> list[Write]:
        """On the way out: take back what loosens or needs an agent. The rest stays, or batch work would be loose."""
        if self._dry_run:
            return []
        self._scopes.want(snapshot, _without(desired, lambda target: target.loosens or target.needs_agent))
        return self._scopes.enforce(self._circumstances(snapshot, desired, stopping=True), snapshot.now_s, sweep=True)

    def restore(self) -> list[Write]:
        """Undo the whole journal. For an enforcer that has been given no wishes."""
        anolis = any(self._tree.has(entry.place, CPU_GROUP_IDENTITY) for entry in self._journal)
        circumstances = Circumstances(Kernel(self._tree.v2, frozenset(), (), anolis), restoring=True)
        self._scopes.reconsider(self.adjustments.adopt(self._tree, 0))
        writes = self._scopes.enforce(circumstances, 0, sweep=True)
        # On v1 a cgroup that is born meanwhile copies CPUs of ours, and is found by the next pass.
        before: set[Entry] = set()
        while not self._dry_run and before != set(self._journal):
            before = set(self._journal)
            writes += [w for w in self._scopes.enforce(circumstances, 0, sweep=True) if w.result is Result.DONE]
        return writes + self._enforce_tunables(DesiredState(), set()) + self._enforce_groups(DesiredState(), set())

    def close(self) -> None:
        self._reclaimer.close()
        self.adjustments.close()

    def _attend(self, desired: DesiredState) -> None:
        for outcome in desired.outcomes.values():
            self._attended.update((target.cgroup, target.knob) for target in outcome.targets if target.needs_agent)

    def _circumstances(self, snapshot: Snapshot, desired: DesiredState, *, stopping: bool = False) -> Circumstances:
        return Circumstances(
            snapshot.kernel,
            desired.silent,
            snapshot.complete,
            stopping=stopping,
            protective=self._protective,
            paused=snapshot.settings.paused,
            abandoned=frozenset(self._attended if stopping or _unattended(snapshot, desired) else ()),
        )

    def _enforce_due(self, snapshot: Snapshot, desired: DesiredState) -> list[Write]:
        sweep = self._swept_s is None or snapshot.now_s - self._swept_s >= SWEEP_S
        if sweep:
            self._swept_s = snapshot.now_s
        circumstances = self._circumstances(snapshot, desired)
        if snapshot.settings.paused or (not sweep and snapshot.revision == self._revision):
            return self._scopes.enforce(circumstances, snapshot.now_s, sweep=sweep)
        self._revision = snapshot.revision
        frozen = {cgroup for pod in snapshot.pods if pod.annotations.paused for cgroup in pod.owners}
        # Dials first, as a sysctl can be what makes the kernel accept a knob.
        writes = self._enforce_tunables(desired, frozen, complete=snapshot.complete)
        writes += self._scopes.enforce(circumstances, snapshot.now_s, sweep=sweep)
        return writes + self._enforce_groups(desired, frozen)

    def _enforce_tunables(self, desired: DesiredState, frozen: set[str], *, complete: bool = True) -> list[Write]:
        silent = desired.silent if complete else frozenset(desired.outcomes)  # an unreadable pod is not "off"
        before, self._tunables = self._tunables.writes, TunablePass(self._tunable_files, self._journal, self._dry_run)
        self._tunables.run({policy: outcome.tunables for policy, outcome in desired.outcomes.items()}, frozen, silent)
        return self._news(self._tunables.writes, before)

    def _enforce_groups(self, desired: DesiredState, frozen: set[str]) -> list[Write]:
        targets = {
            target.name: (policy, target) for policy, outcome in desired.outcomes.items() for target in outcome.groups
        }
        before, self._groups = self._groups.writes, GroupPass(self._resctrl, self._tree, self._journal, self._dry_run)
        self._groups.run(targets, frozen, desired.failed)
        return self._news(self._groups.writes, before)

    def _news(self, writes: list[Write], before: list[Write]) -> list[Write]:
        """A dry run's writes stand for good, and are news only once."""
        return [write for write in writes if not (self._dry_run and write in before)]


def _unattended(snapshot: Snapshot, desired: DesiredState) -> bool:
    """Whether nobody would make room under a limit that needs an agent."""
    failed = (target for policy in desired.failed for target in desired.outcomes[policy].targets)
    return snapshot.settings.paused or any(map(_needs_agent, failed))


def _needs_agent(target: Target) -> bool:
    return target.needs_agent


def _without(desired: DesiredState, unwanted: Callable[[Target], bool] | None) -> dict[str, tuple[Target, ...]]:
    return {
        policy: tuple(filterfalse(unwanted, outcome.targets)) if unwanted else outcome.targets
        for policy, outcome in desired.outcomes.items()
    }


def _unknown_knob(name: str) -> Notice:
    message = (
        f"the journal has values of {name}, which this koordlet does not know, so they stay. "
        "To undo them, run `koordlet restore` with the release that wrote them."
    )
    return Notice(Reason.FILE_UNREADABLE, message)
