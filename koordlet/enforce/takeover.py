"""Enters what another agent left in the cgroups as values of ours, so that it is not taken for the originals.

A file that already holds just what we wish, where the kubelet would have written something else, is an agent's work.
After Koordinator's agent, so is every difference from the kubelet's value in a file that it writes.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from cgroups import knobs
from cgroups.hierarchy import Hierarchy
from cgroups.knobs import CPU_BURST_US, CPU_QUOTA_US, CPU_WEIGHT, CPUS, MEMORY_MAX, UNLIMITED, Knob
from koordlet.enforce.descent import TIERS_SCOPE
from koordlet.enforce.journal import Entry, Journal
from koordlet.enforce.merge import in_file_units
from koordlet.enforce.originals import Survey
from koordlet.model.snapshot import PodView, Snapshot
from koordlet.model.wishes import Demand

POLICY = "Takeover"
_SUPPRESSION = "BECPUSuppress"  # named, so that its leftovers stay until ours has decided
_UNTOUCHED = {
    CPU_BURST_US: 0,
    knobs.CPU_GROUP_IDENTITY: 0,
    knobs.MEMORY_MIN: 0,
    knobs.MEMORY_LOW: 0,
    knobs.MEMORY_HIGH: UNLIMITED,
}

Original = tuple[str, Knob, int | None]


def follows_upstream(state_dir: Path) -> bool:
    """Its agent makes this socket at each start, and never removes it. The folder does not outlive a boot."""
    socket, mark = state_dir / "koordlet.sock", state_dir / "taken-over"
    with contextlib.suppress(OSError):
        return socket.stat().st_mtime_ns > (mark.stat().st_mtime_ns if mark.exists() else 0)
    return False


def take_over(tree: Hierarchy, journal: Journal, snapshot: Snapshot, demand: Demand) -> None:
    thorough = follows_upstream(journal.folder)
    wished = {(wish.cgroup, wish.knob): wish for outcome in demand.outcomes.values() for wish in outcome.wishes}
    entries = []
    for pod in (None, *(pod for pod in snapshot.pods if pod.cgroup)):
        scope = pod.cgroup if pod and pod.cgroup else TIERS_SCOPE
        survey = Survey(tree, journal.entries(scope), pod)
        originals = [*_limits(pod, survey)] if pod else []
        for cgroup, knob, original in (*originals, *(_qos_files(tree, snapshot, pod) if thorough else ())):
            wish = wished.get((cgroup, knob))
            state = survey.state(cgroup, knob) if original is not None and (thorough or wish) else None
            if state is None or original is None or knob.same(state.current, original):
                continue
            if thorough:
                # A kubelet may be set to write no quotas.
                lifted = state.current == UNLIMITED and not (pod and pod.annotations.placement.cpus)
                left = (state.entry is None or state.overwritten) and not (lifted and knob is not knobs.MEMORY_MIN)
            else:
                left = bool(not state.entry and wish and state.current == in_file_units(wish, survey, snapshot.kernel))
            if left:
                suppressed = (pod.tier if pod else cgroup) == snapshot.tiers.best_effort and knob in (
                    CPUS,
                    CPU_QUOTA_US,
                )
                policies = (POLICY, _SUPPRESSION) if suppressed and thorough else (POLICY,)
                texts = knob.render(original), (knob.render(state.current),)
                entries.append(Entry(scope, cgroup, knob.name, state.inode, *texts, policies, state.basis))
    journal.settle(entries)
    if thorough and journal.locked:
        with contextlib.suppress(OSError):
            (journal.folder / "taken-over").touch()


def _limits(pod: PodView, survey: Survey) -> Iterator[Original]:
    for cgroup in (cgroup for cgroup in pod.owners if cgroup not in pod.sandboxes):
        yield cgroup, CPU_BURST_US, 0
        for knob in (CPU_QUOTA_US, MEMORY_MAX, CPU_WEIGHT) if pod.account.batch else (CPU_QUOTA_US,):
            yield cgroup, knob, survey.kubelets_own(cgroup, knob)


def _qos_files(tree: Hierarchy, snapshot: Snapshot, pod: PodView | None) -> Iterator[Original]:
    tiers, processors = snapshot.tiers, snapshot.usage.processors
    every_cpu = 0 if tree.v2 else tree.usable_cpus(tiers.root)
    if pod is None:
        for tier in (tiers.root, tiers.burstable, tiers.best_effort):
            yield from ((tier, knob, value) for knob, value in (_UNTOUCHED | {knobs.CPU_IDLE: 0}).items())
        yield tiers.best_effort, CPU_QUOTA_US, UNLIMITED
        yield tiers.best_effort, CPUS, every_cpu
        return
    for cgroup in pod.owners:
        if cgroup not in pod.sandboxes:
            yield from ((cgroup, knob, value) for knob, value in _UNTOUCHED.items() if knob is not CPU_BURST_US)
        if cgroup == pod.cgroup or (processors and processors.pinning is False):
            yield cgroup, CPUS, every_cpu
        elif processors and processors.pinning and pod.pod.metadata.uid not in processors.given:
            yield cgroup, CPUS, every_cpu if cgroup in pod.sandboxes else processors.shared
