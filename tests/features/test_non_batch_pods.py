"""The tier's other pods under suppression, on 20 CPUs, beside a batch pod that requests 2000m."""

import pytest

from cgroups.knobs import CPU_QUOTA_US, CPU_WEIGHT
from koordlet.features.cpu_suppress import calculate_budget, decide
from koordlet.model.usage import Wait
from koordlet.testing import container, pod
from tests.support.builders import NOW_S, cgroup_of, targeted
from tests.support.suppressing import PROXY, WEB, scene

STREAM = pod("stream", container(mid_cpu=3000))


@pytest.mark.parametrize(("cores", "millicores"), [(1, 1600), (3, 3100)])
def test_a_mid_pod_has_room_to_grow_up_to_its_limit(cores, millicores):
    assert calculate_budget(scene((WEB, 15), (STREAM, cores))).millicores == millicores


@pytest.mark.parametrize("non_batch_pod", [PROXY, STREAM], ids=["service", "mid"])
@pytest.mark.parametrize(
    ("wait", "held"),
    [
        pytest.param(Wait(400_000, 10_000, 10**6), {"job/main": 190_000}, id="starved"),
        pytest.param(Wait(50_000, 1000, 10**6), {}, id="a short wait"),
        pytest.param(Wait(400_000, 500_000, 10**6), {}, id="it ran for longer"),
    ],
)
def test_once_one_starves_batch_work_is_held_out_of_its_room(non_batch_pod, wait, held):
    """14 CPUs less the services' 12 are the tier's, and 100m of them the non-batch pod's."""
    first = decide(scene((WEB, 12), (non_batch_pod, 0), waits={cgroup_of(non_batch_pod): wait}), None)
    later = decide(scene((WEB, 12), (non_batch_pod, 0), now_s=NOW_S + 1), first.state)

    assert targeted(first, CPU_QUOTA_US) == targeted(later, CPU_QUOTA_US) == {"@besteffort": 200_000, **held}
    assert targeted(first, CPU_WEIGHT) == {}


@pytest.mark.parametrize("services_cores", [0, 12, 19])
def test_however_many_batch_pods_there_are_a_starved_service_keeps_its_room(services_cores):
    """It uses 200m, so its room is 400m."""
    jobs = [(pod(f"job-{n}", container(batch_cpu=100 + 300 * n)), 1) for n in range(40)]
    waits = {cgroup_of(PROXY): Wait(400_000, 10_000, 10**6)}

    quotas = targeted(decide(scene((WEB, services_cores), (PROXY, 0.2), *jobs, waits=waits), None), CPU_QUOTA_US)

    tier_us = quotas.pop("@besteffort")
    assert (len(quotas), min(quotas.values()) >= 1000) == (41, True)
    assert tier_us - sum(quotas.values()) >= 40_000
