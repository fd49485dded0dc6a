"""What several features need of the kernel."""

from collections.abc import Callable

from cgroups.knobs import CPU_QUOTA_US, CPUS, MEMORY_MAX, Knob
from koordlet.model.feature import Loss, Requirement
from koordlet.model.snapshot import Kernel, Snapshot

LossIn = Callable[[Snapshot], Loss]


def _all(_snapshot: Snapshot) -> Loss:
    return Loss.ALL


def cgroup_file(knob: Knob, remedy: str, loss: LossIn = _all, *names: str) -> Requirement:
    def lack(kernel: Kernel) -> str:
        name = knob.name if kernel.v2 else knob.v1_file
        return "" if knob in kernel.knobs else f"this kernel's cgroups have no {name}; it needs {knob.needs}"

    return Requirement(lack, remedy, loss, (knob.name, knob.v1_file, *names))


def cpu_quota(loss: LossIn = _all) -> Requirement:
    remedy = "Boot a kernel with CONFIG_CFS_BANDWIDTH, and let the kubelet use the cpu controller."
    return cgroup_file(CPU_QUOTA_US, remedy, loss)


def memory_controller(loss: LossIn = _all) -> Requirement:
    remedy = "Enable the memory controller (cgroup_enable=memory on the kernel's command line)."
    return cgroup_file(MEMORY_MAX, remedy, loss)


def cpuset_controller(alternative: str = "", loss: LossIn = _all, *names: str) -> Requirement:
    return cgroup_file(CPUS, f"Enable the cpuset controller for the pods' cgroup. {alternative}".strip(), loss, *names)


def psi(meanwhile: str = "", loss: LossIn = _all, *names: str) -> Requirement:
    lack = "the pods' cgroups have no pressure files; PSI needs cgroup v2 or a hybrid host, and psi=1"
    remedy = f"Boot with cgroup v2 and psi=1. {meanwhile}".strip()
    return Requirement(lambda kernel: "" if kernel.psi else lack, remedy, loss, names)
