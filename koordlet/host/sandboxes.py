"""Finds where a pod runs if its runtime is a sandbox, such as gVisor or Kata, which hides the containers from the host.

| Runtime                            | Its processes are in  | The containers' cgroups are |
|------------------------------------|-----------------------|-----------------------------|
| gVisor, systemd driver             | the sandbox's cgroup  | missing                     |
| gVisor, cgroupfs driver, cgroup v2 | the sandbox's cgroup  | empty                       |
| gVisor, cgroupfs driver, cgroup v1 | the pod's own cgroup  | empty                       |
| Kata                               | the sandbox's cgroup  | missing                     |

Unless `sandbox_cgroup_only` is set, Kata moves only the virtual CPUs there. The rest of the virtual machine, which is
charged for its memory, is outside the pod.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from cgroups import stats
from cgroups.hierarchy import Hierarchy
from koordlet.api.accounting import statuses
from koordlet.model.snapshot import PodView

_KATA_OVERHEAD = "kata_overhead"


def with_guest(tree: Hierarchy, pod: PodView, child_ids: Iterable[str]) -> PodView:
    """Return the pod's view, corrected if the pod runs under its cgroup but not in those of its containers."""
    if not (pod.cgroup and any(status.state.running for status in statuses(pod.pod).values())):
        return pod
    named = [cgroup for container in pod.containers for cgroup in container.cgroups]
    if any(map(tree.populated, named)):
        return pod
    sandbox = pod.sandboxes[0] if pod.sandboxes else None
    others = [cgroup for cgroup in pod.sandboxes[1:] if not cgroup.startswith(f"{sandbox}/")]
    if any(map(tree.populated, others)):
        return replace(pod, cgroup_mismatch=False)  # a container that the status is yet to name
    if tree.populated(pod.cgroup):
        guest = sandbox if sandbox and tree.populated(sandbox) else pod.cgroup
    elif sandbox and not (named or others) and (pod.pod.spec.runtime_class_name or _holds_memory(tree, pod.cgroup)):
        guest = sandbox  # without hostPID and the pids controller, v1 shows no process
    else:
        return pod
    pod = replace(pod, containers=(), sandboxes=(*pod.sandboxes, *named), cgroup_mismatch=False)
    return replace(pod, guest=guest, overhead_cgroup=_kata_overhead(tree, child_ids))


def _holds_memory(tree: Hierarchy, cgroup: str) -> bool:
    memory = stats.memory(tree, cgroup)
    return bool(memory and memory.anonymous_bytes)


def _kata_overhead(tree: Hierarchy, child_ids: Iterable[str]) -> str | None:
    cgroups = (f"{_KATA_OVERHEAD}/{each.removeprefix('kata_')}" for each in child_ids)
    return next((cgroup for cgroup in cgroups if tree.inode(cgroup, "memory")), None)
