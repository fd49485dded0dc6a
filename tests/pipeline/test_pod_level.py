"""Limits that are not on a running app container. The kubelet gives the pod-level limit to a container without one."""

import pytest

from koordlet.api.names import OOM_SCORE, OOM_SCORES
from tests.conformance.objects import id_of
from tests.support.resizing import NORMALIZED, rewritten
from tests.support.rig import AUTO, BURST, GIB, PAUSED, WEB

SHARING = {"containers": {"app": {"requests": {"cpu": 1}}, "side": {"requests": {"cpu": "500m"}}}}
TARGETS = ("web", "web/app", "web/side")
HALF = {"cpuBurstStrategy": {"policy": "cpuBurstOnly", "cpuBurstPercent": 50}}
DEFERRED = {"type": "PodResizePending", "status": "True", "reason": "Deferred"}
IN_PROGRESS = {"type": "PodResizeInProgress", "status": "True"}
PROTECT = {"enable": True, "minLimitPercent": 100, "throttlingPercent": 50}


def describe(rig, asked, *conditions, **status):
    def change(pod):
        pod["spec"]["resources"] = asked
        pod["status"] |= {"conditions": list(conditions), **status}

    rig.load(rewritten(rig, change))
    return rig


def resize(rig, cpus, *conditions):
    return describe(rig, {"limits": {"cpu": cpus}}, *conditions)


def of_all(rig, knob):
    return [rig[target, knob] for target in TARGETS]


@pytest.fixture
def two_cpus(make_rig):
    """Builds a pod with a pod-level limit of 2 CPUs, and none on its two containers."""

    def build(web=SHARING, **options):
        rig = make_rig({"web": web}, **options)
        for target in TARGETS:
            rig[target, "quota"] = 200_000
        rig.before = rig.node.read()
        return resize(rig, 2)

    return build


def throttle(rig, target, cpus=2):
    rig.node.use[target] |= {"throttled": 1, "cpu": cpus}


@pytest.mark.parametrize("layout", ["v2-systemd", "v1-real"])
@pytest.mark.parametrize(("nodeslo", "burst_us"), [(BURST, 200_000), (HALF, 100_000)])
def test_the_pod_and_its_containers_burst_by_the_pod_level_limit(two_cpus, layout, nodeslo, burst_us):
    rig = two_cpus(layout=layout, nodeslo=nodeslo)
    rig.tick()

    assert (of_all(rig, "burst"), rig.warnings) == ([burst_us] * 3, "")
    assert (rig.restore()[1], rig.changed()) == (True, {})


def test_an_upsize_that_is_not_granted_adds_no_burst(two_cpus):
    rig = resize(two_cpus(nodeslo=HALF), 8, DEFERRED)
    rig.tick()

    assert of_all(rig, "burst") == [100_000] * 3


def test_nor_does_a_containers_own(make_rig):
    web = {"containers": {"app": {"limits": {"cpu": 2}}}}
    rig = make_rig({"web": web}, nodeslo=HALF)
    rig.edit(pods={"web": {"containers": {"app": {"limits": {"cpu": 8}, "enacted": {"limits": {"cpu": 2}}}}}}).tick()

    assert (rig["web", "burst"], rig["web/app", "burst"]) == (100_000, 100_000)


@pytest.mark.parametrize("web", [SHARING, SHARING | PAUSED], ids=["running", "paused"])
def test_the_kernel_takes_a_pod_level_downsize(two_cpus, web):
    rig = two_cpus(web, layout="v1-real", nodeslo=AUTO)
    rig.case["pods"]["web"] = SHARING
    resize(rig, 2).tick()
    rig.case["pods"]["web"] = web

    resize(rig, 1, IN_PROGRESS).tick()
    for target in reversed(TARGETS):
        rig[target, "quota"] = 100_000

    assert of_all(rig, "burst") == [100_000] * 3


@pytest.mark.parametrize("throttled", TARGETS[:2])
def test_quota_burst_keeps_the_pod_within_the_percentage_of_its_limit(two_cpus, throttled):
    rig = two_cpus(nodeslo=AUTO)
    throttle(rig, throttled)

    rig.tick(12)

    assert of_all(rig, "quota") == [600_000, 600_000, 600_000 if throttled == "web" else 200_000]
    assert (rig.restore()[1], rig.changed()) == (True, {})


@pytest.mark.parametrize(("conditions", "quota_us"), [((DEFERRED,), 200_000), ((), 600_000)], ids=["seen", "unseen"])
def test_quota_burst_never_builds_on_an_upsize_that_is_not_granted(two_cpus, conditions, quota_us):
    rig = resize(two_cpus(nodeslo=AUTO), 8, *conditions)
    throttle(rig, "web")

    rig.tick(12)

    assert of_all(rig, "quota") == [quota_us] * 3


def test_what_the_containers_use_together_spends_the_allowance(two_cpus):
    strategy = {"policy": "cfsQuotaBurstOnly", "cfsQuotaBurstPeriodSeconds": 2}
    rig = two_cpus(nodeslo={"cpuBurstStrategy": strategy})
    throttle(rig, "web", cpus=4)

    rig.tick(12)

    assert of_all(rig, "quota") == [200_000] * 3


@pytest.mark.parametrize(("layout", "pod_us"), [("v2-systemd", 100_000), ("v1-real", 200_000)])
@pytest.mark.parametrize("asked", ["500m", 1, 8])
@pytest.mark.parametrize("seen_before", [True, False])
def test_normalization_goes_by_the_limit_in_force(two_cpus, layout, pod_us, asked, seen_before):
    rig = two_cpus(layout=layout, **NORMALIZED)
    rig.tick(int(seen_before))

    for _ in range(2):
        resize(rig, asked, DEFERRED).start().tick()
        assert of_all(rig, "quota") == [pod_us, 100_000, 100_000]

    assert (rig.restore()[1], rig.changed()) == (True, {})


@pytest.mark.parametrize("cpus", [1, 8])
def test_a_granted_resize_moves_the_containers_originals_too(two_cpus, cpus):
    rig = two_cpus(**NORMALIZED)
    rig.tick()
    for target in TARGETS:
        rig[target, "quota"] = cpus * 100_000

    resize(rig, cpus).tick()
    assert of_all(rig, "quota") == [cpus * 50_000] * 3

    rig.restore()
    assert of_all(rig, "quota") == [cpus * 100_000] * 3


def test_a_status_that_shows_the_inherited_limit_is_no_resize(two_cpus):
    def change(pod):
        pod["spec"]["resources"] = {"limits": {"cpu": 2}}
        pod["status"]["containerStatuses"][0]["resources"]["limits"] = {"cpu": 2}

    rig = two_cpus(nodeslo=AUTO)
    rig.load(rewritten(rig, change))
    throttle(rig, "web/app")

    rig.tick(12)

    assert rig["web/app", "quota"] == 600_000


def test_on_v1_a_batch_container_can_restart_at_the_pod_level_limit(two_cpus):
    batch = {"requests": {"cpu": "10m"}, "limits": {"batch-cpu": 500}}
    rig = two_cpus({"containers": {"app": batch, "side": batch}}, layout="v1-real")
    rig.tick()
    assert rig["web/app", "quota"] == 50_000

    rig["web/app", "quota"] = 200_000  # the kernel refuses this under a lower quota on the pod


@pytest.mark.parametrize("pending", [False, True])
def test_memory_qos_goes_by_the_granted_pod_level_memory(make_rig, pending):
    web = {"containers": {"app": {"requests": {"memory": "1Gi"}}, "side": {"requests": {"cpu": 1}}}}
    rig = make_rig({"web": web}, nodeslo={"resourceQOSStrategy": {"lsClass": {"memoryQOS": PROTECT}}})
    granted = {"requests": {"memory": "3Gi"}, "limits": {"memory": "5Gi"}}
    asked = {"requests": {"memory": "30Gi"}, "limits": {"memory": "50Gi"}} if pending else granted

    describe(rig, asked, *[DEFERRED] * pending, resources=granted, allocatedResources=granted["requests"]).tick()

    # Either container may use the 2Gi that neither requests.
    assert of_all(rig, "memory.min") == [3 * GIB, 3 * GIB, 2 * GIB]
    assert of_all(rig, "memory.high") == [4 * GIB, 4 * GIB, 3.5 * GIB]


def test_a_running_init_container_bursts_and_is_raised(make_rig):
    def initializing(pod):
        spec, status = pod["spec"], pod["status"]
        spec["initContainers"], spec["containers"] = spec["containers"], [spec["containers"][0] | {"name": "later"}]
        status |= {"initContainerStatuses": status["containerStatuses"], "containerStatuses": [], "phase": "Pending"}

    rig = make_rig({"web": WEB}, nodeslo=AUTO)
    rig.load(rewritten(rig, initializing))
    throttle(rig, "web/app")

    rig.tick(12)

    assert [rig[target, knob] for knob in ("burst", "quota") for target in TARGETS[:2]] == [200_000] * 2 + [600_000] * 2


def as_ephemeral(pod):
    """Make `side` an ephemeral container."""
    pod["spec"]["ephemeralContainers"] = [{"name": pod["spec"]["containers"].pop()["name"], "image": "example"}]
    pod["status"]["containerStatuses"].pop()
    status = {"name": "side", "containerID": f"containerd://{id_of('web/side')}", "state": {"running": {}}}
    pod["status"]["ephemeralContainerStatuses"] = [status]
    pod["spec"]["resources"] = {"limits": {"cpu": 2}}


def test_an_ephemeral_container_has_the_pod_level_limit_too(two_cpus):
    rig = two_cpus(nodeslo=BURST, node=NORMALIZED["node"], gates=("CPUBurst", "CPUNormalization"))
    rig.load(rewritten(rig, as_ephemeral))

    rig.tick()

    assert (rig["web/side", "quota"], rig["web/side", "burst"], rig.warnings) == (100_000, 100_000, "")


def test_an_ephemeral_container_is_no_way_round_the_cap_on_oom_scores(two_cpus):
    annotations = {OOM_SCORE: "-1000", OOM_SCORES: {"app": 1000}}
    rig = two_cpus(SHARING | {"annotations": annotations}, gates=("OOMScoreAdj",), trusted=False)
    rig.load(rewritten(rig, as_ephemeral))

    rig.tick()

    assert [each.value for each in rig.pipeline.desired.outcomes["OOMScoreAdj"].tunables] == ["1000"]
