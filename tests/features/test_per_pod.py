"""A feature that remembers its work for each pod returns the same targets as one that starts afresh."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from koordlet.api.names import NORMALIZATION_RATIO
from koordlet.features import batch_resource
from koordlet.features.common.per_pod import for_each_pod
from koordlet.features.cpu_burst import cpu_burst
from koordlet.features.memory_qos import memory_qos
from koordlet.testing import container, node, pod, snapshot


def spec(percent):
    memory = {"memoryQOS": {"enable": True, "minLimitPercent": percent, "throttlingPercent": percent}}
    burst = {"policy": "auto", "cpuBurstPercent": percent}
    return {"cpuBurstStrategy": burst, "resourceQOSStrategy": {"lsClass": memory, "beClass": memory}}


PODS = snapshot(
    pod("web", container(cpu=2, memory="2Gi", requests={"memory": "1Gi"}), qos="LS"),
    pod("unlimited", container(requests={"memory": "1Gi"}), qos="LS"),
    pod("job", container(batch_cpu=500, batch_memory="1Gi")),
    pod("tiny", container(batch_cpu=2)),
).pods
RESIZED = snapshot(pod("web", container(cpu=1, memory="3Gi", requests={"memory": "2Gi"}), qos="LS")).pods
NODES = (
    snapshot(spec=spec(50)),
    snapshot(spec=spec(80)),
    snapshot(spec=spec(50), on=node(memory="8Gi")),
    snapshot(spec=spec(50), on=node(annotations={NORMALIZATION_RATIO: "2"})),
    snapshot(spec=spec(50), cgroup_v2=False),
)
MOMENTS = st.tuples(
    st.sampled_from(NODES), st.lists(st.sampled_from(PODS + RESIZED), unique_by=lambda view: view.cgroup)
)


@pytest.mark.parametrize("policy", [batch_resource, cpu_burst, memory_qos])
@settings(max_examples=60)
@given(st.lists(MOMENTS, min_size=2, max_size=5))
def test_what_is_remembered_is_never_stale(policy, moments):
    state = None
    for revision, (base, pods) in enumerate(moments):
        now = replace(base, pods=tuple(pods), revision=revision)
        remembering, fresh = policy.decide(now, state), policy.decide(now, None)
        assert (remembering.targets, remembering.notices) == (fresh.targets, fresh.notices)
        state = remembering.state


def test_a_new_pod_costs_one_pods_work():
    worked_out = []
    earlier = for_each_pod(replace(NODES[0], pods=PODS[:3]), None, lambda view: view.pod.key, ())

    found = for_each_pod(replace(NODES[0], pods=PODS[1:]), earlier, lambda view: worked_out.append(view) or "new", ())

    assert (list(found), worked_out) == (["default/unlimited", "default/job", "new"], [PODS[3]])
