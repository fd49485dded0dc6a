"""From samples to a forecast.

In millicores, the buckets round 0 up to 25, 1000 to 1035, 2000 to 2001 and 3000 to 3019; the margin adds a tenth.
"""

import tracemalloc

import pytest

from cgroups.memory import Memory
from koordlet.model.forecast import Forecast
from koordlet.model.usage import History, NodeMemory
from koordlet.testing import container, node, pod
from tests.support.builders import GI, NOW_S, WALL_S, cgroup_of, history, usage
from tests.support.forecasting import DAY_S, Bench, predictor, service

RAW = "node.koordinator.sh/raw-allocatable"


def by(bench, predictor_name):
    labels = {"predictor": f"{predictor_name}Predictor", "resource": "cpu", "unit": "core"}
    names = ("node_predicted_resource_peak", "node_predicted_resource_reclaimable")
    return tuple(round(bench.figure(name, **labels) * 1000) for name in names)


def test_one_pod_of_4_cores_and_8gi_that_uses_1_and_1(tmp_path):
    bench = Bench(tmp_path, service("web"))
    assert bench.forecast.prod_peak == bench.forecast.prod_reclaimable == {}
    assert bench.figure("node_resource_priority_reclaimable_status", priority="koord-prod") == 1

    forecast = bench.train()

    memory_peak = (1097586419 + 5 * 2**20) * 11 // 10  # with the first bucket, for the system
    assert forecast.prod_peak == {"cpu": 1166, "memory": memory_peak}
    assert forecast.prod_reclaimable == {"cpu": 4000 - 1166, "memory": 8 * GI - memory_peak}
    assert bench.figure("node_resource_priority_reclaimable_status") == 0
    assert bench.figure("node_priority_resource_reclaimable", resource="cpu", unit="core") == 2.834
    assert bench.figure("node_priority_resource_reclaimable", resource="memory", unit="byte") == 8 * GI - memory_peak


@pytest.mark.parametrize(
    ("other", "by_pod", "by_class"),
    [
        pytest.param(service("b"), (2276, 5724), (2228, 5772), id="prod"),
        pytest.param(service("b", "500m"), (2276, 2862), (2228, 2272), id="above its request"),
        pytest.param(service("b", age_s=DAY_S - 60), (5138, 2862), (2228, 5772), id="cold start"),
        pytest.param(service("b", age_s=DAY_S), (2276, 5724), (2228, 5772), id="cold start is over"),
        pytest.param(service("b", leaving=True), (1138, 2862), (2228, 1772), id="terminating"),
        pytest.param(service("b", priority=5000), (2276, 5724), (2228, 5772), id="priority hides nothing"),
        pytest.param(service("b", qos="BE"), (1138, 2862), (2277, 1723), id="nor does a label"),
        pytest.param(pod("b", container(batch_cpu=1000)), (1138, 2862), (1166, 2834), id="batch"),
        pytest.param(pod("b", container(batch_memory=1)), (1138, 2862), (2277, 1723), id="above what it borrows"),
        pytest.param(service("unsampled"), (5138, 2862), (1166, 2834), id="no series"),
    ],
)
def test_peak_and_reclaimable_beside_another_pod(tmp_path, other, by_pod, by_class):
    bench = Bench(tmp_path, service("web"), other)

    forecast = bench.train(without=["unsampled"])

    both = max(by_pod[0], by_class[0]), min(by_pod[1], by_class[1])
    assert (by(bench, "podReclaimable"), by(bench, "priorityReclaimable"), by(bench, "min")) == (by_pod, by_class, both)
    assert (forecast.prod_peak["cpu"], forecast.prod_reclaimable["cpu"]) == both


def test_the_system_is_the_node_less_every_pod(tmp_path):
    bench = Bench(tmp_path, service("web", 8), pod("job", qos="BE"))

    assert bench.train(system=(2, 0)).prod_peak["cpu"] == (2001 + 1035) * 11 // 10


@pytest.mark.parametrize(
    ("on", "reclaimable", "warnings"),
    [
        pytest.param(node(allocatable={"cpu": 2}), 2000 - 1166, 0, id="allocatable"),
        pytest.param(node(annotations={RAW: {"cpu": "3"}}), 3000 - 1166, 0, id="before amplification"),
        pytest.param(node(annotations={RAW: "{"}), 4000 - 1166, 1, id="a broken annotation"),
    ],
)
def test_no_more_is_reclaimable_than_the_node_has(tmp_path, on, reclaimable, warnings):
    bench = Bench(tmp_path, service("web"), on=on)

    assert (bench.train().prod_reclaimable["cpu"], len(bench.warnings)) == (reclaimable, warnings)


@pytest.mark.parametrize(("busy_s", "peak"), [(6, 27), (7, 1138)])
def test_a_round_takes_the_p90_of_its_minute(tmp_path, busy_s, peak):
    web, samples = service("web"), History()
    for second in range(1, 61):
        samples.cpu_milli.add(NOW_S + second, 1000 * (second <= busy_s), keep_s=300)
        samples.memory_bytes.add(NOW_S + second, GI, keep_s=300)
    bench = Bench(tmp_path, web)

    bench.tick(60, usage(node=samples, pods={cgroup_of(web): samples}))

    assert by(bench, "podReclaimable")[0] == peak


def test_the_page_cache_is_never_counted(tmp_path):
    web, with_cache = service("web"), history(1, 6 * GI, now_s=NOW_S + 60)
    config = {"colocation-config": {"enable": True, "metricMemoryCollectPolicy": "usageWithPageCache"}}
    latest = {"pod_memory": {cgroup_of(web): Memory(GI, 5 * GI)}, "node_memory": NodeMemory(GI, 0)}

    forecast = Bench(tmp_path, web, config=config).tick(
        60, usage(node=with_cache, pods={cgroup_of(web): with_cache}, **latest)
    )

    assert forecast.prod_peak["memory"] == (1097586419 + 5 * 2**20) * 11 // 10


def test_a_deleted_pod_stops_counting_at_once(tmp_path):
    bench = Bench(tmp_path, service("web"), service("api"))
    bench.train()

    bench.change(service("web"))

    assert bench.tick(1).prod_reclaimable["cpu"] == 4000 - 2228


def test_a_pod_that_is_only_unreadable_keeps_its_history(tmp_path):
    bench = Bench(tmp_path, service("web"))
    before = bench.train()

    bench.change(complete=False)
    bench.tick(1)
    bench.change(service("web"))

    assert bench.tick(1) == before


@pytest.mark.parametrize("name", ["histogram", "daily"])
def test_a_predictor_for_batch_capacity_waits_for_a_day_of_samples_however_old_the_pod(tmp_path, name):
    pods = service("web"), service("job", qos="BE")
    bench = Bench(tmp_path, *pods, flags={"training_s": 300, "checkpoint_s": 0}, spec=predictor(name))

    assert "uid-web" not in bench.train(23 * 12).pod_peaks["cpu"]
    peaks = bench.train(2 * 12).pod_peaks["cpu"]

    assert "uid-job" not in peaks
    assert peaks["uid-web"] == {"histogram": 1138, "daily": 1070}[name]


def test_the_setting_takes_effect_at_once_and_for_mid_too(tmp_path):
    bench = Bench(tmp_path, service("web"), flags={"training_s": 300, "checkpoint_s": 0})
    before = bench.train(25 * 12)

    bench.change(service("web"), spec=predictor("daily"))
    after = bench.tick(1)

    assert (before.pod_peaks["cpu"], before.prod_reclaimable["cpu"]) == ({}, 2834)
    assert after.prod_reclaimable["cpu"] == 4000 - 1070 - 1  # the system counts for 1m


@pytest.mark.parametrize("fields", [{"config": {}}, {"flags": {"training_s": 0}}], ids=["colocation", "interval"])
def test_off_samples_and_writes_nothing(tmp_path, fields):
    bench = Bench(tmp_path / "checkpoints", service("web"), **fields)

    forecast = bench.train(11)
    bench.forecaster.close()

    assert (forecast, bench.forecaster.samples(bench.snapshot)) == (Forecast(), set())
    assert (bench.forecaster.gauges, list(tmp_path.iterdir())) == ((), [])


def test_a_nodemetric_to_fill_in_turns_it_on(tmp_path):
    assert Bench(tmp_path, service("web"), config={}, reporting=True).train().prod_peak["cpu"] == 1166


@pytest.mark.parametrize("flags", [{"cpu_half_life_s": 0}, {"memory_half_life_s": -1}, {"margin_percent": -1}], ids=str)
def test_a_senseless_flag_is_named(tmp_path, flags):
    bench = Bench(tmp_path, service("web"), flags=flags)

    assert bench.train() == Forecast()
    assert "--prediction-" in bench.warnings[0]


def test_a_failure_is_a_warning_and_no_forecast_until_it_passes(tmp_path):
    bench = Bench(tmp_path, service("web"))
    before = bench.train()

    assert bench.train(cores=float("nan")) == bench.tick(1) == Forecast()
    assert bench.warnings == ["prediction failed, and nothing is predicted: ValueError"]
    assert (bench.train(), bench.warnings) == (before, [])


def test_250_pods_take_under_a_mebibyte(tmp_path):
    bench = Bench(tmp_path, *(service(f"web-{n}") for n in range(250)))

    tracemalloc.start()
    bench.train(cores=1000, memory=2000 * GI)  # so that every bucket is there
    held_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert held_bytes < 2**20


def test_a_clock_that_is_set_forward_does_not_wear_the_samples_out(tmp_path, monkeypatch):
    bench = Bench(tmp_path, service("web"))
    bench.train(10, cores=3)

    monkeypatch.setattr("tests.support.forecasting.WALL_S", WALL_S + 30 * DAY_S)

    assert bench.train(cores=1).prod_peak["cpu"] == (3019 + 25) * 11 // 10
