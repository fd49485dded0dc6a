"""CPUSetAllocator: holds pods to the CPUs that koord-scheduler gave them, and the others to what is left."""

from collections.abc import Iterator

from cgroups.cpulist import cpus_in, parse_cpu_list, render_cpu_list
from cgroups.knobs import CPU_QUOTA_US, CPUS, UNLIMITED
from koordlet.api.classes import KubeQos, Qos
from koordlet.api.names import CPU, RESOURCE_STATUS
from koordlet.api.notices import Notice
from koordlet.model.applications import own_cgroups
from koordlet.model.snapshot import PodView, Snapshot
from koordlet.model.usage import Processors, Sample
from koordlet.model.wishes import Figure, How, Outcome, Wish
from koordlet.policies.cpu_pools import Pools, work_out_pools

BATCH_POOLS_GATE = "BECPUManager"
LIFTS_QUOTA = "UnsetCPUQuota"  # open unless --disable-unset-cpu-quota is given
_SYSTEM_PRIORITY = 2_000_000_000


def needs(snapshot: Snapshot) -> Sample:
    return Sample.PROCESSORS if snapshot.topology_served or _anything_placed(snapshot) else Sample.NOTHING


def decide(snapshot: Snapshot, _state: None) -> Outcome:
    processors = snapshot.usage.processors
    if not needs(snapshot):
        return Outcome()
    if processors is None:
        return Outcome(waiting=True, undecided=True)
    pools = work_out_pools(snapshot, processors)
    figures = tuple(_figures(snapshot, pools))
    if not _anything_placed(snapshot):
        return Outcome(figures=figures)
    if CPUS not in snapshot.kernel.knobs:
        message = f"pods are not held to their CPUs, which needs {CPUS.needs}"
        return Outcome(notices=(Notice("UnsupportedSetting", message, setting=CPUS.name),), figures=figures)

    found = [each for pod in snapshot.pods for each in _place(snapshot, pod, processors, pools)]
    for cgroup, application in own_cgroups(snapshot).items():
        if application.qos == Qos.LS and pools.shared not in (0, processors.every):
            found.append(
                Wish(cgroup, CPUS, pools.shared, "an LS host application runs in the shared pool", How.AT_MOST)
            )
    if not pools.shared:
        found.append(Notice("InvalidSetting", "no CPU is left to share, so pods without their own are not held to any"))
    wishes = tuple(each for each in found if isinstance(each, Wish))
    return Outcome(wishes, notices=tuple(each for each in found if isinstance(each, Notice)), figures=figures)


def at_creation(snapshot: Snapshot, pod: PodView) -> Iterator[Wish]:
    """A quota that is lifted a moment later does no harm, so that is left to the tick."""
    processors = snapshot.usage.processors
    if processors and CPUS in snapshot.kernel.knobs and _anything_placed(snapshot):
        found = _place(snapshot, pod, processors, work_out_pools(snapshot, processors))
        yield from (each for each in found if isinstance(each, Wish) and each.knob is CPUS)


def _anything_placed(snapshot: Snapshot) -> bool:
    settings = snapshot.settings
    if settings.reservation.amount(CPU) or settings.system_cpus.cpuset:
        return True
    return any(pod.annotations.placement.cpus or pod.annotations.placement.numa_nodes for pod in snapshot.pods)


def _place(snapshot: Snapshot, pod: PodView, processors: Processors, pools: Pools) -> Iterator[Wish | Notice]:
    own, given = pod.annotations.placement.cpus, processors.given.get(pod.pod.metadata.uid)
    cgroups = [cgroup for cgroup in pod.owners if cgroup != pod.cgroup]
    cause = ""
    if own and given and given != own:
        cause = f"the kubelet has pinned the pod to {render_cpu_list(given)}"
    elif absent := own & ~processors.every:
        cause = f"pods cannot use CPUs {render_cpu_list(absent)}"
    if cause:
        message = f"annotation {RESOURCE_STATUS} names CPUs {render_cpu_list(own)} and is ignored, as {cause}"
        yield Notice("InvalidSetting", message, pod.subject)
    if given or _is_the_agent(pod):
        return
    if own and not cause:
        reason = f"the scheduler gave it CPUs {render_cpu_list(own)}"
        yield from (Wish(cgroup, CPUS, own, reason) for cgroup in cgroups)
        if LIFTS_QUOTA in snapshot.gates and pod.account.labelled_qos in (Qos.LSE, Qos.LSR, None):
            reason = f"{reason}, which bound it without a quota"
            yield from (Wish(cgroup, CPU_QUOTA_US, UNLIMITED, reason) for cgroup in pod.owners)
        return
    cpus, reason = _pool(snapshot, pod, processors, pools)
    # Where the kubelet holds it to these CPUs anyway, the file stays the kubelet's.
    if cpus and processors.shared & ~cpus:
        yield from (Wish(cgroup, CPUS, cpus, reason, How.AT_MOST) for cgroup in cgroups)


def _pool(snapshot: Snapshot, pod: PodView, processors: Processors, pools: Pools) -> tuple[int, str]:
    """The first rule that fits. No CPUs means no write."""
    account, nodes = pod.account, pod.annotations.placement.numa_nodes
    managed = BATCH_POOLS_GATE in snapshot.gates
    pool, name = (pools.batch, "batch pool") if account.batch and managed else (pools.shared, "shared pool")
    if nodes and (managed or not account.batch):
        near = pool & sum(1 << cpu.id for cpu in processors.cpus if cpu.numa_node in nodes)
        if near:
            return near, f"the {name} of NUMA node {', '.join(map(str, sorted(nodes)))}"
    if account.qos is Qos.SYSTEM and snapshot.settings.system_cpus.cpuset:
        return parse_cpu_list(snapshot.settings.system_cpus.cpuset) & processors.every, "the node's system CPUs"
    if account.qos is not Qos.LS and account.kube_qos is KubeQos.BEST_EFFORT:
        return (pools.batch, "the batch pool") if managed else (0, "")
    if processors.pinning and account.labelled_qos is not Qos.LS and not (account.batch and managed):
        return 0, ""
    return pool, f"the {name}: {pool.bit_count()} of {len(processors.cpus)} CPUs are neither held nor reserved"


def _is_the_agent(pod: PodView) -> bool:
    """With nsdelegate, the kernel refuses a container's writes to its own cgroup."""
    named = pod.pod.metadata.labels.get("app.kubernetes.io/name") == "koordlet"
    return named and pod.pod.spec.priority >= _SYSTEM_PRIORITY


def _figures(snapshot: Snapshot, pools: Pools) -> Iterator[Figure]:
    for prefix, name, cpus in (("cpuset", "shared", pools.shared), ("cpuset_be", "batch", pools.batch)):
        yield Figure(f"{prefix}_share_pool_cpu_cores", f"CPUs in the {name} pool", cpus.bit_count())
        for cpu in cpus_in(cpus) if "PerCPUMetric" in snapshot.gates else ():
            yield Figure(f"{prefix}_share_pool_info", f"1 for each CPU in the {name} pool", 1, {"cpu": str(cpu)})
