"""What another agent left in the cgroups is not taken for the originals."""

import os

import pytest

from tests.conformance.node import put
from tests.conformance.play import overlay
from tests.nri import containers
from tests.support.rig import BURST, JOB, PROTECT, WEB

GI = 2**30
GATES = ("BatchResource", "CPUBurst", "BECPUSuppress", "CgroupReconcile")
PODS = {"web": WEB, "job": JOB}
BATCH_LIMITS = {
    (target, knob): value
    for target in ("job", "job/main")
    for knob, value in (("shares", 512), ("quota", 50_000), ("memory.max", 2 * GI))
}
BURSTS = {("web", "burst"): 200_000, ("web/app", "burst"): 200_000}
RAISED = {("web", "quota"): 288_000, ("web/app", "quota"): 288_000}
FEW_CPUS = {(target, "cpuset"): "0-1" for target in ("@besteffort", "job", "job/main", "job/@sandbox")}
PINNED = {"qos": "LSR", "annotations": {"scheduling.koordinator.sh/resource-status": {"cpuset": "2-3"}}}
BOTH = pytest.mark.parametrize("layout", ["v2-systemd", "v1-cgroupfs"])


@pytest.fixture
def left(make_rig):
    def make(values, pods=PODS, *, upstream=True, gates=GATES, **options):
        rig = make_rig(pods, gates=gates, **options)
        for file, value in values.items():
            rig[file] = value
        if upstream:
            (rig.state_dir / "koordlet.sock").touch()
        return rig

    return make


@BOTH
@pytest.mark.parametrize("upstream", [False, True], ids=["after any agent", "after upstream"])
def test_values_that_we_wish_too_are_not_written_and_can_be_undone(left, layout, upstream):
    rig = left(BATCH_LIMITS | BURSTS, layout=layout, upstream=upstream, nodeslo=BURST)

    assert rig.tick(2) == []

    assert rig.restore()[1]
    assert rig.changed() == {}


@BOTH
def test_without_upstreams_socket_any_other_value_is_somebodys_original(left, layout):
    by_hand = {("job/main", "quota"): 30_000, ("web/app", "burst"): 1000, ("@besteffort", "quota"): 150_000}
    rig = left(by_hand | RAISED, layout=layout, upstream=False, nodeslo=BURST)
    before = rig.changed()

    rig.tick(2)
    rig.restore()

    assert rig.changed() == before


@pytest.mark.parametrize("layout", ["v2-systemd", "v2-crio", "v1-cgroupfs", "v1-real"])
def test_after_upstream_all_that_we_do_not_wish_goes_at_the_first_tick(left, layout):
    rig = left(BATCH_LIMITS | RAISED | BURSTS | FEW_CPUS | {("@besteffort", "quota"): 150_000}, layout=layout, gates=())

    writes = rig.tick()

    assert (rig.changed(), rig.warnings) == ({}, "")
    assert all("Takeover" in write.policy for write in writes)


@BOTH
def test_a_tighter_limit_of_upstreams_gives_way_to_ours(left, layout):
    rig = left({("job/main", "quota"): 30_000}, layout=layout)

    rig.tick()

    assert rig["job/main", "quota"] == 50_000


@BOTH
@pytest.mark.parametrize(("policy", "file"), [("cpuset", "cpuset"), ("cfsQuota", "quota")])
def test_its_suppression_stays_until_ours_has_decided(left, layout, policy, file):
    nodeslo = {"resourceUsedThresholdWithBE": {"enable": True, "cpuSuppressPolicy": policy}}
    rig = left(FEW_CPUS if file == "cpuset" else {("@besteffort", "quota"): 150_000}, layout=layout, nodeslo=nodeslo)
    upstreams = rig["@besteffort", file]

    rig.tick()
    assert rig["@besteffort", file] == upstreams
    rig.tick(15)
    assert rig["@besteffort", file] == ("0-10" if file == "cpuset" else 1_040_000)  # 65% of 16 CPUs

    rig.restore()
    assert rig.changed() == {}


def test_it_is_done_once_for_each_run_of_upstream(left):
    rig = left({})
    rig.tick()
    rig["web/app", "quota"] = 300_000

    rig.start().tick()
    assert rig["web/app", "quota"] == 300_000

    os.utime(rig.state_dir / "koordlet.sock", (1, 1))  # wherever the clock stood
    rig.start().tick()
    assert rig["web/app", "quota"] == 200_000


def test_a_plan_shows_it_and_leaves_it_to_be_done(left):
    rig = left(RAISED, {"web": WEB})

    assert {(write.old, write.new) for write in rig.start(dry_run=True).tick()} == {("288000 100000", "200000 100000")}
    assert [path.name for path in rig.state_dir.iterdir()] == ["koordlet.sock"]

    rig.start().tick()
    assert rig.changed() == {}


@pytest.mark.parametrize(
    ("layout", "found", "expected"),
    [
        ("v1-docker", 26_000, 26_000),
        ("v1-docker", 25_500, 25_500),
        ("v1-docker", 51_000, 26_000),
        ("v1-cgroupfs", 26_000, 25_500),
    ],
)
def test_under_systemd_the_kubelets_quota_may_be_rounded_up_to_a_percent(left, layout, found, expected):
    web = overlay(WEB, {"containers": {"app": {"limits": {"cpu": "255m"}}}})
    rig = left({("web", "quota"): found, ("web/app", "quota"): found}, {"web": web}, layout=layout)

    rig.tick()

    assert (rig["web", "quota"], rig["web/app", "quota"]) == (expected, expected)


@pytest.mark.parametrize(
    ("pod", "upstream", "expected"), [(WEB, True, "max"), (WEB | PINNED, False, "max"), (WEB | PINNED, True, 200_000)]
)
def test_a_missing_quota_is_put_back_only_where_upstream_lifts_it(left, pod, upstream, expected):
    lifted = {("web", "quota"): "max", ("web/app", "quota"): "max"}
    rig = left(lifted, {"web": pod}, upstream=upstream, gates=("CPUSetAllocator", "UnsetCPUQuota"))

    rig.tick()
    rig.restore()

    assert (rig["web", "quota"], rig["web/app", "quota"]) == (expected, expected)


@pytest.mark.parametrize("upstream", [False, True])
def test_on_v1_the_swap_limit_that_nri_set_is_raised_before_the_memory_limit(left, upstream):
    rig = left(BATCH_LIMITS, layout="v1-cgroupfs", upstream=upstream)
    containers.account_for_swap(rig.node)
    put(rig.node.file("job/main", *containers.SWAP), 2 * GI)

    writes = [*rig.tick(), *rig.restore()[0].writes]

    memory = [(write.file, write.new) for write in writes if rig.node.dirs["job/main"] + "/memory" in write.path]
    assert memory == [("memory.memsw.limit_in_bytes", "-1"), ("memory.limit_in_bytes", "-1")]


@pytest.mark.parametrize(
    ("nodeslo", "found", "expected"),
    [(PROTECT, GI // 2, 0), (PROTECT, GI, GI), ({}, GI, GI), ({}, GI // 2, GI // 2)],
    ids=["upstream's half of the request", "the kubelet's whole request", "nothing is set", "by hand"],
)
def test_memory_protection_is_taken_over_only_if_it_follows_from_the_settings(left, nodeslo, found, expected):
    files = [(target, "memory.min") for target in ("@root", "@burstable", "web", "web/app")]
    rig = left(dict.fromkeys(files, found), nodeslo=nodeslo)

    rig.tick()
    rig.restore()

    assert {rig[file] for file in files} == {expected}


def both(name, knob, value):
    return {(name, knob): value, (f"{name}/{'app' if name == 'web' else 'main'}", knob): value}


@BOTH
@pytest.mark.parametrize(
    ("values", "pods"),
    [
        pytest.param(both("web", "quota", 150_000), PODS, id="a service's lowered quota"),
        pytest.param(both("web", "quota", 700_000), PODS, id="a quota above 300%"),
        pytest.param(RAISED | BURSTS, {"web": WEB | {"qos": "LSR"}}, id="a pod that it does not burst"),
        pytest.param(both("web", "burst", 30_000), PODS, id="a burst that no setting gives"),
        pytest.param({("web/app", "cpuset"): "4-7"}, PODS, id="CPUs that nobody gave the pod"),
        pytest.param({("web/app", "cpuset"): "4-7"}, {"web": WEB | PINNED}, id="other CPUs than the pod was given"),
        pytest.param({("job/main", "cpuset"): "4-7"}, PODS, id="other CPUs than the tier's"),
        pytest.param(both("job", "memory.max", GI) | both("job", "shares", 4096), PODS, id="not the batch amounts"),
        pytest.param(BATCH_LIMITS, {"job": {"containers": JOB["containers"]}}, id="a batch pod without the label"),
        pytest.param({("@burstable", "idle"): 1}, PODS, id="an idle tier of services"),
    ],
)
def test_what_upstream_cannot_have_written_stays(left, layout, values, pods):
    rig = left(values, pods, layout=layout, gates=())
    before = rig.changed()

    assert rig.tick() == []
    rig.restore()

    assert rig.changed() == before != {}


@BOTH
def test_its_pins_pools_and_normalized_quotas_go(left, layout):
    other = {("other/app", "cpuset"): "0-1,4-15", ("other/app", "quota"): 100_000}
    node = {"annotations": {"node.koordinator.sh/cpu-normalization-ratio": "2"}}
    pods = {"web": WEB | PINNED, "other": WEB}
    rig = left({("web/app", "cpuset"): "2-3", **other}, pods, layout=layout, gates=(), node=node)

    rig.tick()

    assert rig.changed() == {}


@BOTH
def test_under_a_static_cpu_manager_containers_get_its_shared_pool_and_its_pinning_stays(left, layout):
    rig = left(FEW_CPUS | {("web/app", "cpuset"): "14-15"}, layout=layout)
    uid = next(pod.metadata.uid for pod in rig.state.pods if pod.metadata.name == "web")
    state = f'{{"policyName": "static", "defaultCpuSet": "0-13", "entries": {{"{uid}": {{"app": "14-15"}}}}}}'
    put(rig.roots.kubelet / "cpu_manager_state", state)

    rig.tick()

    cpus = {target: value for (target, knob), value in rig.changed().items() if knob == "cpuset"}
    assert cpus == {"job/main": "0-13", "web/app": "14-15"}


def test_an_idle_tier_gets_its_weight_back_which_the_kernel_resets(left):
    rig = left({("@besteffort", "idle"): 1}, layout="v1-real", gates=())

    rig.tick()

    assert (rig.changed(), rig.warnings) == ({}, "")
