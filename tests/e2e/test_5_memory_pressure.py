"""A service grows, and a batch pod gives way: it is evicted or, under a disruption budget, held at its size."""

import itertools
import time

import pytest

from tests.e2e import workloads
from tests.e2e.agent import set_slo
from tests.e2e.shell import apply, eventually, get, kubectl
from tests.e2e.workloads import MIB, SUPPRESSION, batch, container, guard, pod

HELD = 256 * MIB
LIMIT = 320 * MIB
ABOUT_HELD = pytest.approx(HELD, rel=0.06)
# dd keeps its buffer, as nobody reads the pipe.
VICTIM = pod("victim", container("main", batch(1000, LIMIT // MIB), f"dd if=/dev/zero bs={HELD} count=1 | sleep 9999"))
VICTIM["metadata"]["labels"] = {"app": "victim"}
# It grows by files in memory, which an emulated CPU allocates far faster than it fills a heap.
GROWER = pod(
    "grower",
    container(
        "main",
        {"requests": {"cpu": "100m", "memory": "16Mi"}, "limits": {"memory": "3Gi"}},
        volumeMounts=[{"name": "heap", "mountPath": "/heap"}],
    ),
    volumes=[{"name": "heap", "emptyDir": {"medium": "Memory"}}],
)
BUDGET = {
    "apiVersion": "policy/v1",
    "kind": "PodDisruptionBudget",
    "metadata": {"name": "victim"},
    "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "victim"}}},
}
CALM_S = 4


@pytest.fixture(scope="module")
def _gone_afterwards(node):
    yield
    workloads.delete("victim", "grower")


@pytest.fixture
def victim(node, agent, _gone_afterwards):
    """Its uid, once it holds its memory. Whatever happens to it, nothing is OOM-killed and the others run on."""

    def holds():
        cgroups = node.cgroups()
        assert cgroups.anonymous_bytes("victim") >= HELD
        cgroups.expect({"victim": {"memory": LIMIT}})

    def others():
        return node.oom_kills(), [workloads.main_status(name)["containerID"] for name in ("grower", "web", "job")]

    workloads.start(VICTIM, GROWER)
    eventually(holds)
    before = others()
    yield get("pod", "victim")["metadata"]["uid"]
    shrink()
    assert others() == before


def grow_to(node, percent):
    """By the node's own figure: pages that were freed a moment ago may count as used."""
    for step in itertools.count():
        used, total = node.memory()
        lacking = total * percent // 100 - used
        if lacking <= 0:
            return
        kubectl("exec", "grower", "--", "fallocate", "-l", lacking + 16 * MIB, f"/heap/{step}")


def shrink():
    kubectl("exec", "grower", "--", "sh", "-c", "rm -f /heap/*")


def evictions(agent, policy, result):
    return sum(agent.samples("koordlet_evictions_total", policy=policy, result=result))


def is_running():
    assert "deletionTimestamp" not in get("pod", "victim")["metadata"]
    assert workloads.main_status("victim")["ready"]


def await_eviction(agent, uid, policy, counted_before):
    def is_evicted():
        [message] = workloads.events(uid, "evictPodSuccess")
        assert message.startswith(f"evicted by {policy}: ")
        assert kubectl("get", "pod", "victim", "--ignore-not-found") == ""
        return message

    message = eventually(is_evicted)
    assert evictions(agent, policy, "evicted") == counted_before + 1
    freed = agent.metric("koordlet_eviction_figure", pod_name="victim", policy=policy, figure="freed_bytes")
    assert freed == ABOUT_HELD
    return message


def set_threshold_above_use(node):
    """Gives the threshold, once the agent has had it for a while and left the pod alone."""
    used, total = node.memory()
    threshold = used * 100 // total + 5
    set_slo({"resourceUsedThresholdWithBE": SUPPRESSION | {"memoryEvictThresholdPercent": threshold}})
    node.expect({"besteffort": {"quota": 100_000}})
    time.sleep(CALM_S)
    is_running()
    node.cgroups().expect({"victim": {"memory": LIMIT}})
    return threshold


def test_a_disruption_budget_is_honoured_and_the_pod_is_held_instead(node, agent, victim, request, report):
    def budget_holds():
        status = get("pdb", "victim")["status"]
        assert (status["currentHealthy"], status["disruptionsAllowed"]) == (1, 0)

    def is_refused():
        assert any("disruption budget" in message for message in workloads.events(victim, "evictPodFail"))

    apply(BUDGET)
    request.addfinalizer(lambda: kubectl("delete", "pdb", "victim"))
    eventually(budget_holds)
    refused = evictions(agent, "BEMemoryEvict", "refused")

    grow_to(node, set_threshold_above_use(node) + 2)

    eventually(is_refused, 60)
    node.expect({"victim": {"memory": ABOUT_HELD}})
    report(f"under a budget: the limit of 320 MiB was lowered to {node.cgroups().knobs('victim')['memory'] // MIB} MiB")
    assert evictions(agent, "BEMemoryEvict", "refused") > refused

    shrink()

    node.expect({"victim": {"memory": LIMIT}})
    is_running()
    assert node.cgroups().anonymous_bytes("victim") >= HELD


def test_a_growing_service_gets_a_batch_pod_evicted(node, agent, victim, report):
    evicted = evictions(agent, "BEMemoryEvict", "evicted")

    grow_to(node, set_threshold_above_use(node) + 2)

    report(await_eviction(agent, victim, "BEMemoryEvict", evicted))


def test_the_guard_squeezes_and_then_evicts(node, agent, victim, report):
    squeeze = "high" if node.cgroup == "v2" else "soft"
    evicted = evictions(agent, "PressureGuard", "evicted")
    set_slo(guard(memoryReservePercent=40))
    node.expect({"victim": {"idle": 1}})
    time.sleep(CALM_S)
    is_running()

    with node.recording() as history:
        grow_to(node, 62)
        report(await_eviction(agent, victim, "PressureGuard", evicted))
        shrink()
        node.expect({"job": {squeeze: None}})

    assert history.values("victim", squeeze)[:2] == [None, ABOUT_HELD]
    # It has opted out of eviction, but not of this.
    assert history.values("job", squeeze) == [None, 64 * MIB, None]
