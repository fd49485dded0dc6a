import pytest
from msgspec.structs import replace

from cgroups.knobs import CPU_BURST_US, CPU_QUOTA_US
from koordlet.api.names import CPU_BURST
from koordlet.api.nodeslo import CpuBurst
from koordlet.features.cpu_burst.cpu_burst import decide, needed_samples
from koordlet.features.cpu_burst.quota_burst import Bucket, NodeState, node_state, refill
from koordlet.model import samples
from koordlet.model.usage import History, Usage
from koordlet.testing import container, pod
from tests.support.builders import ANOLIS, V2, cgroup_of, history, snapshot, targeted, usage, view

WEB = pod("web", container(cpu=2))
MAIN = f"{cgroup_of(WEB)}/main"
IDLE, COOLING, OVERLOAD, UNKNOWN = 1, 7.5, 8, None  # cores in use, of 16


def strategy(policy="auto", **fields):
    return {"cpuBurstStrategy": {"policy": policy, **fields}}


def bursts(*pods, kernel=V2, **fields):
    return targeted(decide(snapshot(*pods, spec=strategy(**fields), kernel=kernel), None), CPU_BURST_US)


@pytest.mark.parametrize(
    ("kernel", "percent", "values"),
    [
        pytest.param(ANOLIS, 1000, (1_000_000, 5_000_000, 3_000_000, 8_000_000), id="Anolis takes it all"),
        pytest.param(V2, 1000, (100_000, 500_000, 300_000, 800_000), id="mainline is clamped to the quota"),
        pytest.param(V2, 40, (40_000, 200_000, 120_000, 320_000), id="below the quota"),
    ],
)
def test_static_burst_of_every_kind_of_container(kernel, percent, values):
    init = [container("setup", cpu=1), container("b", cpu=3, sidecar=True)]

    found = bursts(pod("web", container("a", cpu=5), init=init), kernel=kernel, cpuBurstPercent=percent)

    assert found == dict(zip(("web/setup", "web/a", "web/b", "web"), values, strict=True))


@pytest.mark.parametrize(
    ("policy", "fields", "bursting"),
    [
        pytest.param("none", {}, False, id="none"),
        pytest.param("cfsQuotaBurstOnly", {}, False, id="quota burst only"),
        pytest.param("cpuBurstOnly", {}, True, id="an unlabelled Guaranteed pod bursts"),
        pytest.param("auto", {"qos": "LSR"}, False, id="LSR"),
        pytest.param("auto", {"qos": "LSE"}, False, id="LSE"),
        pytest.param("auto", {"qos": "BE"}, False, id="BE"),
        pytest.param("auto", {"annotations": {CPU_BURST: {"policy": "none"}}}, False, id="opted out"),
        pytest.param("none", {"annotations": {CPU_BURST: {"policy": "auto"}}}, True, id="opted in"),
    ],
)
def test_who_gets_a_static_burst(policy, fields, bursting):
    assert bool(bursts(pod("web", container(cpu=1, memory="1Gi"), **fields), policy=policy)) == bursting


def test_an_unlimited_quota_gets_no_burst():
    assert bursts(pod("web", container("a", cpu=1), container("b"))) == {"web/a": 100_000}


@pytest.mark.parametrize(
    ("qos", "request_cores", "used_cores", "state"),
    [
        pytest.param("LSR", 8, 7, NodeState.IDLE, id="3 of 8"),
        pytest.param("LSR", 8, 6.25, NodeState.COOLING, id="3.75 of 8"),
        pytest.param("LSE", 8, 6, NodeState.OVERLOAD, id="4 of 8 is at the threshold"),
        pytest.param("LSR", 16, 10, NodeState.OVERLOAD, id="an empty pool"),
        pytest.param("BE", 8, 3, NodeState.IDLE, id="batch use is left out: 7 of 16"),
        pytest.param("LS", 8, 3, NodeState.OVERLOAD, id="a service's is not: 10 of 16"),
    ],
)
def test_state_of_a_node_that_uses_10_of_16_cores(qos, request_cores, used_cores, state):
    other = pod("other", container(cpu=request_cores), qos=qos)
    used = usage(node=history(10), pods={cgroup_of(other): history(used_cores)})

    assert node_state(snapshot(other, usage=used))[0] is state


def at(second, node_cores, *, throttled=True, quota_us=200_000, web=WEB, used_milli=2000, **fields):
    """The node at one second. `quota_us` is where an earlier agent left the quota."""
    used = usage(
        now_s=second,
        node=History() if node_cores is None else history(node_cores, since_s=second, now_s=second),
        throttled={MAIN} if throttled else set(),
        container_cpu_milli={MAIN: used_milli},
    )
    return snapshot(web, spec=strategy(**fields), usage=used, inherited={(MAIN, CPU_QUOTA_US): quota_us})


def quotas(*snapshots):
    state, found = None, []
    for revision, each in enumerate(snapshots):
        outcome = decide(replace(each, revision=revision), state)
        state = outcome.state
        found.append(targeted(outcome, CPU_QUOTA_US))
    return found


@pytest.mark.parametrize(
    ("moment", "quota_us"),
    [
        pytest.param(at(0, IDLE), 240_000, id="throttled and idle: up"),
        pytest.param(at(0, IDLE, quota_us=580_000), 600_000, id="up to the ceiling"),
        pytest.param(at(0, COOLING, quota_us=400_000), 400_000, id="throttled and cooling: held"),
        pytest.param(at(0, UNKNOWN, quota_us=400_000), 400_000, id="throttled and unknown: held"),
        pytest.param(at(0, OVERLOAD, quota_us=400_000), 320_000, id="throttled and overloaded: down"),
        pytest.param(at(0, OVERLOAD, quota_us=202_000), None, id="down to the limit, which needs no target"),
        pytest.param(at(0, IDLE, quota_us=400_000, throttled=False), 400_000, id="unthrottled and idle: held"),
        pytest.param(at(0, OVERLOAD, quota_us=400_000, throttled=False), 320_000, id="unthrottled, overloaded: down"),
        pytest.param(at(0, IDLE, quota_us=400_000, cfsQuotaBurstPeriodSeconds=0), 320_000, id="refused: down"),
        pytest.param(at(0, IDLE, cfsQuotaBurstPercent=50), None, id="a ceiling below the limit is the limit"),
        pytest.param(at(0, IDLE, quota_us=400_000, policy="cpuBurstOnly"), None, id="static burst only"),
    ],
)
def test_one_step(moment, quota_us):
    assert quotas(moment)[0].get("web/main") == quota_us


def test_a_changed_object_between_samples_takes_no_step_but_keeps_to_a_new_ceiling():
    found = quotas(at(0, IDLE), at(0, IDLE), at(1, IDLE), at(1, IDLE, cfsQuotaBurstPercent=110))

    assert [each["web/main"] for each in found] == [240_000, 240_000, 288_000, 220_000]


def test_a_resize_withdraws_the_raise_and_starts_from_the_new_limit():
    status = {"containerStatuses": [{"name": "main", "resources": {"limits": {"cpu": "2"}}}]}
    resizing, resized = pod("web", container(cpu=1), status=status), pod("web", container(cpu=1))

    found = quotas(at(0, IDLE), at(1, IDLE, web=resizing), at(2, IDLE, web=resized, quota_us=100_000))

    assert found == [{"web/main": 240_000}, {}, {"web/main": 120_000}]


def test_cruns_inner_cgroup_joins_a_raise_that_is_already_at_the_ceiling():
    found = quotas(at(0, IDLE, quota_us=600_000), at(1, IDLE, web=view(WEB, crun=True)))

    assert found[1] == {"web/main": 600_000, "web/main/container": 600_000}


def test_a_container_that_spends_its_allowance_comes_down_and_earns_it_back():
    def limited(second, used_milli):
        return at(second, IDLE, quota_us=400_000, used_milli=used_milli, cfsQuotaBurstPeriodSeconds=10)

    found = quotas(limited(0, 4000), limited(10, 4000), limited(30, 0))

    assert [each["web/main"] for each in found] == [480_000, 384_000, 460_800]


LIMITER = CpuBurst(cfs_quota_burst_period_seconds=100, cfs_quota_burst_percent=150)


@pytest.mark.parametrize(
    ("tokens", "used_percent", "left"),
    [
        pytest.param(5000, 150, 4500, id="use above the limit takes"),
        pytest.param(50, 200, -950, id="into debt"),
        pytest.param(-4900, 200, -5000, id="down to minus the capacity"),
        pytest.param(500, 40, 1100, id="light use gives back"),
        pytest.param(4900, 59, 5000, id="up to the capacity"),
        pytest.param(500, 60, 500, id="60 to 99 changes nothing"),
    ],
)
def test_limiter_over_ten_seconds(tokens, used_percent, left):
    assert refill(Bucket(5000, tokens, 0), LIMITER, used_percent, 10, "id").tokens == left


def test_editing_the_allowance_does_not_refill_it():
    assert refill(Bucket(10, -10, 0), LIMITER, 100, 1, "id").tokens == -10


def test_a_new_bucket_is_under_half_full_and_unlike_its_replicas():
    starts = {refill(None, LIMITER, 100, 1, f"id-{n}").tokens for n in range(50)}

    assert len(starts) > 40
    assert all(0 <= tokens < 2500 for tokens in starts)


def test_nothing_is_raised_before_throttling_has_been_sampled():
    outcome = decide(replace(at(0, IDLE), usage=Usage(node=history(1), throttled={MAIN})), None)

    assert (targeted(outcome, CPU_QUOTA_US), outcome.waiting) == ({}, True)


@pytest.mark.parametrize(
    ("fields", "kinds"),
    [
        pytest.param({"policy": "cpuBurstOnly"}, set(), id="static"),
        pytest.param({}, {samples.THROTTLING}, id="quota burst"),
        pytest.param({"cfsQuotaBurstPeriodSeconds": 9}, {samples.THROTTLING, samples.CONTAINER_CPU}, id="limiter"),
    ],
)
def test_containers_are_sampled_only_as_far_as_needed(fields, kinds):
    assert (
        needed_samples(snapshot(WEB, spec=strategy(**fields))) & ({samples.THROTTLING, samples.CONTAINER_CPU}) == kinds
    )
