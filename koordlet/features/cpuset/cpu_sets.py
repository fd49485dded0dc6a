"""CPUSetAllocator: holds pods to the CPUs that koord-scheduler gave them, and the others to what is left."""

from collections.abc import Iterator

from msgspec.structs import replace

from cgroups.cpulist import cpus_in, parse_cpu_list, render_cpu_list
from cgroups.knobs import CPU_QUOTA_US, CPUS, UNLIMITED
from koordlet.api.classes import KubeQos, Priority, Qos
from koordlet.api.documents import Document
from koordlet.api.errors import none_of, quoted
from koordlet.api.names import CPU, RESOURCE_STATUS
from koordlet.api.notices import Notice, Reason, annotation_field
from koordlet.api.own_pod import is_the_agent
from koordlet.api.placement import UNPLACED
from koordlet.api.settings import Settings
from koordlet.features.common import origins, requirements
from koordlet.features.cpuset.cpu_pools import Pools, calculate_pools, given_by_kubelet, pin_conflict
from koordlet.model import samples
from koordlet.model.applications import cgroup_of, own_cgroups
from koordlet.model.feature import Feature, Gate, PodInaction, Privilege
from koordlet.model.outcome import GaugeSample, MergeOp, Outcome, Target
from koordlet.model.snapshot import PodView, Snapshot
from koordlet.model.usage import Processors

GATE = "CPUSetAllocator"
BATCH_POOLS_GATE = "BECPUManager"
SUPPRESSION_GATE = "BECPUSuppress"
LIFTS_QUOTA = "UnsetCPUQuota"  # open unless --disable-unset-cpu-quota is given
_UNPINNED = "it has no CPUs of its own, and none need be kept from it"
_PINS_UNKNOWN = Notice(
    Reason.UNSUPPORTED_SETTING,
    f"no pod is pinned by its annotation {RESOURCE_STATUS}, as the kubelet's own pins are unknown",
    remedy="Mount the folder with its cpu_manager_state at --var-lib-kubelet-dir.",
    setting=RESOURCE_STATUS,
)


def needed_samples(snapshot: Snapshot) -> samples.SampleKeys:
    if any(pod.annotations.placement.cpus for pod in snapshot.pods):
        return {samples.PROCESSORS, samples.FOREIGN_CPUS}
    needed = snapshot.topology_served or _anything_placed(snapshot) or snapshot.lends
    return {samples.PROCESSORS} if needed else samples.NOTHING


def decide(snapshot: Snapshot, _state: None) -> Outcome:
    processors = snapshot.usage.processors
    if not needed_samples(snapshot):
        return Outcome()
    if processors is None:
        return Outcome(waiting=True, undecided=True)
    pools = calculate_pools(snapshot, processors)
    gauges = tuple(_gauges(snapshot, pools))
    if not _anything_placed(snapshot):
        apart = _keeps_batch_apart(snapshot, processors, pools)
        lent = (pod for pod in snapshot.pods if apart and pod.account.batch)
        placed_batch = (each for pod in lent for each in _place(snapshot, pod, processors, pools))
        return Outcome(tuple(each for each in placed_batch if isinstance(each, Target)), gauges=gauges)
    if CPUS not in snapshot.kernel.knobs:
        message = f"pods are not held to their CPUs, which needs {CPUS.needs}"
        return Outcome(notices=(Notice(Reason.UNSUPPORTED_SETTING, message, setting=CPUS.name),), gauges=gauges)

    found = [each for pod in snapshot.pods for each in _place(snapshot, pod, processors, pools)]
    if pools.shared not in (0, processors.every):
        found += _place_applications(snapshot, pools.shared)
    if processors.pinning is None and any(pod.annotations.placement.cpus for pod in snapshot.pods):
        found.append(_PINS_UNKNOWN)
    elif processors.pinning is None:  # any pod may name a NUMA node, so that is no fault of the node's
        placed = (pod for pod in snapshot.pods if pod.annotations.placement.numa_nodes)
        found += (replace(_PINS_UNKNOWN, subject=pod.subject, setting="") for pod in placed)
    if not pools.shared:
        message = "no CPU is left to share, so pods without their own are not held to any"
        found.append(Notice(Reason.INVALID_SETTING, message))
    targets = tuple(each for each in found if isinstance(each, Target))
    return Outcome(targets, notices=tuple(each for each in found if isinstance(each, Notice)), gauges=gauges)


def on_create(snapshot: Snapshot, pod: PodView) -> Iterator[Target]:
    """Yield a new container's cpuset. A quota that is lifted a moment later does no harm, so the tick does that."""
    processors = snapshot.usage.processors
    if not processors or CPUS not in snapshot.kernel.knobs:
        return
    pools = calculate_pools(snapshot, processors)
    if _anything_placed(snapshot) or (pod.account.batch and _keeps_batch_apart(snapshot, processors, pools)):
        found = _place(snapshot, pod, processors, pools)
        yield from (each for each in found if isinstance(each, Target) and each.knob is CPUS)


def _keeps_batch_apart(snapshot: Snapshot, processors: Processors, pools: Pools) -> bool:
    """Return whether the node lends, and the kernel or the kubelet has set aside CPUs on which batch work could run."""
    return snapshot.lends and CPUS in snapshot.kernel.knobs and bool(processors.shared & ~pools.batch)


def _suppressed_by_cpuset(snapshot: Snapshot) -> bool:
    config = snapshot.settings.spec.thresholds
    return config.enable and config.cpu_suppress_policy == "cpuset" and SUPPRESSION_GATE in snapshot.gates


def _anything_placed(snapshot: Snapshot) -> bool:
    settings = snapshot.settings
    services = any(application.qos == Qos.LS for application in settings.spec.host_applications)
    by_operator = settings.reservation.amount(CPU) or settings.system_cpus.cpuset or services
    return bool(by_operator) or BATCH_POOLS_GATE in snapshot.gates or any(map(_is_annotated, snapshot.pods))


def _place(snapshot: Snapshot, pod: PodView, processors: Processors, pools: Pools) -> Iterator[Target | Notice]:
    placement = UNPLACED if processors.pinning is None else pod.annotations.placement
    own = placement.cpus
    if own and (cause := pin_conflict(snapshot, pod, processors)):
        message = f"annotation {RESOURCE_STATUS} names CPUs {render_cpu_list(own)} and is ignored, as {cause}"
        yield Notice(Reason.INVALID_SETTING, message, pod.subject, field=annotation_field(RESOURCE_STATUS))
        own = 0
    if given_by_kubelet(pod, processors) or is_the_agent(pod.pod):
        return
    cgroups = [cgroup for cgroup in pod.owners if cgroup != pod.cgroup or cgroup == pod.guest]
    if own:
        reason = f"the scheduler gave it CPUs {render_cpu_list(own)}"
        yield from (Target(cgroup, CPUS, own, reason, MergeOp.AT_MOST) for cgroup in cgroups)
        if LIFTS_QUOTA in snapshot.gates and pod.account.labelled_qos in (Qos.LSE, Qos.LSR, None):
            reason = f"{reason}, which bound it without a quota"
            yield from (Target(cgroup, CPU_QUOTA_US, UNLIMITED, reason) for cgroup in pod.owners)
        return
    cpus, reason = _pool(snapshot, pod, processors, pools)
    nodes = placement.numa_nodes
    if nodes and (not pod.account.batch or BATCH_POOLS_GATE in snapshot.gates):
        pool, name = (pools.batch, "batch") if pod.account.batch else (pools.shared, "shared")
        if near := [cpu for cpu in processors.cpus if cpu.numa_node in nodes and pool >> cpu.id & 1]:
            numbers = ", ".join(map(str, sorted({cpu.numa_node for cpu in near})))
            cpus, reason = sum(1 << cpu.id for cpu in near), f"the {name} pool of NUMA node {numbers}"
        else:
            message = f"annotation {RESOURCE_STATUS} is ignored, as its NUMA nodes have no CPU in the {name} pool"
            yield Notice(Reason.INVALID_SETTING, message, pod.subject, field=annotation_field(RESOURCE_STATUS))
    # Where the kubelet holds it to these CPUs anyway, the file stays the kubelet's.
    if cpus and processors.shared & ~cpus:
        yield from (Target(cgroup, CPUS, cpus, reason, MergeOp.AT_MOST) for cgroup in cgroups)


def _pool(snapshot: Snapshot, pod: PodView, processors: Processors, pools: Pools) -> tuple[int, str]:
    """Return the pod's pool by the first rule that fits, and the reason. No CPUs means no write."""
    account, system = pod.account, parse_cpu_list(snapshot.settings.system_cpus.cpuset) & processors.every
    if account.qos is Qos.SYSTEM and system:
        return system, "the node's system CPUs"
    best_effort = account.qos is not Qos.LS and account.kube_qos is KubeQos.BEST_EFFORT
    if (account.batch or best_effort) and BATCH_POOLS_GATE in snapshot.gates:
        return pools.batch, _pool_reason("batch", pools.batch, processors)
    if account.batch and best_effort and not _suppressed_by_cpuset(snapshot):  # which picks from that pool itself
        return pools.batch, _pool_reason("batch", pools.batch, processors)
    if account.batch and not best_effort and (apart := pools.shared & pools.batch):
        return apart, _pool_reason("shared", apart, processors)
    if best_effort or (processors.pinning and account.labelled_qos is not Qos.LS):
        return 0, ""
    return pools.shared, _pool_reason("shared", pools.shared, processors)


def _pool_reason(name: str, pool: int, processors: Processors) -> str:
    return f"the {name} pool: {pool.bit_count()} of {len(processors.cpus)} CPUs are neither held nor reserved"


def _place_applications(snapshot: Snapshot, shared: int) -> Iterator[Target | Notice]:
    writable = own_cgroups(snapshot)
    for application in (each for each in snapshot.settings.spec.host_applications if each.qos == Qos.LS):
        cgroup = cgroup_of(application, snapshot.tiers)
        # Suppression writes the sets in the besteffort tier.
        if cgroup in writable and not cgroup.startswith(f"{snapshot.tiers.best_effort}/"):
            yield Target(cgroup, CPUS, shared, "an LS host application runs in the shared pool", MergeOp.AT_MOST)
        else:
            cause = "it needs a cgroup of its own, outside the besteffort tier"
            message = f"host application {quoted(application.name)} is not held to CPUs: {cause}"
            position = snapshot.settings.spec.host_applications.index(application)
            yield Notice(Reason.INVALID_SETTING, message, field=("hostApplications", position))


def _gauges(snapshot: Snapshot, pools: Pools) -> Iterator[GaugeSample]:
    for prefix, name, cpus in (("cpuset", "shared", pools.shared), ("cpuset_be", "batch", pools.batch)):
        yield GaugeSample(f"{prefix}_share_pool_cpu_cores", f"CPUs in the {name} pool", cpus.bit_count())
        for cpu in cpus_in(cpus) if "PerCPUMetric" in snapshot.gates else ():
            yield GaugeSample(f"{prefix}_share_pool_info", f"1 for each CPU in the {name} pool", 1, {"cpu": str(cpu)})


def _is_annotated(pod: PodView) -> bool:
    return bool(pod.annotations.placement.cpus or pod.annotations.placement.numa_nodes)


def _lint(layer: Document, _settings: Settings) -> Iterator[Notice]:
    for position, application in enumerate(layer.get("hostApplications", ())):
        for key, words in (("qos", tuple(Qos)), ("priority", tuple(Priority))):
            if (word := application.get(key)) and word not in words:
                message = f"has no effect: {none_of(word, words)}"
                yield origins.ineffective(message, ("hostApplications", position, key))


FEATURE = Feature[None](
    name=GATE,
    purpose="holds pods to their CPUs",
    gates=(Gate(GATE, "beta"),),
    options=(Gate(BATCH_POOLS_GATE, changes_meaning=True), Gate("PerCPUMetric"), Gate(LIFTS_QUOTA, "flag")),
    decide=decide,
    interval_s=lambda every: every.hooks_s,
    samples=needed_samples,
    on_create=on_create,
    requests=origins.annotation_requests(GATE, RESOURCE_STATUS, _is_annotated),
    requires=(requirements.cpuset_controller(),),
    privileges=(Privilege(RESOURCE_STATUS, "take CPUs out of the shared pool"),),
    lint=_lint,
    explain_pod=lambda _, pod: PodInaction((), _UNPINNED, requested=_is_annotated(pod)),
)
