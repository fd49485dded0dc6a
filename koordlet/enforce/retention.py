"""Tells when a file is left as it is, whatever is or is not wished for."""

from msgspec import Struct

from cgroups.knobs import CPU_BURST_US, CPU_GROUP_IDENTITY, CPU_QUOTA_US, CPU_WEIGHT, CPUS, Knob
from koordlet.enforce.backends.cgroup.merge import Decision, File
from koordlet.enforce.backends.cgroup.originals import FileState
from koordlet.model.snapshot import Kernel, PodView
from koordlet.model.unnamed_containers import unnamed_containers


class Circumstances(Struct, frozen=True):
    """Why a value of ours may have to stay though nobody wishes for it."""

    kernel: Kernel
    failed: frozenset[str] = frozenset()
    complete: bool = True
    stopping: bool = False  # what loosens goes, whatever else holds
    restoring: bool = False  # everything goes
    protective: frozenset[str] = frozenset()  # the policies that a pod's pause does not stop
    paused: bool = False  # the Node is: batch pods get their first limits, and nothing else changes
    abandoned: frozenset[File] = frozenset()  # their values need an agent, so they go whatever else holds


class Holds(Struct, frozen=True):
    """For the files of one pod, or of the tiers."""

    circumstances: Circumstances
    pod: PodView | None
    orphaned: bool  # the pod's object is missing, and it may still run

    def frozen(self, knob: Knob, state: FileState, decision: Decision | None) -> bool:
        """By the Node's pause, or the pod's."""
        if state.entry and (state.entry.place, knob) in self.circumstances.abandoned:
            return False
        unmade = state.entry and len(state.entry.ours) > 1 and not state.overwritten and state.current == state.original
        untouched = state.entry is None or unmade  # our first write is yet to come, or was announced and then cut off
        if self.circumstances.paused:
            return not (untouched and decision and decision.binds_paused_pod)
        if not (self.pod and self.pod.annotations.paused):
            return False
        policies = (*(decision.policies if decision else ()), *(state.entry.policies if state.entry else ()))
        if not self.circumstances.protective.isdisjoint(policies):
            return False
        if knob is CPU_WEIGHT and state.entry and state.entry.place == self.pod.cgroup and decision is None:
            return False  # it would outweigh a service, or come back as a request
        if untouched:
            return not (decision and decision.binds_paused_pod)
        if state.overwritten or not _loosened(knob, state):
            return True
        # Left in place, it would make the kernel refuse a downsize.
        lowered = (decision.value if decision else state.original) < state.current
        return not (self.circumstances.stopping or (lowered and self.pod.resizing))

    def stays(self, cgroup: str, knob: Knob, state: FileState, decision: Decision | None) -> bool:
        """For now, as those who wished for our value cannot speak."""
        if state.entry is None or (cgroup, knob) in self.circumstances.abandoned:
            return False
        if decision and state.overwritten and self.pod and cgroup in unnamed_containers(self.pod):
            return False  # the runtime wrote its own values just after ours
        loosened = _loosened(knob, state)
        if loosened and self.circumstances.stopping:
            return False
        silent = self.circumstances.failed.difference(decision.policies if decision else ())
        unclaimed = self.orphaned or (not loosened and self._may_be_a_container(cgroup, knob))
        # A pod's own wishes go with its object and its status, while those that come from its tier do not.
        unclaimed = unclaimed and not self.circumstances.protective.issuperset(state.entry.policies)
        return unclaimed or not silent.isdisjoint(state.entry.policies)

    def _may_be_a_container(self, cgroup: str, knob: Knob) -> bool:
        """A live container that the pod's status does not name is unknown, or looks like a sandbox.

        A sandbox is given the same CPUs and group identity as a container, so for those it makes no difference.
        """
        pod, alike = self.pod, knob in (CPUS, CPU_GROUP_IDENTITY)
        return pod is not None and (not alike if cgroup in pod.sandboxes else cgroup not in pod.cgroups)


def _loosened(knob: Knob, state: FileState) -> bool:
    return knob is CPU_BURST_US or (knob is CPU_QUOTA_US and state.current > state.original)
