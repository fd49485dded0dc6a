"""The rule for when a value of ours stays in place although no target asks for it. Every backend follows it."""

from collections.abc import Collection
from functools import cached_property

from msgspec import Struct

from cgroups.hierarchy import Hierarchy
from cgroups.knobs import KNOBS, MEMORY_MAX, MEMORY_SWAP
from koordlet.enforce.journal import Entry
from koordlet.model.snapshot import PodView, Snapshot
from koordlet.model.unnamed_containers import unnamed_containers

RESTORE = "the original goes back"
UNDO = f"no longer asked for: {RESTORE}"
WITHDRAWAL = f"the agent is stopping: {RESTORE}"

# A pod's annotation can set these with no gate open, so a closed gate does not show that their policy is off.
MEMORY_QOS_KNOBS = {name for name in KNOBS if KNOBS[name].controller == "memory"} - {MEMORY_MAX.name, MEMORY_SWAP.name}


class Mode(Struct, frozen=True, kw_only=True):
    """The node-wide state that decides what may be written or undone. A change makes every backend reconcile."""

    enabled: frozenset[str] = frozenset()  # the policies that run, or whose gate is open
    silent: frozenset[str] = frozenset()  # those that have failed, or cannot decide yet
    protective: frozenset[str] = frozenset()  # those that a pod's pause does not stop
    short_lived: frozenset[tuple[str, str]] = frozenset()  # policy and knob: no pause or silence keeps their values
    complete: bool = True  # every pod's object could be read
    paused: bool = False  # the Node is paused: batch pods get their first limits, and bursts yield to a resize
    unattended: bool = False  # no daemon would lift a limit that needs an agent, so those are undone
    stopping: bool = False  # bursts and raised quotas are undone
    restoring: bool = False  # everything is undone


class Retention(Struct, dict=True):
    """Lasts for one reconcile, as it caches which pods still have processes."""

    tree: Hierarchy
    mode: Mode
    snapshot: Snapshot | None = None  # `restore` has none
    _populated: dict[str, bool] = {}

    def keeps(
        self,
        entry: Entry,
        cgroup: str = "",
        asked_by: Collection[str] = (),
        *,
        pod_cgroup: str | None = None,
        loosens: bool = False,
        on_sandbox: bool = False,
    ) -> bool:
        """Return whether the entry's value must stay, because those who asked for it cannot say if they still do.

        That is so if a policy is silent, if a pod that may still run is missing from the snapshot, or if the pod's
        status does not name the container. `asked_by` are the policies that have a target for the file now.
        `loosens` marks a burst or a raised quota, and `on_sandbox` a setting that sandboxes get like containers.
        """
        mode = self.mode
        if mode.restoring or (loosens and mode.stopping):
            return False
        if mode.silent and not mode.silent.difference(asked_by).isdisjoint(entry.policies):
            return True
        pod_cgroup = self.pod_cgroup(cgroup) if pod_cgroup is None else pod_cgroup
        pod = self._pods.get(pod_cgroup)
        # A live container that the status does not name is unknown, or looks like a sandbox.
        child = "/".join(cgroup.split("/")[: pod_cgroup.count("/") + 2])  # what lies deeper goes with it
        named = pod and child in pod.cgroups and (on_sandbox or pod.guest or child not in pod.sandboxes)
        if pod and pod.sandboxes == (child,) and len(pod.containers) >= len(pod.pod.spec.containers):
            named = True  # it is the sandbox, which passes for a guest's while it is the pod's only cgroup
        if pod and not pod.containers and unnamed_containers(pod) and cgroup == pod_cgroup:
            named = False  # its manifest may have been cut short, as the status comes last
        if not pod_cgroup or named or (pod and loosens):
            return False
        # Protective targets come from the tier, and need neither the pod's object nor its status.
        if mode.protective.issuperset(entry.policies):
            return False
        if mode.enabled.isdisjoint(entry.policies) and entry.knob not in MEMORY_QOS_KNOBS:
            return False
        return pod is not None or not mode.complete or self._has_processes(pod_cgroup)

    def pod_cgroup(self, cgroup: str) -> str:
        """Return the cgroup of the pod that contains `cgroup`, known or not. It is empty outside pods."""
        tiers = self.snapshot.tiers if self.snapshot else None
        for tier in (tiers.burstable, tiers.best_effort, tiers.root) if tiers else ():
            if f"{cgroup}/".startswith(f"{tier}/"):
                return "" if cgroup == tier else f"{tier}/{cgroup[len(tier) + 1 :].partition('/')[0]}"
        return ""

    @cached_property
    def paused_cgroups(self) -> set[str]:
        return {cgroup for pod in self._pods.values() if pod.annotations.paused for cgroup in pod.cgroups}

    @cached_property
    def _pods(self) -> dict[str, PodView]:
        return {pod.cgroup: pod for pod in self.snapshot.pods if pod.cgroup} if self.snapshot else {}

    def _has_processes(self, pod_cgroup: str) -> bool:
        if pod_cgroup not in self._populated:
            self._populated[pod_cgroup] = self.tree.populated(pod_cgroup)
        return self._populated[pod_cgroup]
