"""On the chart's defaults for memory, a service grows within its request into memory that a Job was lent."""

import json
import time
from contextlib import contextmanager, nullcontext
from pathlib import Path

import pytest
from kubernetes.utils import parse_quantity

from tests.e2e import workloads
from tests.e2e.agent import NAMESPACE, set_config
from tests.e2e.memory_load import STEP
from tests.e2e.shell import LAB, apply, attempt, eventually, get, kubectl, run
from tests.e2e.workloads import MIB, container, pod

LOAD = Path(__file__).with_name("memory_load.py").read_text()
HELD_MIB, GROWTH_MIB = 1500, 2400  # of the guest's 3,900, of which the system uses about 500
RESERVE_MIB = 768
# An emulated node is so busy that the default threshold leaves it CPU to lend only now and then.
ENOUGH_CPU = {"cpuReclaimThresholdPercent": 300, "batchCPUThresholdPercent": 100}
MID = {"midReclaimMode": "static", "midStaticCPUReservedPercent": 5, "midStaticMemoryReservedPercent": 45}
BUDGET = {
    "apiVersion": "policy/v1",
    "kind": "PodDisruptionBudget",
    "metadata": {"name": "victim"},
    "spec": {"minAvailable": 1, "selector": {"matchLabels": {"job-name": "victim"}}},
}
# The pod's resources, what it holds, and what stands in the way of its eviction.
CASES = [
    ("batch", "heap", None),
    ("mid", "heap", None),
    ("batch", "heap", "budget"),
    ("batch", "heap", "outage"),
    ("batch", "heap", "stall"),
    ("batch", "dirty", None),
    ("batch", "tmpfs", None),
]


def load(resources, *arguments, **more):
    command = ["python3", "-IS", "-c", LOAD, *map(str, arguments)]
    return container("main", resources, image="localhost/koordlet:lab", command=command, **more)


def job(resource, kind):
    """Any failure of its own ends it, and a disruption does not."""
    cpu, memory = f"kubernetes.io/{resource}-cpu", f"kubernetes.io/{resource}-memory"
    resources = {"requests": {cpu: "20"}, "limits": {cpu: "2000", memory: f"{HELD_MIB + 60}Mi"}}
    main = load(resources, kind, HELD_MIB, volumeMounts=[{"name": "data", "mountPath": "/data"}])
    volumes = [{"name": "data", "emptyDir": {"medium": "Memory" if kind == "tmpfs" else ""}}]
    more = {"restartPolicy": "Never", "priorityClassName": "koord-batch", "terminationGracePeriodSeconds": 600}
    rule = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}
    template = {"spec": pod("victim", main, volumes=volumes, **more)["spec"]}
    spec = {"backoffLimit": 0, "podFailurePolicy": {"rules": [rule]}, "template": template}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "victim"}, "spec": spec}


def victims():
    return get("pods", "-l", "job-name=victim")["items"]


def await_line(name, line):
    def has_said():
        assert line in kubectl("logs", name).split()

    eventually(has_said, 90)


def start_victim(node, resource, kind, *, trusted=False):
    rules = [{"namespaces": ["default"], "default": "allow"}]
    own = {"koordlet-config": {"clusterStrategy": {"annotationRules": rules}}} if trusted else {}
    set_config({"colocation-config": ENOUGH_CPU | (MID if resource == "mid" else {}), **own})

    def is_offered():
        offered = node.object()["status"]["allocatable"]
        assert parse_quantity(offered[f"kubernetes.io/{resource}-memory"]) > (HELD_MIB + 60) * MIB
        assert parse_quantity(offered[f"kubernetes.io/{resource}-cpu"]) >= 100

    eventually(is_offered, 240)
    time.sleep(1)  # an emulated kubelet hears of the figure later than the scheduler, and would reject the pod
    apply(job(resource, kind))
    victim = eventually(lambda: victims()[0])["metadata"]
    await_line(victim["name"], "holding")
    return victim


def end_victim(node):
    """The kubelet would sit out the whole of a grace period that has begun."""
    node.sh(f"pkill -9 -f '(heap|dirty|tmpfs) {HELD_MIB}$' || true")


def start_grower(mebibytes, mb_per_s):
    resources = {"requests": {"cpu": "200m", "memory": f"{mebibytes + 32}Mi"}}
    apply(pod("grower", load(resources, "heap", mebibytes, mb_per_s), restartPolicy="Never"))
    await_line("grower", "waiting")
    return eventually(lambda: workloads.main_status("grower")["containerID"]).partition("://")[2]


def grow(node, container_id):
    """The seconds at which each step was done. It needs no API server."""
    log = f"/var/log/containers/*{container_id}.log"
    node.sh(f"kill -USR1 $(cat /run/containerd/io.containerd.runtime.v2.task/k8s.io/{container_id}/init.pid)")
    node.sh(f"timeout 150 sh -c 'until grep -q holding {log}; do sleep 2; done'")
    return json.loads(node.sh(f"grep -o '\\[.*' {log}"))


@contextmanager
def outage():
    run(LAB / "control-plane.sh", "outage")
    try:
        yield
    finally:
        run(LAB / "control-plane.sh", "up", "--full")


@contextmanager
def stalled_agent(node):
    """As under the limit on kubepods, but for certain. Only the killer process is left."""
    time.sleep(3)  # for the order to name the victim, and to count the service's request
    agent = node.sh("ps -o ppid= -p $(pgrep -of '[k]iller_process.py')").strip()
    node.sh(f"kill -STOP {agent}")
    try:
        yield
    finally:
        node.sh(f"kill -CONT {agent}")


@contextmanager
def slow_disk(node, victim):
    """Or the cache would be clean long before anybody needed it. v1 cannot throttle writeback."""
    if node.cgroup == "v2":
        folder = f"$(find /sys/fs/cgroup -type d -name '*{victim['uid'][-12:]}*')"
        node.sh(f"echo $(cat /sys/block/nvme0n1/dev) wbps={20 * MIB} >{folder}/io.max")
    time.sleep(10)
    yield int(node.sh("grep ^Dirty: /proc/meminfo").split()[1]) // 1024


@pytest.fixture(scope="module")
def non_batch_pod(node):
    """A BestEffort service, which the OOM killer likes as much as a batch pod."""
    workloads.start(pod("bystander", container("main", {})))
    yield
    workloads.delete("bystander")


@pytest.fixture(autouse=True)
def _nothing_else_is_harmed(request, node, stock, non_batch_pod):
    def health():
        [ready] = [each for each in node.object()["status"]["conditions"] if each["type"] == "Ready"]
        containers = [workloads.main_status("bystander")["containerID"], stock.status()["containerID"]]
        return ready["status"], ready["lastTransitionTime"], containers

    node.sh("dmesg --clear")
    before = health()
    yield
    kernel_log = node.sh("dmesg")
    kubectl("delete", "job,pdb", "victim", "--ignore-not-found", "--cascade=orphan")
    end_victim(node)
    kubectl("delete", "pods", "-l", "job-name=victim", "--grace-period=1", "--timeout=60s")
    workloads.delete("grower")
    kubectl("-n", NAMESPACE, "delete", "configmap", "slo-controller-config", "--ignore-not-found")
    assert "global_oom" not in kernel_log, kernel_log
    assert health() == before
    if "tmpfs" in request.node.name:  # or it would offer no batch memory for 5 minutes
        stock.replace()


def job_saw_a_disruption(victim):
    def is_replaced():
        assert [each for each in victims() if each["metadata"]["uid"] != victim["uid"]]

    eventually(is_replaced, 45)
    assert "failed" not in get("job", "victim")["status"]


def test_a_victim_has_its_own_grace_period_while_memory_allows(node, stock):
    if node.cgroup == "v1":
        pytest.skip("on this kernel's v1 the victim goes before the shortage, with a short grace period")
    victim = start_victim(node, "batch", "heap")
    used, total = node.memory()

    grow(node, start_grower((total - used) // MIB - RESERVE_MIB + 100, 200))

    def is_terminating():
        assert get("pod", victim["name"])["metadata"]["deletionGracePeriodSeconds"] == 600

    eventually(is_terminating, 30)
    time.sleep(15)
    is_terminating()
    assert attempt("kubectl", "exec", victim["name"], "--", "true").returncode == 0


@pytest.mark.parametrize("mb_per_s", [100, 1000])
@pytest.mark.parametrize(("resource", "kind", "obstacle"), CASES)
def test_the_job_gives_way(node, stock, report, resource, kind, obstacle, mb_per_s):
    if obstacle == "stall":
        # An emulated killer process takes about 2 s, and on v1 nothing holds the service back meanwhile.
        if mb_per_s != (1000 if node.cgroup == "v2" else 100):
            pytest.skip("it runs at the other rate")
    elif mb_per_s == 100 and node.mode != "v2-systemd" and (resource, kind, obstacle) != CASES[0]:
        pytest.skip("one mode is enough for the slower rate")
    victim = start_victim(node, resource, kind, trusted=obstacle == "stall")
    if obstacle == "stall":  # this rules out an early eviction
        kubectl("annotate", "pod", victim["name"], "koordinator.sh/eviction-policy=[]")
    if obstacle == "budget":
        apply(BUDGET)
        kubectl("wait", "pdb/victim", "--for=jsonpath={.status.currentHealthy}=1")
    # Dirty cache is a fifth of what is free, so the service must take nearly all to run into it.
    used, total = node.memory()
    growth_mib = (total - used) // MIB - 200 if kind == "dirty" else GROWTH_MIB
    grower = start_grower(growth_mib, mb_per_s)

    with (
        slow_disk(node, victim) if kind == "dirty" else nullcontext() as dirty_mib,
        outage() if obstacle == "outage" else nullcontext(),
        stalled_agent(node) if obstacle == "stall" else nullcontext(),
    ):
        times = grow(node, grower)

    steps = [later - earlier for earlier, later in zip([0, *times], times, strict=False)]
    first_gb_s = times[10**9 // STEP]
    report(
        f"{resource}, {kind}{f' ({dirty_mib} MiB)' if dirty_mib else ''}, {obstacle or 'evictable'}, {mb_per_s} MB/s: "
        f"the first GB took {first_gb_s:.1f} s, all {growth_mib} MiB {times[-1]:.1f} s, "
        f"the slowest step {max(steps):.1f} s"
    )
    if kind == "dirty":  # without its cache it fits under any limit, so it may live on
        end_victim(node)
    if obstacle != "stall":  # a stopped agent cannot tell the API server before the kubelet does
        job_saw_a_disruption(victim)
    assert workloads.main_status("grower")["state"].keys() == {"running"}
