"""CPUNormalization through the pipeline, where it shares one quota with bursts and resizes."""

import pytest

from koordlet.model.writes import Result
from tests.support.rig import AUTO, BURST, HOT, JOB, WEB, resized

GATES = ("CPUNormalization", "CPUBurst")


def ratio(text):
    return {"annotations": {"node.koordinator.sh/cpu-normalization-ratio": text}}


def tick(rig, seconds=1):
    assert [write for write in rig.tick(seconds) if write.result is Result.REFUSED] == []


def quotas(rig):
    return rig["web", "quota"], rig["web/app", "quota"]


@pytest.mark.parametrize(
    ("text", "period_us", "quota_us"),
    [
        ("2.00", 100_000, 100_000),
        ("1.2", 100_000, 166_667),
        ("1.6", 10_000, 12_500),
        ("1000", 100_000, 1000),
        ("0.5", 100_000, 200_000),
        ("nan", 100_000, 200_000),
    ],
)
def test_the_limit_is_divided_and_comes_back_when_the_annotation_goes(make_rig, text, period_us, quota_us):
    rig = make_rig({"web": WEB}, gates=GATES, host={"period": period_us}, node=ratio(text))
    tick(rig)
    assert quotas(rig) == (quota_us, quota_us)

    rig.case["node"] = {}
    tick(rig.edit())
    assert rig.changed() == {}


def test_only_services_that_share_their_cpus_are_normalized(make_rig):
    plain = {"containers": WEB["containers"]}
    pods = {
        "ls": WEB,
        "plain": plain,
        "lsr": WEB | {"qos": "LSR"},
        "system": WEB | {"qos": "SYSTEM"},
        "be": WEB | {"qos": "BE"},
        "job": JOB,
        "pinned": plain | {"annotations": {"scheduling.koordinator.sh/resource-status": {"cpuset": "2-3"}}},
        "unlimited": {"qos": "LS", "containers": {"app": {"requests": {"cpu": 1}}}},
        "agent": plain | {"labels": {"app.kubernetes.io/name": "koordlet"}, "priority": 2_000_001_000},
    }
    rig = make_rig(pods, gates=GATES, node=ratio("2"))

    tick(rig)

    assert {target for target, _ in rig.changed()} == {"ls", "ls/app", "plain", "plain/app"}


def test_a_kubelet_that_sets_no_quotas_is_not_overruled(make_rig):
    rig = make_rig({"web": WEB}, gates=GATES, node=ratio("2"))
    rig["web", "quota"] = rig["web/app", "quota"] = "max"

    assert rig.tick() == []


def test_quota_burst_starts_from_the_normalized_limit_and_sigterm_returns_there(make_rig):
    rig = make_rig({"web": HOT}, gates=GATES, nodeslo=AUTO, node=ratio("2"))
    tick(rig, 2)
    assert (quotas(rig), rig["web/app", "burst"]) == ((120_000, 120_000), 120_000)
    tick(rig.start(), 2)
    assert quotas(rig) == (144_000, 144_000)
    tick(rig, 9)
    assert (quotas(rig), rig["web/app", "burst"]) == ((300_000, 300_000), 200_000)

    rig.pipeline.withdraw()

    assert (quotas(rig), rig["web/app", "burst"]) == ((100_000, 100_000), 0)
    assert (rig.restore()[1], rig.changed()) == (True, {})


def test_the_real_v1_kernel_accepts_each_change_of_ratio_under_a_burst(make_rig):
    rig = make_rig({"web": WEB}, layout="v1-real", gates=GATES, nodeslo=BURST)
    for text, quota_us in (("1", 200_000), ("4", 50_000), ("2", 100_000), ("1", 200_000)):
        tick(rig.edit(node=ratio(text)))
        assert (quotas(rig), rig["web/app", "burst"]) == ((200_000, quota_us), quota_us)


@pytest.mark.parametrize("layout", ["v2-systemd", "v1-real"])
@pytest.mark.parametrize("cores", [4, 1, 0.5], ids=["up", "down to the very value that we hold", "below our burst"])
def test_a_resize_goes_through_and_is_normalized(make_rig, layout, cores):
    rig = make_rig({"web": WEB}, layout=layout, gates=GATES, nodeslo=BURST, node=ratio("2"))
    tick(rig)
    tick(rig.edit(pods=resized(cores, actuated=2)))
    assert rig["web/app", "quota"] == 100_000

    kubelets_us = int(cores * 100_000)
    for target in ("web", "web/app") if cores > 2 else ("web/app", "web"):
        rig[target, "quota"] = kubelets_us
    tick(rig.edit(pods=resized(cores, actuated=cores)))

    assert rig["web/app", "quota"] == rig["web/app", "burst"] == kubelets_us // 2
    assert (rig.restore()[1], quotas(rig)) == (True, (kubelets_us, kubelets_us))
