"""For each feature: what it is for, which settings ask for it, and what it needs of the node."""

from collections.abc import Callable, Mapping
from enum import Enum, auto

from msgspec import Struct

from cgroups import knobs
from cgroups.knobs import Knob
from koordlet.api import names
from koordlet.api.classes import Qos
from koordlet.api.pod_settings import cpu_burst
from koordlet.model.snapshot import Kernel, Snapshot


class Loss(Enum):
    """What a feature loses, as it is configured, for want of something."""

    NOTHING = auto()
    LITTLE = auto()  # it does its work another way
    PART = auto()  # some of what was asked for cannot work
    ALL = auto()


class Need(Struct, frozen=True):
    lack: Callable[[Kernel, bool], str]  # given whether there is PSI; empty if the need is met
    remedy: str
    loss: Callable[[Snapshot], Loss] = lambda _: Loss.ALL
    marks: tuple[str, ...] = ()  # of the notices that say the same


class Topic(Struct, frozen=True):
    purpose: str
    settings: tuple[str, ...] = ()  # as `unheeded_settings` names them
    asked: Callable[[Snapshot], bool] = lambda _: False  # by something other than those
    needs: tuple[Need, ...] = ()
    samples: tuple[str, ...] = ()  # that it alone takes
    foreseeable: bool = True  # False if it takes rights or devices that show only in use


def _file(knob: Knob, remedy: str, loss: Callable[[Snapshot], Loss] = lambda _: Loss.ALL, *marks: str) -> Need:
    def lack(kernel: Kernel, _psi: bool) -> str:
        name = knob.name if kernel.v2 else knob.v1_file
        return "" if knob in kernel.knobs else f"this kernel's cgroups have no {name}; it needs {knob.needs}"

    return Need(lack, remedy, loss, (knob.name, knob.v1_file, *marks))


def _psi(remedy: str, loss: Callable[[Snapshot], Loss], *samples: str) -> Need:
    lack = "the pods' cgroups have no pressure files; PSI needs cgroup v2 or a hybrid host, and psi=1"
    return Need(lambda _, psi: "" if psi else lack, remedy, loss, samples)


def _burst_loss(snapshot: Snapshot) -> Loss:
    settings = snapshot.settings
    asked = {settings.spec.cpu_burst.policy, *(cpu_burst(settings, pod.annotations).policy for pod in snapshot.pods)}
    asked -= {"none"}
    return Loss.ALL if asked == {"cpuBurstOnly"} else Loss.NOTHING if asked == {"cfsQuotaBurstOnly"} else Loss.PART


def _cpuset_loss(snapshot: Snapshot) -> Loss:
    if snapshot.settings.spec.thresholds.cpu_suppress_policy != "cpuset":
        return Loss.NOTHING
    return Loss.LITTLE if knobs.CPU_QUOTA_US in snapshot.kernel.knobs else Loss.ALL


def _quota_loss(snapshot: Snapshot) -> Loss:
    return Loss.NOTHING if snapshot.settings.spec.thresholds.cpu_suppress_policy == "cpuset" else Loss.ALL


def _if_guard_is_written(loss: Loss) -> Callable[[Snapshot], Loss]:
    """A guard that is on only because the node lends does what the kernel allows, and that is no fault."""
    return lambda snapshot: (
        loss if snapshot.settings.own.pressure_guard.enable or not snapshot.guarded else Loss.NOTHING
    )


def _idle_loss(snapshot: Snapshot) -> Loss:
    wanted = snapshot.settings.own.pressure_guard.idle_batch_pods
    return _if_guard_is_written(Loss.LITTLE)(snapshot) if wanted else Loss.NOTHING


def _has_reclaimed_pods(snapshot: Snapshot) -> bool:
    return any(pod.account.on_reclaimed_resources for pod in snapshot.pods)


def _protects_system_pods(snapshot: Snapshot) -> bool:
    return bool(snapshot.settings.asked_of_class(Qos.SYSTEM, "memoryQOS"))


_BANDWIDTH = "Boot a kernel with CONFIG_CFS_BANDWIDTH, and let the kubelet use the cpu controller."
_MEMORY = "Enable the memory controller (cgroup_enable=memory on the kernel's command line)."
_CPUSET = "Enable the cpuset controller for the pods' cgroup."
_BOOT_PSI = "Boot with cgroup v2 and psi=1"
_RESCTRL = Need(
    lambda kernel, _: "" if kernel.resctrl or kernel.resctrl_unknown else "resctrl is not mounted",
    "On a CPU with Intel RDT or AMD QoS, mount /sys/fs/resctrl and set the chart's resctrl.enabled.",
    marks=("resctrlQOS", names.POD_RESCTRL, "resctrl"),
)
_MEMORY_CONTROLLER = _file(knobs.MEMORY_MAX, _MEMORY)

TOPICS: Mapping[str, Topic] = {
    "BatchCapacity": Topic("offers idle CPU and memory", ("colocation-config",)),
    "BatchResource": Topic(
        "limits batch pods",
        asked=lambda snapshot: snapshot.settings.colocation.enable or _has_reclaimed_pods(snapshot),
        needs=(
            _file(knobs.CPU_QUOTA_US, _BANDWIDTH, lambda _: Loss.PART),
            _file(knobs.MEMORY_MAX, _MEMORY, lambda _: Loss.PART),
        ),
    ),
    "CPUBurst": Topic(
        "lets services pass their CPU limit",
        ("cpuBurstStrategy",),
        needs=(
            _file(
                knobs.CPU_BURST_US,
                "Upgrade the kernel, or use the policy cfsQuotaBurstOnly, which does without it.",
                _burst_loss,
            ),
            _file(knobs.CPU_QUOTA_US, _BANDWIDTH),
        ),
    ),
    "CgroupReconcile": Topic(
        "protects services' memory",
        ("memoryQOS",),
        _protects_system_pods,
        (_file(knobs.MEMORY_MIN, "Boot the node with cgroup v2.", lambda _: Loss.ALL, "memory.low", "memory.high"),),
    ),
    "PressureGuard": Topic(
        "puts batch work last on the CPU",
        ("pressureGuard",),
        lambda snapshot: snapshot.guarded,
        needs=(
            _file(knobs.CPU_QUOTA_US, _BANDWIDTH, _if_guard_is_written(Loss.ALL)),
            _file(knobs.CPU_IDLE, "Upgrade the kernel, or set idleBatchPods to false.", _idle_loss, "idleBatchPods"),
            _psi(
                f"{_BOOT_PSI}. Until then the guard needs the chart's hostPID, to read schedstat.",
                _if_guard_is_written(Loss.LITTLE),
            ),
        ),
        samples=("cpu waits",),
    ),
    "MemoryGuard": Topic(
        "takes lent memory back",
        ("pressureGuard",),
        lambda snapshot: snapshot.guarded,
        needs=(
            _MEMORY_CONTROLLER,
            _psi(
                f"{_BOOT_PSI}. Until then the guard goes by available memory alone.",
                _if_guard_is_written(Loss.LITTLE),
                "memory stalls",
            ),
        ),
        samples=("memory stalls",),
    ),
    "BECPUSuppress": Topic(
        "holds batch CPU under a threshold",
        ("resourceUsedThresholdWithBE",),
        needs=(
            _file(knobs.CPUS, f"{_CPUSET} Or use the policy cfsQuota.", _cpuset_loss, "cpuSuppressPolicy"),
            _file(knobs.CPU_QUOTA_US, _BANDWIDTH, _quota_loss),
        ),
    ),
    "CPUEviction": Topic(
        "evicts when CPU is short",
        ("cpuEvictBESatisfactionLowerPercent", "cpuAllocatableEvictThresholdPercent", "cpuEvictThresholdPercent"),
    ),
    "MemoryEviction": Topic(
        "evicts when memory is short",
        ("memoryEvictThresholdPercent", "memoryAllocatableEvictThresholdPercent"),
        lambda snapshot: snapshot.settings.spec.thresholds.enable,
        (_MEMORY_CONTROLLER,),
    ),
    "RdtResctrl": Topic("shares out cache and bandwidth", ("resctrlQOS",), needs=(_RESCTRL,)),
    "Resctrl": Topic("gives a pod its own cache", (names.POD_RESCTRL,), needs=(_RESCTRL,)),
    "CPUSetAllocator": Topic("holds pods to their CPUs", (names.RESOURCE_STATUS,), needs=(_file(knobs.CPUS, _CPUSET),)),
    "CPUNormalization": Topic(
        "scales limits to the CPU's speed",
        asked=lambda snapshot: snapshot.settings.normalization_ratio > 1,
        needs=(_file(knobs.CPU_QUOTA_US, _BANDWIDTH),),
    ),
    "GroupIdentity": Topic(
        "lets services preempt batch work",
        ("cpuQOS",),
        needs=(
            Need(
                lambda kernel, _: "" if kernel.anolis else "it needs an Anolis kernel",
                "Remove cpuQOS. On other kernels, the pressure guard has the same aim.",
                marks=("cpuQOS",),
            ),
        ),
    ),
    "BlkIOReconcile": Topic("limits and weights disk use", ("blkioQOS",), samples=("disks",), foreseeable=False),
    "OOMScoreAdj": Topic("sets OOM scores", (names.OOM_SCORE,), foreseeable=False),
    "SystemConfig": Topic("sets kernel parameters", ("systemStrategy",), foreseeable=False),
    "NodeMetricReport": Topic("fills in the NodeMetric", asked=lambda snapshot: snapshot.reporting, samples=("numa",)),
    "NodeTopologyReport": Topic(
        "reports CPU topology", asked=lambda snapshot: snapshot.topology_served, samples=("inventory",)
    ),
    "PSICollector": Topic(
        "exports pressure",
        asked=lambda _: True,
        needs=(_psi(f"{_BOOT_PSI}.", lambda _: Loss.ALL, "pressure"),),
        samples=("pressure",),
    ),
    "ResctrlCollector": Topic("exports cache use", asked=lambda _: True, needs=(_RESCTRL,), samples=("resctrl",)),
}
