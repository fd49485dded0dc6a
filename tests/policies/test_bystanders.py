"""A mid pod under suppression, beside a batch pod that requests 2000m. test_cpu_suppress.py has the other pods."""

import pytest

from cgroups.knobs import CPU_WEIGHT
from koordlet.model.usage import Wait
from koordlet.policies.cpu_suppress import decide, work_out_budget
from koordlet.testing import container, pod
from tests.support.builders import cgroup_of, wished
from tests.support.suppressing import PROXY, WEB, scene

STREAM = pod("stream", container(mid_cpu=3000))


@pytest.mark.parametrize(("cores", "millicores"), [(1, 1600), (3, 3100)])
def test_a_mid_pod_has_room_to_grow_up_to_its_limit(cores, millicores):
    assert work_out_budget(scene((WEB, 15), (STREAM, cores))).millicores == millicores


def test_a_starved_mid_pod_gets_three_times_the_weight_that_another_does():
    waits = {cgroup_of(each): Wait(400_000, 10_000) for each in (PROXY, STREAM)}

    outcome = decide(scene((PROXY, 0), (STREAM, 1), waits=waits), None)

    assert wished(outcome, CPU_WEIGHT) == {"proxy": 5120, "stream": 3 * 5120}
