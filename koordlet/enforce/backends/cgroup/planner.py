"""Compares what is wished for with what the files hold, for one pod or for the QoS tiers."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import product

from msgspec import Struct
from msgspec.structs import replace

from cgroups.hierarchy import Hierarchy
from cgroups.knobs import CPU_BURST_US, CPU_QUOTA_US, CPU_WEIGHT, CPUS, KNOBS, MEMORY_MAX, UNLIMITED, Knob, quota_of
from cgroups.order import Move
from koordlet.api.notices import Notice, Subject
from koordlet.enforce.backends.cgroup.descent import APPLICATIONS_SCOPE, TIERS_SCOPE, reach, with_descended
from koordlet.enforce.backends.cgroup.merge import Decision, File, merge
from koordlet.enforce.backends.cgroup.originals import CgroupReader, FileState
from koordlet.enforce.journal import Entry, Journal
from koordlet.enforce.retention import Circumstances, Holds
from koordlet.enforce.wording import (
    RESTORE,
    UNDER_THE_TIER,
    UNDO,
    WITHDRAWAL,
    file_name,
    not_in_cgroup,
    not_in_kernel,
    wrong_root,
)
from koordlet.model.outcome import Target
from koordlet.model.snapshot import PodView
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
    from_tiers: Sequence[tuple[str, Target]] = ()
    under_way: frozenset[str] = frozenset()  # the paths of writes that are yet to return

    def plan(self, scope: str, targets: Mapping[str, Sequence[Target]], pod: PodView | None) -> Plan:
        reader, copies = self._reader(scope, pod)
        decisions = self._decide(scope, targets, reader)
        plan = Plan(values={file: decision.value for file, decision in decisions.items()}, seen=reader.seen)
        holds = Holds(self.circumstances, pod, orphaned=bool(scope) and pod is None and self._may_still_run(scope))
        comparison = _Comparison(self, scope, pod, reader, decisions, holds, plan)
        for cgroup, knob in dict.fromkeys((*decisions, *self._journalled(scope), *copies)):
            comparison.compare(cgroup, knob)
        plan.notices += reader.unreadable.values()
        plan.unsettled |= bool(reader.unreadable)  # they left no bytes to compare, so only a plan tells they are back
        unmet = (target for own in targets.values() for target in own if (target.cgroup, target.knob) not in decisions)
        plan.notices += dict.fromkeys(filter(None, (self._lack(target, reader, pod) for target in unmet)))
        return plan

    def review(self, scope: str, targets: Mapping[str, Sequence[Target]], pod: PodView | None) -> Iterator[FileReview]:
        """The files that are wished for or journalled, and a pod's limits in any case."""
        reader = CgroupReader(self.tree, self.journal.entries(scope), pod)
        decisions = self._decide(scope, targets, reader)
        limited = [cgroup for cgroup in pod.owners if cgroup not in pod.sandboxes] if pod else []
        usual = product(limited, (CPU_QUOTA_US, CPU_WEIGHT, MEMORY_MAX))
        for cgroup, knob in dict.fromkeys((*usual, *decisions, *self._journalled(scope))):
            if state := reader.state(cgroup, knob):
                name = file_name(knob, v2=self.tree.v2)
                review = FileReview(cgroup, name, knob.render(state.original), knob.render(state.current))
                if (decision := decisions.get((cgroup, knob))) and not decision.dormant:
                    wanted = knob.render(decision.value)
                    review = replace(review, wanted=wanted, policies=decision.policies, reason=decision.reason)
                yield review

    def _reader(self, scope: str, pod: PodView | None) -> tuple[CgroupReader, list[File]]:
        """And on v1, the sets of CPUs that may be copies of ours, as they lie below one."""
        stored, tier_file = self.journal.entries(scope), (scope.rpartition("/")[0], CPUS.name)
        tier_cpus = self.journal.entries(TIERS_SCOPE).get(tier_file)
        if self.tree.v2 or not (tier_cpus or (scope, CPUS.name) in stored):
            return CgroupReader(self.tree, stored, pod), []
        reader = CgroupReader(self.tree, {**stored, tier_file: tier_cpus} if tier_cpus else stored, pod)
        return reader, [(cgroup, CPUS) for cgroup in reach(self.tree, scope, CPUS)]

    def _decide(
        self, scope: str, targets: Mapping[str, Sequence[Target]], reader: CgroupReader
    ) -> dict[File, Decision]:
        every_target = with_descended(self.tree, scope, targets, self.from_tiers)
        return merge(every_target, scope or None, reader, self.circumstances.kernel)

    def _journalled(self, scope: str) -> list[File]:
        return [(place, KNOBS[knob]) for place, knob in self.journal.entries(scope) if knob in KNOBS]

    def _may_still_run(self, pod_cgroup: str) -> bool:
        """A pod missing from the snapshot keeps its limits while it runs, or while its object may be unreadable."""
        circumstances = self.circumstances
        return not circumstances.restoring and (not circumstances.complete or self.tree.populated(pod_cgroup))

    def _lack(self, target: Target, reader: CgroupReader, pod: PodView | None) -> Notice | None:
        cgroup, knob, v2 = target.cgroup, target.knob, self.tree.v2
        if reader.state(cgroup, knob) or (cgroup, knob) in reader.unreadable:
            return None
        if knob not in self.circumstances.kernel.knobs:
            notice = not_in_kernel(knob, v2=v2)
            # What a pod's author has asked for is no fault of the node.
            return replace(notice, subject=pod.subject, setting="") if pod and _annotated(pod, target) else notice
        # A cgroup that has just gone, or is still being made, is routine.
        lacking = self.tree.inode(cgroup, knob.controller) and not self.tree.has(cgroup, knob)
        return not_in_cgroup(cgroup, knob, pod.subject if pod else None, v2=v2) if lacking else None


def _annotated(pod: PodView, target: Target) -> bool:
    annotations, knob = pod.annotations, target.knob
    if knob is CPU_BURST_US:
        return bool(annotations.cpu_burst)
    return bool(annotations.memory_qos) and knob.controller == "memory" and knob is not MEMORY_MAX


class _Comparison(Struct, dict=True):
    """Fills in the plan of one scope, file by file."""

    planner: Planner
    scope: str
    pod: PodView | None
    reader: CgroupReader
    decisions: dict[File, Decision]
    holds: Holds
    plan: Plan

    def compare(self, cgroup: str, knob: Knob) -> None:
        state, decision = self.reader.state(cgroup, knob), self.decisions.get((cgroup, knob))
        stored = self.planner.journal.entries(self.scope).get((cgroup, knob.name))
        if state is None:
            if stored:
                self._lose(stored, knob)
            return
        frozen = self.holds.frozen(knob, state, decision)
        if frozen or self.holds.stays(cgroup, knob, state, decision):
            decision = self._tiers_cap(cgroup, state) if knob is CPU_QUOTA_US else None
            if decision is None:
                self.plan.unsettled |= not frozen
                self._keep(knob, state, stored, frozen=frozen)
                return
            self.decisions[cgroup, knob] = decision
        if self.planner.under_way and self.planner.tree.file(cgroup, knob) in self.planner.under_way:
            self.plan.unsettled = True
            return
        if decision is None:
            state, decision = self._undo(cgroup, knob, state)
        elif self._has_unknown_size(cgroup, knob, state):
            decision = replace(decision, value=state.current)
        entry = self._entry(cgroup, knob, state, decision)
        if not (decision.dormant or knob.same(state.current, decision.value)):
            move, policy = Move(cgroup, knob, state.current, decision.value), "+".join(decision.policies)
            owner = self._owners.get(cgroup) or cgroup.rpartition("/")[2]
            self.plan.changes.append(
                Change(move, entry, policy, decision.reason, owner, self._subject, state.overwritten)
            )
        elif entry != stored and (stored or entry.ours):
            self.plan.entries.append(entry)

    @cached_property
    def _owners(self) -> Mapping[str, str]:
        return self.pod.owners if self.pod else {}

    @cached_property
    def _subject(self) -> Subject | None:
        return self.pod.subject if self.pod else None

    @cached_property
    def _resizing(self) -> bool:
        return bool(self.pod and self.pod.resizing)

    def _has_unknown_size(self, cgroup: str, knob: Knob, state: FileState) -> bool:
        """A service's lowered quota is a share of its pod-level limit, so it stays while that is unknown."""
        pod = self.pod
        if not (knob is CPU_QUOTA_US and cgroup == self.scope and pod and pod.account.service and pod.size_unknown):
            return False
        return (
            self.planner.tree.v2
            and state.current <= state.original
            and self.decisions[cgroup, knob].value <= state.original
        )

    def _keep(self, knob: Knob, state: FileState, stored: Entry | None, *, frozen: bool) -> None:
        """The file is left alone, but the journal must still be true of it."""
        if state.entry and state.overwritten and frozen:  # what was ours may be the kubelet's after the next resize
            text = knob.render(state.current)
            self.plan.entries.append(replace(state.entry, original=text, ours=(text,), basis=state.basis))
        elif state.entry and state.entry is not stored:  # a copy of a parent's CPUs
            self.plan.entries.append(replace(state.entry, scope=self.scope))

    def _entry(self, cgroup: str, knob: Knob, state: FileState, decision: Decision) -> Entry:
        """As the journal is to stand once the file holds the decision's value."""
        original = self.reader.original_under(cgroup, knob, state, decision.value)
        needed = (
            not knob.same(decision.value, original)
            or decision.binds_paused_pod  # so that a later edit is not taken for a pod without its limits
            or (knob is CPUS and (cgroup, knob) in self.decisions)  # so that it is not taken for a copy of the parent's
            # In mid-resize the entry outlives an undo, so that the original can still move to the kubelet's new value.
            or (state.entry is not None and self._resizing)
        )
        values = dict.fromkeys((state.current, decision.value)) if decision.dormant else [decision.value] * needed
        ours, policies = tuple(map(knob.render, values)), decision.policies
        return Entry(self.scope, cgroup, knob.name, state.inode, knob.render(original), ours, policies, state.basis)

    def _undo(self, cgroup: str, knob: Knob, state: FileState) -> tuple[FileState, Decision]:
        value, circumstances = state.original, self.planner.circumstances
        if knob is CPU_BURST_US and value and not state.overwritten and not circumstances.kernel.anolis:
            # Somebody's earlier burst may not fit: for good under the kubelet's quota, and for now under ours.
            state = replace(state, original=min(value, self.reader.original(cgroup, CPU_QUOTA_US) or value))
            ours = self.decisions.get((cgroup, CPU_QUOTA_US))
            value = min(state.original, ours.value) if ours else state.original
        elif knob is CPU_QUOTA_US and not self.planner.tree.v2:
            value = self._fitting_quota(cgroup, state)
            state = replace(state, original=value)
        reason = RESTORE if circumstances.restoring else WITHDRAWAL if circumstances.stopping else UNDO
        return state, Decision(value, state.entry.policies if state.entry else (), reason)

    def _fitting_quota(self, cgroup: str, state: FileState) -> int:
        """On v1 the kubelet's other quotas may rule the original out. Then it resized, unseen, to a value of ours."""

        def theirs_us(other: str) -> int | None:
            found = self.reader.state(other, CPU_QUOTA_US)
            if found is None or found.current != found.original or found.current == UNLIMITED:
                return None
            return found.current * self.reader.period_us(cgroup) // self.reader.period_us(other)

        if self.scope == TIERS_SCOPE or state.original in (UNLIMITED, state.current):
            return state.original
        if state.original > state.current:
            parents_us = theirs_us(cgroup.rpartition("/")[0]) if cgroup != self.scope else None
            return min(state.original, parents_us or UNLIMITED)
        below_us = (theirs_us(f"{cgroup}/{child}") or 0 for child in self.planner.tree.children(cgroup))
        return state.current if max(below_us, default=0) > state.original else state.original

    def _tiers_cap(self, cgroup: str, state: FileState) -> Decision | None:
        """Even a quota that is to stay must give way, or v1 refuses the tier's."""
        file = self.scope.rpartition("/")[0], CPU_QUOTA_US
        caps = [
            (target.value, policy) for policy, target in self.planner.from_tiers if (target.cgroup, target.knob) == file
        ]
        if not caps:
            return None
        cap_us, policy = min(caps)
        max_us = quota_of(cap_us, self.reader.period_us(cgroup))
        policies = tuple(dict.fromkeys((*(state.entry.policies if state.entry else ()), policy)))
        return Decision(max_us, policies, UNDER_THE_TIER) if max_us < state.current < UNLIMITED else None

    def _lose(self, entry: Entry, knob: Knob) -> None:
        """The journal has a file that cannot be read. Forget it only if its cgroup is really gone."""
        top = "" if entry.scope == APPLICATIONS_SCOPE else entry.place.partition("/")[0]
        if (entry.place, knob) in self.reader.unreadable:
            self.plan.unsettled = True
        elif self.reader.inode(top, knob) is None:
            self.plan.unsettled = True
            self.plan.notices.append(wrong_root(top, self.planner.tree.root))
        else:
            self.plan.entries.append(entry.forgotten())
