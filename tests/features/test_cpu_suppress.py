"""BECPUSuppress: the budget, and the quota or the CPUs that it becomes."""

import pytest
from msgspec.structs import replace

from cgroups.cpulist import parse_cpu_list, render_cpu_list
from cgroups.knobs import CPU_QUOTA_US, CPUS
from koordlet.features.cpu_suppress import calculate_budget, decide, needed_samples
from koordlet.features.cpuset.batch_cpus import pick_cpus
from koordlet.model import samples
from koordlet.model.outcome import MergeOp
from koordlet.model.snapshot import Intervals
from koordlet.model.usage import Cpu
from koordlet.testing import container, pod
from tests.support.builders import NOW_S, V2, snapshot, targeted
from tests.support.suppressing import JOB, PROXY, WEB, scene, sockets

RESERVATION = "node.koordinator.sh/reservation"
SYSTEM_QOS = "node.koordinator.sh/system-qos-resource"
IN_TIER = {"base": "KubepodsBesteffort", "relativePath": "app"}


def pinned(qos, cpuset, cores):
    annotations = {"scheduling.koordinator.sh/resource-status": {"cpuset": cpuset}}
    return pod(qos.lower(), container(cpu=cores, memory="1Gi"), qos=qos, annotations=annotations), 0


def quota(outcome):
    return targeted(outcome, CPU_QUOTA_US)["@besteffort"]


def sets(outcome):
    return {place: render_cpu_list(mask) for place, mask in targeted(outcome, CPUS).items()}


# 70% of 20 CPUs is 14, and the service uses 8.
@pytest.mark.parametrize(
    ("given", "millicores"),
    [
        pytest.param({"system": 2}, 4000, id="the batch pod's own use is not held against it"),
        pytest.param({"system": 2, "least": 60}, 12_000, id="the minimum"),
        pytest.param({"system": 2, "least": 10}, 4000, id="a minimum that is met"),
        pytest.param({"system": 2, "allocatable": {"cpu": 17}}, 3000, id="the kubelet reserves more than is used"),
        pytest.param({"system": 2, "allocatable": {"cpu": 19}}, 4000, id="the kubelet reserves less than is used"),
        pytest.param({"annotations": {RESERVATION: {"resources": {"cpu": "2500m"}}}}, 3500, id="reserved amount"),
        pytest.param({"annotations": {RESERVATION: {"reservedCPUs": "0-2"}}}, 3000, id="reserved CPUs"),
        pytest.param({"system": 9}, -3000, id="overloaded"),
    ],
)
def test_the_budget(given, millicores):
    assert calculate_budget(scene((WEB, 8), **given)).millicores == millicores


@pytest.mark.parametrize(
    ("application", "millicores"),
    [
        pytest.param({"qos": "BE", "cgroupPath": IN_TIER}, 5000, id="BE in the tier"),
        pytest.param({"qos": "BE"}, 4000, id="BE elsewhere"),
        pytest.param({"qos": "LS", "cgroupPath": IN_TIER}, 4000, id="LS in the tier"),
    ],
)
def test_a_host_application_that_uses_one_core(application, millicores):
    budget = calculate_budget(scene((WEB, 8), system=1, applications=[{"name": "app", **application}]))

    assert budget.millicores == millicores


def test_the_reason_and_the_figures_carry_the_numbers():
    outcome = decide(scene((WEB, 8), system=2), None)

    assert [target.reason for target in outcome.targets] == ["70% of 20000m - services 8000m - system 2000m = 4000m"]
    assert [gauge.value for gauge in outcome.gauges] == [4, 10, 2]


# Half of 80 CPUs, less the system. 1% of the node is 80000 µs, and a step 800000.
@pytest.mark.parametrize(
    ("system", "now_milli", "quota_us"),
    [
        pytest.param(20, 10_000, 1_800_000, id="a rise is a tenth of the node"),
        pytest.param(20, 19_800, 1_980_000, id="a small change is not made"),
        pytest.param(20, 24_000, 2_000_000, id="a cut is immediate"),
        pytest.param(20, None, 2_000_000, id="from unlimited"),
        pytest.param(39.999, None, 2000, id="never below the floor"),
        pytest.param(50, 100, 2000, id="the floor is reached through the dead band"),
        pytest.param(39.5, None, 50_000, id="no dead band from unlimited"),
    ],
)
def test_the_quota(system, now_milli, quota_us):
    assert quota(decide(scene(cpus=80, percent=50, system=system, quota_milli=now_milli), None)) == quota_us


@pytest.mark.parametrize("collect_s", [1, 5])
def test_only_new_samples_make_a_step_upward(collect_s):
    every = Intervals(collect_s=collect_s)
    first = decide(scene(quota_milli=1000, intervals=every), None)
    again = decide(scene(intervals=every), first.state)
    later = decide(scene(intervals=every, now_s=NOW_S + collect_s), again.state)

    assert [quota(each) for each in (first, again, later)] == [300_000, 300_000, 500_000]


def test_off_asks_for_nothing_and_samples_nothing():
    off = snapshot(JOB)
    outcome = decide(off, decide(scene(), None).state)

    assert (outcome.targets, outcome.undecided, needed_samples(off)) == ((), False, set())


@pytest.mark.parametrize("lack", [{"pods": ()}, {"now_s": NOW_S + 60}], ids=["no pods", "stale samples"])
def test_without_pods_or_samples_nothing_changes(lack):
    earlier, blind = decide(scene(), None), replace(scene(system=9), **lack)

    assert decide(blind, earlier.state).targets == earlier.targets
    assert decide(blind, None).undecided


@pytest.mark.parametrize(
    ("cpus", "held", "count", "picked"),
    [
        pytest.param(sockets(2), "", 3, "0-1,4", id="two sockets"),
        pytest.param(sockets(4), "", 5, "0-1,4-5,8", id="four sockets"),
        pytest.param(sockets(2), "0-3", 4, "0-1,4-5", id="LSR gives its share"),
        pytest.param(sockets(2)[1:], "", 2, "4-5", id="the larger socket first"),
        pytest.param(sockets(1), "0", 9, "0-3", id="more than there are"),
        pytest.param([Cpu(n, n % 4, 0, 0) for n in range(8)], "", 3, "0-1,4", id="siblings far apart"),
        pytest.param([Cpu(n, n, 0, n // 4) for n in range(8)], "", 4, "0-1,4-5", id="two NUMA nodes, no siblings"),
    ],
)
def test_the_pick(cpus, held, count, picked):
    assert render_cpu_list(pick_cpus(cpus, parse_cpu_list(held), count)) == picked


# Half of 8 CPUs less 1.5 is 2500m, so 3 CPUs.
@pytest.mark.parametrize(
    ("pods", "given", "picked"),
    [
        pytest.param([], {}, "0-1,4", id="the budget is rounded up"),
        pytest.param([], {"system": 8}, "0-1", id="at least two"),
        pytest.param([], {"system": 0, "cpu_count": 2}, "0-1,4", id="a rise is a tenth of the node"),
        pytest.param([pinned("LSR", "0,6", 2), pinned("LSE", "7", 1)], {}, "2-4", id="LSR and LSE"),
        pytest.param([pinned("LSE", "0-6", 7)], {}, "7", id="a pool smaller than asked"),
        pytest.param([pinned("LSE", "0-6", 1)], {}, "0-1,4", id="more CPUs than the pod requests"),
        pytest.param([pinned("LS", "0-1", 2)], {}, "0-1,4", id="LS holds none"),
        pytest.param([], {"annotations": {RESERVATION: {"reservedCPUs": "0"}}}, "1,4-5", id="reserved"),
        pytest.param([], {"annotations": {SYSTEM_QOS: {"cpuset": "0-3"}}}, "4-6", id="the system's"),
        pytest.param(
            [], {"annotations": {SYSTEM_QOS: {"cpuset": "0-3", "cpusetExclusive": False}}}, "0-1,4", id="not exclusive"
        ),
    ],
)
def test_the_tiers_cpus(pods, given, picked):
    outcome = decide(scene(*pods, **{"cpus": 8, "percent": 50, "system": 1.5, "policy": "cpuset"} | given), None)

    assert sets(outcome) == {"@besteffort": picked}


@pytest.mark.parametrize(
    "given",
    [{"annotations": {SYSTEM_QOS: {"cpuset": "0-19"}}}, {"kernel": replace(V2, knobs=V2.knobs - {CPUS})}],
    ids=["no eligible CPU", "no controller"],
)
def test_the_quota_stands_in_for_cpus(given):
    outcome = decide(scene(policy="cpuset", **given), None)

    assert (quota(outcome), sets(outcome)) == (1_400_000, {})
    assert [notice.setting for notice in outcome.notices] == ["cpuSuppressPolicy"]


def test_a_change_of_policy_waits_until_the_cpus_have_been_read():
    earlier, changed = decide(scene(), None), scene(policy="cpuset")
    changed.usage.processors = None
    del changed.usage.rounds[samples.PROCESSORS]

    outcome = decide(changed, earlier.state)

    assert (outcome.targets, outcome.notices) == (earlier.targets, ())


@pytest.mark.parametrize(
    ("manager", "picked"),
    [
        pytest.param({"pinning": True, "shared": 0b11111100}, "4-5", id="static"),
        pytest.param({"pinning": None}, "0-1", id="unknown"),
    ],
)
def test_a_cpu_manager_leaves_only_containers_to_narrow(manager, picked):
    outcome = decide(scene((WEB, 8), cpus=8, policy="cpuset", **manager), None)

    assert (sets(outcome), outcome.targets[0].op) == ({"job/main": picked}, MergeOp.AT_MOST)


def test_under_the_static_manager_a_step_starts_from_the_last_pick():
    static = {"policy": "cpuset", "pinning": True, "cpu_count": 20}
    low = decide(scene(system=14, **static), None)
    next_round = decide(scene(now_s=NOW_S + 1, **static), low.state)

    assert [targeted(each, CPUS)["job/main"].bit_count() for each in (low, next_round)] == [2, 4]


def test_other_pods_in_the_tier_get_their_room_at_once():
    """4 cores and a half as much again, plus 100m."""
    squeezed = {"system": 16, "quota_milli": 20, "cpu_count": 2}

    assert quota(decide(scene((PROXY, 4), **squeezed), None)) == 610_000
    assert targeted(decide(scene((PROXY, 4), policy="cpuset", **squeezed), None), CPUS)["@besteffort"].bit_count() == 7


def test_batch_containers_cpus_are_sampled_only_for_suppression_by_cpus():
    by_cpus = scene(policy="cpuset")
    assert (samples.BEST_EFFORT in needed_samples(scene()), samples.BEST_EFFORT in needed_samples(by_cpus)) == (
        False,
        True,
    )

    del by_cpus.usage.rounds[samples.BEST_EFFORT]  # as just after a change of policy

    assert decide(by_cpus, None).undecided
