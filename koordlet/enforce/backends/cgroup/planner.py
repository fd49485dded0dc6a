"""Compares the targets with what the files hold, for one pod or for the QoS tiers."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product

from msgspec import Struct
from msgspec.structs import replace

from cgroups import knobs
from cgroups.hierarchy import Hierarchy
from cgroups.knobs import CPU_BURST_US, CPU_QUOTA_US, CPU_WEIGHT, CPUS, KNOBS, MEMORY_MAX, UNLIMITED, Knob, quota_of
from cgroups.order import Move
from koordlet.api.notices import Notice, Reason, Subject
from koordlet.enforce.backends.cgroup import descent
from koordlet.enforce.backends.cgroup.merge import Decision, File, merge
from koordlet.enforce.backends.cgroup.originals import CgroupReader, FileState
from koordlet.enforce.journal import Entry, Journal
from koordlet.enforce.retention import MEMORY_QOS_KNOBS, RESTORE, UNDO, WITHDRAWAL, Retention
from koordlet.model.outcome import Target
from koordlet.model.snapshot import Kernel, PodView
from koordlet.model.unnamed_containers import unnamed_containers
from koordlet.model.writes import FileReview, Owner, OwnerKind, Write

# Once written, these leave nothing for the next plan to journal, and change no other file's bounds.
_WITHOUT_SEQUEL = (CPU_BURST_US, knobs.MEMORY_MIN, knobs.MEMORY_LOW)


class Change(Struct, frozen=True):
    move: Move
    entry: Entry  # as the journal is to stand after the write
    reason: str
    owner: Owner
    subject: Subject | None
    repair: bool


class Plan(Struct):
    changes: list[Change] = []
    entries: list[Entry] = []  # journal updates that need no write
    values: dict[File, int] = {}  # what the files with a target are to hold
    seen: list[tuple[str, bytes | None]] = []
    notices: list[Notice] = []
    unsettled: bool = False  # worth another plan later, even if no file changes

    def keep_the_rest_of(self, earlier: "Plan", controllers: frozenset[str]) -> None:
        """Complete a plan of these controllers alone."""
        self.values |= {file: value for file, value in earlier.values.items() if file[1].controller not in controllers}
        prefixes = tuple(f"{controller}." for controller in controllers)
        rest = (each for each in earlier.seen if not each[0].rpartition("/")[2].startswith(prefixes))
        self.seen = list(dict.fromkeys((*self.seen, *rest)))

    def take_as_made(self, tree: Hierarchy, made: Mapping[str, Write]) -> bool:
        """Expect the changes in the files, if all were made and none bears on another plan. Return whether so.

        That spares the plan which reads them back. What the kernel spells in another way then counts as drift.
        """
        paths = [tree.file(change.move.cgroup, change.move.knob) for change in self.changes]
        plain = all(
            c.move.knob in _WITHOUT_SEQUEL and (c.move.cgroup, c.move.knob) in self.values for c in self.changes
        )
        if self.unsettled or not plain or not all(path in made for path in paths):
            return False
        written = {path: f"{made[path].new}\n".encode() for path in paths}
        self.changes, self.seen = [], [(path, written.get(path, content)) for path, content in self.seen]
        return True


class Planner(Struct):
    tree: Hierarchy
    journal: Journal
    keep: Retention
    kernel: Kernel
    from_tiers: Sequence[tuple[str, Target]] = ()
    abandoned: frozenset[File] = frozenset()  # their values need an agent, so nothing retains them
    in_flight: frozenset[str] = frozenset()  # the paths of writes that are yet to return

    def plan(
        self, scope: str, targets: Mapping[str, Sequence[Target]], pod: PodView | None, only: frozenset[str]
    ) -> Plan:
        """Plan the files of the controllers in `only` or, if it is empty, of all."""
        reader, copies = self._reader(scope, pod)
        targets = _of_controllers(targets, only)
        if self.tree.v2 and not self.kernel.recursive_protection and pod and _protects(targets):
            # It counts the cgroups below, so a new one leads to a new plan.
            reader.seen.append((path := f"{self.tree.folder(scope)}/cgroup.stat", self.tree.files.read(path)))
        every_target = _of_controllers(self._with_descended(scope, targets, pod), only)
        decisions = merge(every_target, scope or None, reader, self.kernel)
        plan = Plan(values={file: decision.value for file, decision in decisions.items()}, seen=reader.seen)
        comparison = _Comparison(self, scope, pod, reader, decisions, plan)
        for cgroup, knob in dict.fromkeys((*decisions, *self._journalled(scope), *copies)):
            if not only or knob.controller in only:
                comparison.compare(cgroup, knob)
        for file, message in reader.unreadable.items():
            stored = self.journal.entries(scope).get((file[0], file[1].name))
            asking = (policy for policy, own in every_target.items() if any((t.cgroup, t.knob) == file for t in own))
            features = (*asking, *(stored.policies if stored else ()))
            plan.notices.append(Notice(Reason.FILE_UNREADABLE, message, features=features))
            plan.unsettled = True  # it left no bytes to compare, so only a plan shows that it is back
        unmet = ((policy, t) for policy, own in targets.items() for t in own if (t.cgroup, t.knob) not in decisions)
        plan.notices += dict.fromkeys(filter(None, (self._missing(*each, reader, pod) for each in unmet)))
        return plan

    def review(self, scope: str, targets: Mapping[str, Sequence[Target]], pod: PodView | None) -> Iterator[FileReview]:
        """Describe the files that have a target or a journal entry, and a pod's limits in any case."""
        reader = CgroupReader(self.tree, self.journal.entries(scope), pod)
        decisions = merge(self._with_descended(scope, targets, pod), scope or None, reader, self.kernel)
        limited = [cgroup for cgroup in pod.owners if cgroup not in pod.sandboxes] if pod else []
        usual = product(limited, (CPU_QUOTA_US, CPU_WEIGHT, MEMORY_MAX))
        for cgroup, knob in dict.fromkeys((*usual, *decisions, *self._journalled(scope))):
            if state := reader.state(cgroup, knob):
                name = knob.file_name(v2=self.tree.v2)
                review = FileReview(cgroup, name, knob.render(state.original), knob.render(state.current))
                if (decision := decisions.get((cgroup, knob))) and not decision.dormant:
                    wanted = knob.render(decision.value)
                    review = replace(review, wanted=wanted, policies=decision.policies, reason=decision.reason)
                yield review

    def _with_descended(
        self, scope: str, targets: Mapping[str, Sequence[Target]], pod: PodView | None
    ) -> Mapping[str, Sequence[Target]]:
        own = descent.with_nested(self.tree, self.kernel, pod, targets) if pod else targets
        return descent.with_descended(self.tree, scope, own, self.from_tiers)

    def _reader(self, scope: str, pod: PodView | None) -> tuple[CgroupReader, list[File]]:
        """Return the scope's reader and, on v1, the cpusets that may have inherited our value."""
        stored, tier_file = self.journal.entries(scope), (scope.rpartition("/")[0], CPUS.name)
        tier_cpus = self.journal.entries(descent.TIERS_SCOPE).get(tier_file)
        of_a_pod = scope not in (descent.TIERS_SCOPE, descent.APPLICATIONS_SCOPE)
        if self.tree.v2 or not (tier_cpus or (of_a_pod and any(knob == CPUS.name for _, knob in stored))):
            return CgroupReader(self.tree, stored, pod), []
        reader = CgroupReader(self.tree, {**stored, tier_file: tier_cpus} if tier_cpus else stored, pod)
        return reader, [(cgroup, CPUS) for cgroup in descent.reach(self.tree, scope, CPUS)]

    def _journalled(self, scope: str) -> list[File]:
        return [(place, KNOBS[knob]) for place, knob in self.journal.entries(scope) if knob in KNOBS]

    def _missing(self, policy: str, target: Target, reader: CgroupReader, pod: PodView | None) -> Notice | None:
        cgroup, knob, v2 = target.cgroup, target.knob, self.tree.v2
        if reader.state(cgroup, knob) or (cgroup, knob) in reader.unreadable:
            return None
        name, subject = knob.file_name(v2=v2), pod.subject if pod else None
        if knob not in self.kernel.knobs:
            cause = f"this kernel's cgroups ({'v2' if v2 else 'v1'}) have no such file; it needs {knob.needs}"
            notice = Notice(Reason.UNSUPPORTED_SETTING, f"{name} is asked for, but {cause}", features=(policy,))
            # What a pod's author has asked for is no fault of the node.
            return replace(notice, subject=subject) if pod and _annotated(pod, knob) else replace(notice, setting=name)
        if not self.tree.inode(cgroup, knob.controller) or self.tree.has(cgroup, knob):
            return None  # a cgroup that has just gone, or is still being made, is routine
        message = f"{name} is asked for, but the cgroup {cgroup} lacks it; is its controller enabled there?"
        return Notice(Reason.FILE_UNREADABLE, message, subject, features=(policy,))


def _of_controllers(targets: Mapping[str, Sequence[Target]], only: frozenset[str]) -> Mapping[str, Sequence[Target]]:
    if not only:
        return targets
    return {policy: [target for target in own if target.knob.controller in only] for policy, own in targets.items()}


def _protects(targets: Mapping[str, Sequence[Target]]) -> bool:
    return any(target.knob in descent.PROTECTIONS for own in targets.values() for target in own)


def _annotated(pod: PodView, knob: Knob) -> bool:
    if knob is CPU_BURST_US:
        return bool(pod.annotations.cpu_burst)
    return bool(pod.annotations.memory_qos) and knob.name in MEMORY_QOS_KNOBS


def _loosened(knob: Knob, state: FileState) -> bool:
    return knob is CPU_BURST_US or (knob is CPU_QUOTA_US and state.current > state.original)


class _Comparison(Struct):
    """Fills in the plan of one scope, file by file."""

    planner: Planner
    scope: str
    pod: PodView | None
    reader: CgroupReader
    decisions: dict[File, Decision]
    plan: Plan

    def compare(self, cgroup: str, knob: Knob) -> None:
        state, decision = self.reader.state(cgroup, knob), self.decisions.get((cgroup, knob))
        stored = self.planner.journal.entries(self.scope).get((cgroup, knob.name))
        if state is None:
            if stored:
                self._forget_if_gone(stored, knob)
            return
        abandoned = state.entry is not None and self._is_abandoned(cgroup, knob, state.entry, decision)
        frozen = not abandoned and self._is_frozen(knob, state, decision)
        if frozen or (not abandoned and self._is_retained(cgroup, knob, state, decision)):
            decision = self._tiers_cap(cgroup, state) if knob is CPU_QUOTA_US else None
            if decision is None:
                self.plan.unsettled |= not frozen
                self._keep(knob, state, stored, frozen=frozen)
                return
            self.decisions[cgroup, knob] = decision
        if self.planner.in_flight and self.planner.tree.file(cgroup, knob) in self.planner.in_flight:
            self.plan.unsettled = True
            return
        if decision is None:
            state, decision = self._undo(cgroup, knob, state)
        entry = self._entry(cgroup, knob, state, decision)
        if not (decision.dormant or knob.same(state.current, decision.value)):
            move, subject = Move(cgroup, knob, state.current, decision.value), self.pod.subject if self.pod else None
            change = Change(move, entry, decision.reason, self._owner(cgroup), subject, state.overwritten)
            self.plan.changes.append(change)
        elif entry != stored and (stored or entry.ours):
            self.plan.entries.append(entry)

    def _is_abandoned(self, cgroup: str, knob: Knob, entry: Entry, decision: Decision | None) -> bool:
        """Return whether the value must go even in a pause, as nobody would lift it."""
        gone = (policy for policy in entry.policies if not (decision and policy in decision.policies))
        lapsed = any((policy, knob.name) in self.planner.keep.mode.short_lived for policy in gone)
        return lapsed or (cgroup, knob) in self.planner.abandoned

    def _is_frozen(self, knob: Knob, state: FileState, decision: Decision | None) -> bool:
        """Return whether the Node's pause annotation, or the pod's, forbids a write to this file."""
        mode, pod, entry = self.planner.keep.mode, self.pod, state.entry
        # Our first write is yet to come, or was announced and then cut off.
        untouched = entry is None or (len(entry.ours) > 1 and not state.overwritten and state.current == state.original)
        if entry and state.overwritten and entry.place == self.scope and self._is_starting_under_systemd():
            # systemd puts the kubelet's values back on a pod whenever a container starts. That is no edit.
            untouched = knob.render(state.current) == entry.original
        if not mode.paused:
            if not (pod and pod.annotations.paused):
                return False
            if any(mode.protective.intersection(each.policies) for each in (decision, entry) if each):
                return False
            if knob is CPU_WEIGHT and entry and entry.place == pod.cgroup and decision is None:
                return False  # it would outweigh a service, or come back as a request
        if untouched:
            return not (decision and decision.binds_paused_pod)
        if pod is None or state.overwritten or not _loosened(knob, state):
            return True
        # Left in place, it would make the kernel refuse a downsize.
        lowered = (decision.value if decision else state.original) < state.current
        return not ((mode.stopping and not mode.paused) or (lowered and pod.resizing))

    def _is_starting_under_systemd(self) -> bool:
        if not (self.pod and self.scope.endswith(".slice")):
            return False
        limited = {place for place, _ in self.planner.journal.entries(self.scope)}
        return self.pod.pod.status.phase == "Pending" or any(c.cgroups[0] not in limited for c in self.pod.containers)

    def _is_retained(self, cgroup: str, knob: Knob, state: FileState, decision: Decision | None) -> bool:
        unnamed = unnamed_containers(self.pod) if decision and state.overwritten and self.pod else ()
        if unnamed and cgroup in (*unnamed, self.scope):
            return False  # the runtime wrote its own values just after ours, and systemd did so on the pod
        if (entry := state.entry) is None:
            return False
        keep, asked_by = self.planner.keep, decision.policies if decision else ()
        loosens, on_sandbox = _loosened(knob, state), knob in (CPUS, knobs.CPU_GROUP_IDENTITY)
        return keep.keeps(entry, cgroup, asked_by, pod_cgroup=self.scope, loosens=loosens, on_sandbox=on_sandbox)

    def _owner(self, cgroup: str) -> Owner:
        if self.pod and cgroup in self.pod.cgroups:
            return Owner.of_pod(self.pod, cgroup)
        return Owner(
            OwnerKind.TIER if self.scope == descent.TIERS_SCOPE else OwnerKind.CGROUP, cgroup.rpartition("/")[2]
        )

    def _keep(self, knob: Knob, state: FileState, stored: Entry | None, *, frozen: bool) -> None:
        """Keep the journal true of a file that is left alone."""
        if state.entry and state.overwritten and frozen:  # what was ours may be the kubelet's after the next resize
            text = knob.render(state.current)
            self.plan.entries.append(replace(state.entry, original=text, ours=(text,), basis=state.basis))
        elif state.entry and state.entry is not stored:  # a copy of a parent's CPUs
            self.plan.entries.append(replace(state.entry, scope=self.scope))

    def _entry(self, cgroup: str, knob: Knob, state: FileState, decision: Decision) -> Entry:
        """Return the journal's entry for when the file holds the decision's value."""
        original = self.reader.original_under(cgroup, knob, state, decision.value)
        needed = (
            not knob.same(decision.value, original)
            or decision.binds_paused_pod  # so that a later edit is not taken for a pod without its limits
            or (knob is CPUS and (cgroup, knob) in self.decisions)  # so that it is not taken for a copy of the parent's
            # In mid-resize the entry outlives an undo, so that the original can still move to the kubelet's new value.
            or (state.entry is not None and self.pod is not None and self.pod.resizing)
        )
        values = dict.fromkeys((state.current, decision.value)) if decision.dormant else [decision.value] * needed
        ours, policies = tuple(map(knob.render, values)), decision.policies
        return Entry(self.scope, cgroup, knob.name, state.inode, knob.render(original), ours, policies, state.basis)

    def _undo(self, cgroup: str, knob: Knob, state: FileState) -> tuple[FileState, Decision]:
        value, mode = state.original, self.planner.keep.mode
        if knob is CPU_BURST_US and value and not state.overwritten and not self.planner.kernel.anolis:
            # Somebody's earlier burst may not fit: for good under the kubelet's quota, and for now under ours.
            state = replace(state, original=min(value, self.reader.original(cgroup, CPU_QUOTA_US) or value))
            ours = self.decisions.get((cgroup, CPU_QUOTA_US))
            value = min(state.original, ours.value) if ours else state.original
        elif knob is CPU_QUOTA_US and not self.planner.tree.v2:
            value = self._fitting_quota(cgroup, state)
            state = replace(state, original=value)
        reason = RESTORE if mode.restoring else WITHDRAWAL if mode.stopping else UNDO
        return state, Decision(value, state.entry.policies if state.entry else (), reason)

    def _fitting_quota(self, cgroup: str, state: FileState) -> int:
        """Return the quota to restore on v1, where the kubelet's other quotas may rule the original out.

        That happens after it has resized, unseen, to a value of ours.
        """

        def theirs_us(other: str) -> int | None:
            found = self.reader.state(other, CPU_QUOTA_US)
            if found is None or found.current != found.original or found.current == UNLIMITED:
                return None
            return found.current * self.reader.period_us(cgroup) // self.reader.period_us(other)

        if self.scope == descent.TIERS_SCOPE or state.original in (UNLIMITED, state.current):
            return state.original
        if state.original > state.current:
            parents_us = theirs_us(cgroup.rpartition("/")[0]) if cgroup != self.scope else None
            return min(state.original, parents_us or UNLIMITED)
        below_us = (theirs_us(f"{cgroup}/{child}") or 0 for child in self.planner.tree.children(cgroup))
        return state.current if max(below_us, default=0) > state.original else state.original

    def _tiers_cap(self, cgroup: str, state: FileState) -> Decision | None:
        """Lower even a retained or frozen quota to the tier's cap, or v1 refuses the tier's."""
        file = self.scope.rpartition("/")[0], CPU_QUOTA_US
        caps = [(each.value, policy) for policy, each in self.planner.from_tiers if (each.cgroup, each.knob) == file]
        if not caps:
            return None
        cap_us, policy = min(caps)
        max_us = quota_of(cap_us, self.reader.period_us(cgroup))
        policies = tuple(dict.fromkeys((*(state.entry.policies if state.entry else ()), policy)))
        return Decision(max_us, policies, descent.UNDER_THE_TIER) if max_us < state.current < UNLIMITED else None

    def _forget_if_gone(self, entry: Entry, knob: Knob) -> None:
        """Forget a journalled file that cannot be read, but only if its cgroup is really gone."""
        top = "" if entry.scope == descent.APPLICATIONS_SCOPE else entry.place.partition("/")[0]
        if (entry.place, knob) in self.reader.unreadable:
            self.plan.unsettled = True
        elif self.reader.inode(top, knob) is None:
            self.plan.unsettled, root = True, self.planner.tree.root
            message = f"the journal has values under {top}, which {root} lacks; is --cgroup-root-dir right?"
            self.plan.notices.append(Notice(Reason.FILE_UNREADABLE, message, features=entry.policies))
        else:
            self.plan.entries.append(entry.forgotten())
