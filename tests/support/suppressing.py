"""A node on which batch work is suppressed."""

from koordlet.model.usage import BestEffort, Cpu, Processors
from koordlet.testing import container, node, pod
from tests.support.builders import NOW_S, cgroup_of, history, snapshot, usage

WEB = pod("web", container(cpu=8), qos="LS")
JOB = pod("job", container(batch_cpu=2000), qos="BE")
PROXY = pod("proxy")


def sockets(count, size=4):
    """Siblings are adjacent."""
    return tuple(Cpu(cpu, cpu - cpu % 2, cpu // size, cpu // size) for cpu in range(count * size))


def scene(*uses, cpus=20, system=0, policy="cfsQuota", percent=70, least=None, **more):
    """`uses` are pairs of a pod and its cores; the batch pod is always there."""
    uses, now_s = ((JOB, 2), *uses), more.pop("now_s", NOW_S)
    thresholds = {"enable": True, "cpuSuppressPolicy": policy, "cpuSuppressThresholdPercent": percent}
    thresholds |= {"cpuSuppressMinPercent": least} if least else {}
    applications = more.pop("applications", ())
    samples = usage(
        now_s=now_s,
        system=history(system, now_s=now_s),
        pods={cgroup_of(each): history(cores, now_s=now_s) for each, cores in uses},
        host_applications={each["name"]: history(1) for each in applications},
        best_effort=BestEffort(quota_milli=more.pop("quota_milli", None), cpu_count=more.pop("cpu_count", None)),
        processors=Processors(sockets(cpus // 4), more.pop("pinning", False), more.pop("shared", 2**cpus - 1)),
        non_batch_pod_waits=more.pop("waits", {}),
    )
    on = node(cpu=cpus, allocatable=more.pop("allocatable", None), annotations=more.pop("annotations", None))
    spec = {"resourceUsedThresholdWithBE": thresholds, "hostApplications": list(applications)}
    return snapshot(*(each for each, _ in uses), spec=spec, on=on, usage=samples, now_s=now_s, **more)
