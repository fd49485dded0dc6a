"""Compares what is wished for with what the files hold, for one pod or for the QoS tiers."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product

from msgspec import Struct
from msgspec.structs import replace

from cgroups.hierarchy import Hierarchy
from cgroups.knobs import CPU_BURST_US, CPU_QUOTA_US, CPU_WEIGHT, CPUS, KNOBS, MEMORY_MAX, UNLIMITED, Knob, quota_of
from cgroups.order import Move
from koordlet.api.notices import Notice, Subject
from koordlet.enforce.descent import APPLICATIONS_SCOPE, TIERS_SCOPE, reach, with_descended
from koordlet.enforce.holds import Circumstances, Holds
from koordlet.enforce.journal import Entry, Journal
from koordlet.enforce.merge import Decision, File, merge
from koordlet.enforce.originals import FileState, Survey
from koordlet.model.snapshot import PodView
from koordlet.model.wishes import Wish
from koordlet.model.writes import FileReview


class Change(Struct, frozen=True):
    move: Move
    entry: Entry  # as the journal is to stand after the write
    policy: str
    reason: str
    owner: str
    subject: Subject | None
    repair: bool


class Plan(Struct):
    changes: list[Change] = []
    entries: list[Entry] = []  # journal updates that need no write
    values: dict[File, int] = {}  # what the wished-for files are to hold
    seen: list[tuple[str, bytes | None]] = []
    notices: list[Notice] = []
    unsettled: bool = False  # worth another plan later, even if no file changes


class Planner(Struct):
    tree: Hierarchy
    journal: Journal
    circumstances: Circumstances
    from_tiers: Sequence[tuple[str, Wish]] = ()
    under_way: frozenset[str] = frozenset()  # the paths of writes that are yet to return

    def plan(self, scope: str, wishes: Mapping[str, Sequence[Wish]], pod: PodView | None) -> Plan:
        stored = self.journal.entries(scope)
        files = [(entry.place, KNOBS[entry.knob]) for entry in stored.values() if entry.knob in KNOBS]
        tier_cpus = self.journal.entries(TIERS_SCOPE).get(tier_file := (scope.rpartition("/")[0], CPUS.name))
        if tier_cpus and not self.tree.v2:
            survey = Survey(self.tree, {**stored, tier_file: tier_cpus}, pod)
            files += [(cgroup, CPUS) for cgroup in reach(self.tree, scope, CPUS) if survey.state(cgroup, CPUS)]
        else:
            survey = Survey(self.tree, stored, pod)
        every_wish = with_descended(self.tree, scope, wishes, self.from_tiers)
        decisions = merge(every_wish, scope or None, survey, self.circumstances.kernel)
        plan = Plan(values={file: decision.value for file, decision in decisions.items()}, seen=survey.seen)
        owners = pod.owners if pod else {}
        holds = Holds(self.circumstances, pod, orphaned=bool(scope) and pod is None and self._may_still_run(scope))

        for cgroup, knob in dict.fromkeys([*decisions, *files]):
            state, decision = survey.state(cgroup, knob), decisions.get((cgroup, knob))
            held = state and (holds.frozen(knob, state, decision) or holds.stays(cgroup, knob, state, decision))
            cap = self._tiers_cap(scope, cgroup, state, survey) if state and held and knob is CPU_QUOTA_US else None
            if cap:
                decision = decisions[cgroup, knob] = cap
            if state is None:
                if (cgroup, knob.name) in stored:
                    self._lost(stored[cgroup, knob.name], survey, plan)
            elif not cap and holds.frozen(knob, state, decision):
                continue
            elif (held and not cap) or self._busy(cgroup, knob):
                plan.unsettled = True
            else:
                decision = decision or self._undo(cgroup, knob, state, survey, decisions)
                state = replace(state, original=survey.original_under(cgroup, knob, state, decision.value))
                entry = _entry(scope, cgroup, knob, state, decision, pod, wished=(cgroup, knob) in decisions)
                if decision.dormant:
                    entry = replace(entry, ours=tuple(dict.fromkeys(map(str, (state.current, decision.value)))))
                if not (decision.dormant or knob.same(state.current, decision.value)):
                    move = Move(cgroup, knob, state.current, decision.value)
                    policy, owner = "+".join(decision.policies), owners.get(cgroup, cgroup.rpartition("/")[2])
                    subject = pod.subject if pod else None
                    plan.changes.append(Change(move, entry, policy, decision.reason, owner, subject, state.overwritten))
                elif entry != stored.get((cgroup, knob.name), entry.forgotten()):
                    plan.entries.append(entry)

        plan.notices += survey.unreadable.values()
        lacking = (wish for own in wishes.values() for wish in own if self._lacks(wish, survey))
        plan.notices += dict.fromkeys(self._missing(wish, pod) for wish in lacking)
        return plan

    def review(self, scope: str, wishes: Mapping[str, Sequence[Wish]], pod: PodView | None) -> Iterator[FileReview]:
        """The files that are wished for or journalled, and a pod's limits in any case."""
        stored = self.journal.entries(scope)
        survey = Survey(self.tree, stored, pod)
        every_wish = with_descended(self.tree, scope, wishes, self.from_tiers)
        decisions = merge(every_wish, scope or None, survey, self.circumstances.kernel)
        limited = [cgroup for cgroup in pod.owners if cgroup not in pod.sandboxes] if pod else []
        usual = product(limited, (CPU_QUOTA_US, CPU_WEIGHT, MEMORY_MAX))
        journalled = ((entry.place, KNOBS[entry.knob]) for entry in stored.values() if entry.knob in KNOBS)
        for cgroup, knob in dict.fromkeys((*usual, *decisions, *journalled)):
            if state := survey.state(cgroup, knob):
                name = knob.name if self.tree.v2 else knob.v1_file
                review = FileReview(cgroup, name, knob.render(state.original), knob.render(state.current))
                if (decision := decisions.get((cgroup, knob))) and not decision.dormant:
                    wanted = knob.render(decision.value)
                    review = replace(review, wanted=wanted, policies=decision.policies, reason=decision.reason)
                yield review

    def _may_still_run(self, pod_cgroup: str) -> bool:
        """A pod missing from the snapshot keeps its limits while it runs, or while its object may be unreadable."""
        circumstances = self.circumstances
        return not circumstances.restoring and (not circumstances.complete or self.tree.populated(pod_cgroup))

    def _tiers_cap(self, scope: str, cgroup: str, state: FileState, survey: Survey) -> Decision | None:
        """Even a quota that is to stay must give way, or v1 refuses the tier's."""
        tier = scope.rpartition("/")[0]
        caps = [(w.value, policy) for policy, w in self.from_tiers if (w.cgroup, w.knob) == (tier, CPU_QUOTA_US)]
        if not caps or not (most_us := quota_of(min(caps)[0], survey.period_us(cgroup))) < state.current < UNLIMITED:
            return None
        policies = dict.fromkeys((*(state.entry.policies if state.entry else ()), min(caps)[1]))
        return Decision(most_us, tuple(policies), "cgroup v1 allows no quota above the tier's")

    def _busy(self, cgroup: str, knob: Knob) -> bool:
        return bool(self.under_way) and self.tree.file(cgroup, knob) in self.under_way

    def _undo(
        self, cgroup: str, knob: Knob, state: FileState, survey: Survey, decisions: Mapping[File, Decision]
    ) -> Decision:
        value = state.original
        if knob is CPU_BURST_US and not state.overwritten and not self.circumstances.kernel.anolis:
            # Somebody's earlier burst may no longer fit under the quota.
            quota = decisions.get((cgroup, CPU_QUOTA_US))
            value = min(value, quota.value if quota else survey.original(cgroup, CPU_QUOTA_US) or value)
        cause = "the agent is stopping" if self.circumstances.stopping else "no longer asked for"
        reason = "the original goes back" if self.circumstances.restoring else f"{cause}: the original goes back"
        return Decision(value, state.entry.policies if state.entry else (), reason)

    def _lost(self, entry: Entry, survey: Survey, plan: Plan) -> None:
        """The journal has a file that cannot be read. Forget it only if its cgroup is really gone."""
        knob, top = KNOBS[entry.knob], "" if entry.scope == APPLICATIONS_SCOPE else entry.place.partition("/")[0]
        if (entry.place, knob) in survey.unreadable:
            plan.unsettled = True
        elif survey.inode(top, knob) is None:
            plan.unsettled = True
            message = f"the journal has values under {top}, which {self.tree.root} lacks; is --cgroup-root-dir right?"
            plan.notices.append(Notice("FileUnreadable", message))
        else:
            plan.entries.append(entry.forgotten())

    def _lacks(self, wish: Wish, survey: Survey) -> bool:
        if survey.state(wish.cgroup, wish.knob) or (wish.cgroup, wish.knob) in survey.unreadable:
            return False
        if wish.knob not in self.circumstances.kernel.knobs:
            return True
        # A cgroup that has just gone, or is still being made, is routine.
        return bool(self.tree.inode(wish.cgroup, wish.knob.controller)) and not self.tree.has(wish.cgroup, wish.knob)

    def _missing(self, wish: Wish, pod: PodView | None) -> Notice:
        name = wish.knob.name if self.tree.v2 else wish.knob.v1_file
        if wish.knob in self.circumstances.kernel.knobs:
            message = f"{name} is asked for, but the cgroup {wish.cgroup} lacks it; is its controller enabled there?"
            return Notice("FileUnreadable", message, pod.subject if pod else None)
        version = "v2" if self.tree.v2 else "v1"
        message = (
            f"{name} is asked for, but this kernel's cgroups ({version}) have no such file; it needs {wish.knob.needs}"
        )
        return Notice("UnsupportedSetting", message, setting=name)


def _entry(
    scope: str, cgroup: str, knob: Knob, state: FileState, decision: Decision, pod: PodView | None, *, wished: bool
) -> Entry:
    # An undo ends the entry, even if the original no longer fits and less went back.
    needed = wished and not knob.same(decision.value, state.original)
    # In mid-resize the entry outlives an undo, so that the original can still move to the kubelet's new value.
    needed = needed or bool(state.entry and pod and pod.resizing)
    needed = needed or (knob is CPUS and wished)  # so that a set without an entry is known to be a newborn's
    needed = needed or decision.binds_paused_pod  # so that a later edit is not taken for a pod without its limits
    ours = (knob.render(decision.value),) if needed else ()
    return Entry(
        scope, cgroup, knob.name, state.inode, knob.render(state.original), ours, decision.policies, state.basis
    )
