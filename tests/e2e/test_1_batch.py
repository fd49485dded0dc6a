"""With nothing of Koordinator but the agent, a batch pod is scheduled and held to its limits."""

import json
import time

import pytest

from tests.e2e import workloads
from tests.e2e.shell import attempt, eventually, get, kubectl
from tests.e2e.workloads import BATCH_MEMORY, MIB, batch, both, container, pod

# Without a memory limit, dd would end well.
SPIN_THEN_ALLOCATE = "until [ -e /go ]; do :; done; exec dd if=/dev/zero of=/dev/null bs=96M count=1"


def test_batch_memory_is_what_the_node_leaves_idle(node, agent):
    def is_offered():
        status = node.object()["status"]
        capacity = int(status["capacity"]["memory"].removesuffix("Ki")) * 1024
        text = status["allocatable"][BATCH_MEMORY]
        offered = int(text.rstrip("kM")) * {"k": 10**3, "M": 10**6}.get(text[-1], 1)

        # 65% of the node, less what the kubelet, containerd and the agent use.
        assert 100 * MIB < capacity * 0.65 - offered < 1024 * MIB

    eventually(is_offered, 45)  # a raise may wait 30 s


def test_a_batch_pod_is_throttled_and_oom_killed(node, agent, request, report):
    request.addfinalizer(lambda: workloads.delete("hog"))
    hog = container("main", batch(200, 32), SPIN_THEN_ALLOCATE)
    limits = both("hog", quota=20_000, memory=32 * MIB)
    with node.recording() as history:
        workloads.start(pod("hog", hog, restartPolicy="Never", priorityClassName="koord-batch"))
        node.expect(limits)

    lapses = history.lapses(limits)
    pod_limited_at = history.changes["hog", "memory"][-1][0]
    container_seen_at = history.changes["hog/main", "memory"][0][0]
    report(f"new batch pod: limited {container_seen_at - pod_limited_at:.1f} s before its container appeared")
    report(f"new batch pod: a cgroup was without a limit for {max(lapses.values(), default=0):.1f} s")
    assert pod_limited_at <= container_seen_at

    before = node.cgroups()
    time.sleep(5)
    after = node.cgroups()
    periods, throttled = (
        after.counter("hog", "cpu.stat", key) - before.counter("hog", "cpu.stat", key)
        for key in ("nr_periods", "nr_throttled")
    )
    throttled += after.counter("hog/main", "cpu.stat", "nr_throttled")
    throttled -= before.counter("hog/main", "cpu.stat", "nr_throttled")
    cores = (after.cpu_seconds("hog") - before.cpu_seconds("hog")) / (periods * 0.1)
    report(f"a spinning pod with batch-cpu 200 used {cores * 1000:.0f}m")
    assert cores == pytest.approx(0.2, abs=0.05)
    assert throttled > periods / 2

    # The kill may take this command with it.
    attempt("kubectl", "exec", "hog", "--", "touch", "/go")
    ended = eventually(lambda: workloads.main_status("hog")["state"]["terminated"])
    assert (ended["reason"], ended["exitCode"]) == ("OOMKilled", 137)


def test_a_container_after_an_unlimited_init_container_is_bounded_before_it_is_named(node, agent, request, report):
    request.addfinalizer(lambda: workloads.delete("late"))
    late = pod("late", container("main", batch(300, 32)), initContainers=[container("init", {}, "true")])
    # The tenant policy would refuse it.
    binding = get("validatingadmissionpolicybinding", "koordlet-batch-tenants")
    assert "limits" in attempt("kubectl", "apply", "-f", "-", stdin=json.dumps(late)).stderr
    patch = "patch", "validatingadmissionpolicybinding", "koordlet-batch-tenants", "--type=merge", "--patch"
    kubectl(*patch, json.dumps({"spec": {"validationActions": ["Warn"]}}))
    request.addfinalizer(lambda: kubectl(*patch, json.dumps({"spec": binding["spec"]})))
    limits = {"late/main": {"quota": 30_000, "memory": 32 * MIB}}

    with node.recording() as history:
        eventually(lambda: workloads.start(late))
        node.expect(limits)

    lapse_s = max(history.lapses(limits).values(), default=0)
    report(f"after an unlimited init container, without NRI: {lapse_s:.1f} s from the new cgroup to its limits")
    assert lapse_s < 2
