import pytest

from cgroups.knobs import CPU_QUOTA_US, CPU_WEIGHT, MEMORY_MAX
from koordlet.api.names import NORMALIZATION_RATIO
from koordlet.features.batch_resource import decide
from koordlet.model.outcome import MergeOp
from koordlet.testing import container, node, pod
from tests.support.builders import GI, MI, V1, V2, amounts, snapshot, targeted, view


def outcome(*pods, **fields):
    return decide(snapshot(*pods, **fields), None)


def test_requests_become_weights_and_limits_only_tighten():
    found = outcome(pod("job", container(requests={"batch_cpu": 500}, batch_cpu=1500, batch_memory="2Gi")))

    assert targeted(found, CPU_WEIGHT) == {"job": 512, "job/main": 512}
    assert targeted(found, CPU_QUOTA_US) == {"job": 150_000, "job/main": 150_000}
    assert targeted(found, MEMORY_MAX) == {"job": 2 * GI, "job/main": 2 * GI}
    assert {target.op for target in found.targets if target.knob is not CPU_WEIGHT} == {MergeOp.AT_MOST}
    assert all(target.binds_paused_pod for target in found.targets)
    assert found.notices == ()


@pytest.mark.parametrize(
    "other",
    [
        pytest.param(pod("web", container(cpu=2)), id="a service"),
        pytest.param(pod("job", qos="BE"), id="labelled BE, without batch resources"),
        pytest.param(pod("job", container(batch_cpu=0, batch_memory=0)), id="zero is no limit"),
    ],
)
def test_left_alone(other):
    assert outcome(other).targets == ()


@pytest.mark.parametrize(
    ("others", "fields", "quota_us"),
    [
        pytest.param([container("b", batch_cpu=500)], {}, 150_000, id="containers add"),
        pytest.param([], {"init": [container("b", batch_cpu=500, sidecar=True)]}, 150_000, id="sidecars add"),
        pytest.param([], {"init": [container("b", batch_cpu=3000)]}, 300_000, id="init containers peak"),
        pytest.param([], {"overhead": amounts(cpu="250m")}, 125_000, id="overhead adds"),
        pytest.param([container("b", cpu="200m")], {}, 120_000, id="a native limit stands in"),
        pytest.param([container("b", cpu="200m", batch_cpu=900)], {}, 120_000, id="the tighter of the two counts"),
        pytest.param([container("b")], {}, None, id="a container with neither unlimits the pod"),
        pytest.param([], {"init": [container("b")]}, None, id="so does an init container"),
    ],
)
def test_pod_quota(others, fields, quota_us):
    quotas = targeted(outcome(pod("job", container(batch_cpu=1000), *others, **fields)), CPU_QUOTA_US)

    assert (quotas.get("job"), quotas["job/main"]) == (quota_us, 100_000)


@pytest.mark.parametrize(("kernel", "quota_us"), [(V1, 200_000), (V2, 50_000)], ids=["v1", "v2"])
def test_on_v1_the_pod_leaves_room_for_a_container_to_start_at_its_native_limit(kernel, quota_us):
    found = outcome(pod("job", container(cpu=2, batch_cpu=500)), kernel=kernel)

    assert targeted(found, CPU_QUOTA_US) == {"job": quota_us, "job/main": 50_000}


def test_normalization_divides_quotas_only():
    found = outcome(pod("job", container(batch_cpu=500)), on=node(annotations={NORMALIZATION_RATIO: "1.2"}))

    assert targeted(found, CPU_QUOTA_US) == {"job": 41_667, "job/main": 41_667}
    assert targeted(found, CPU_WEIGHT) == {"job": 512, "job/main": 512}


def test_cruns_inner_cgroup_is_limited_too():
    found = outcome(view(pod("job", container(batch_memory="64Mi")), crun=True))

    assert targeted(found, MEMORY_MAX) == dict.fromkeys(("job", "job/main", "job/main/container"), 64 * MI)


def test_outside_the_besteffort_tier_a_pod_keeps_the_kubelets_weight():
    found = outcome(pod("job", container(memory="1Gi", batch_cpu=500)))

    assert targeted(found, CPU_WEIGHT) == {"job/main": 512}
    assert targeted(found, CPU_QUOTA_US)["job"] == 50_000
    assert [notice.reason for notice in found.notices] == ["BatchPodOutsideBestEffort"]


@pytest.mark.parametrize(("batch_cpu", "advice"), [(2, ["write 2000"]), (16, ["write 16000"]), (17, [])])
def test_a_figure_that_reads_like_cores_gets_a_warning(batch_cpu, advice):
    notices = outcome(pod("job", container(batch_cpu=batch_cpu))).notices

    assert [notice.message.rpartition("cores ")[2] for notice in notices] == [
        f"{each}, and never a suffix m: for 500m write 500" for each in advice
    ]


def test_mid_resources_are_limits_too_but_are_not_normalized():
    main = container(requests={"mid_cpu": 500}, mid_cpu=1500, mid_memory="2Gi")

    found = outcome(pod("stream", main), on=node(annotations={NORMALIZATION_RATIO: "1.2"}))

    assert targeted(found, CPU_WEIGHT) == {"stream": 512, "stream/main": 512}
    assert targeted(found, CPU_QUOTA_US) == {"stream": 150_000, "stream/main": 150_000}
    assert targeted(found, MEMORY_MAX) == {"stream": 2 * GI, "stream/main": 2 * GI}
    assert {"mid-cpu request 500m", "mid-cpu limit 1500m", "mid-memory limit 2Gi"} < {w.reason for w in found.targets}
    assert found.notices == ()


def test_of_a_batch_and_a_mid_limit_the_tighter_holds():
    found = outcome(pod("job", container(batch_cpu=900, mid_cpu=100), container("b", batch_cpu=1000)))

    assert targeted(found, CPU_QUOTA_US) == {"job": 110_000, "job/main": 10_000, "job/b": 100_000}
    assert targeted(found, CPU_WEIGHT) == {"job": 2048, "job/main": 1024, "job/b": 1024}


def test_a_mid_pod_gets_the_same_warnings():
    outside, small = outcome(pod("stream", container(memory="1Gi", mid_cpu=2))).notices

    assert ("names mid resources" in outside.message, "mid-cpu counts millicores" in small.message) == (True, True)
