"""The NodeMetric's status, from a made-up node's files through the real pipeline."""

import json

import msgspec
import pytest
from msgspec.structs import replace

from koordlet.api.names import BATCH_CPU, PUBLISHED_BY_AGENT
from koordlet.api.objects import convert
from koordlet.api.reports import NodeMetric
from koordlet.features import node_metric as policy
from koordlet.model.usage import History
from tests.conformance.node import put
from tests.support import builders
from tests.support.builders import GI, NOW_S
from tests.support.reporting import GI_KB, add_host_application, node_metric, split_in_two

PODS = {
    "web": {"qos": "LS", "containers": {"app": {"limits": {"cpu": 4}, "uses": {"cpu": 2, "memory": "3Gi"}}}},
    "job": {"containers": {"main": {"limits": {"batch-cpu": 2000}, "uses": {"cpu": 1, "memory": "1Gi"}}}},
    "waiting": {"phase": "Pending", "containers": {"main": {}}},
}
NGINX = {"name": "nginx", "priority": "koord-prod", "qos": "LS"}


@pytest.fixture
def reporting(make_rig):
    """The node uses 4 cores and 10Gi: the pods 3 and 4Gi, nginx 0.25 and 2Gi."""

    def make(layout="v2-systemd", gates=(), **collect_policy):
        rig = make_rig(
            PODS,
            layout=layout,
            gates=[policy.GATE, *gates],
            host={"system": {"cpu": 1, "memory": "6Gi"}},
            nodeslo={"hostApplications": [NGINX, {"name": "absent"}]},
        )
        add_host_application(rig.node, "host-latency-sensitive/nginx", 0.25, 2 * GI)
        rig.state = replace(rig.state, node_metric=convert(node_metric("node-1", **collect_policy), NodeMetric))
        return rig

    return make


def first_report(rig):
    rig.tick(31)
    [report] = rig.status.reports
    return json.loads(msgspec.json.encode(report))


def used(usage):
    """Cores, as far as /proc/stat's hundredths of a second tell, and Gi."""
    resources = usage["resources"]
    return round(int(resources["cpu"].removesuffix("m")) / 1000, 2), int(resources["memory"]) / GI


@pytest.mark.parametrize("layout", ["v2-systemd", "v1-cgroupfs"])
def test_node_system_pods_and_host_applications(reporting, layout):
    status = first_report(reporting(layout))

    assert status["updateTime"] == "2027-01-15T08:17:11Z"  # 1,800,001,031 s
    assert used(status["nodeMetric"]["nodeUsage"]) == (4, 10)
    assert used(status["nodeMetric"]["systemUsage"]) == (0.75, 4)
    assert [each | {"podUsage": used(each["podUsage"])} for each in status["podsMetric"]] == [
        {"namespace": "default", "name": "job", "priority": "koord-batch", "qos": "BE", "podUsage": (1, 1)},
        {"namespace": "default", "name": "web", "priority": "koord-prod", "qos": "LS", "podUsage": (2, 3)},
    ]
    assert [each | {"usage": used(each["usage"])} for each in status["hostApplicationMetric"]] == [
        NGINX | {"usage": (0.25, 2)}
    ]


@pytest.mark.parametrize(
    ("name", "node_gi", "web_gi"),
    [("usageWithoutPageCache", 10, 3), ("usageWithPageCache", 25, 8), ("usageWithHotPageCache", 10, 3)],
)
def test_page_cache_counts_for_the_node_and_pods_but_never_for_the_system(reporting, name, node_gi, web_gi):
    rig = reporting(nodeMemoryCollectPolicy=name)
    meminfo, stat = rig.node.root / "proc/meminfo", rig.node.file("web", None, "memory.stat")
    put(meminfo, meminfo.read_text().replace(f"MemFree: {22 * GI_KB}", f"MemFree: {7 * GI_KB}"))
    put(stat, f"active_anon {GI}\ninactive_anon {GI}\nunevictable {GI}\nactive_file {4 * GI}\ninactive_file {GI}")

    status = first_report(rig)

    usages = status["nodeMetric"]["nodeUsage"], status["podsMetric"][1]["podUsage"], status["nodeMetric"]["systemUsage"]
    assert [used(each)[1] for each in usages] == [node_gi, web_gi, 4]


def test_numa_nodes(reporting):
    rig = reporting(gates=["NodeMetricPromMetrics"])
    split_in_two(rig.node)
    lists = [f"{name} N0={2 * GI} N1={GI}" for name in ("anon", "file", "active_anon", "active_file")]
    put(rig.node.file("web", None, "memory.numa_stat"), "\n".join(lists))

    numa = first_report(rig)["nodeMetric"]["numaUsages"]

    # Every CPU is equally busy, so the nodes have 3/4 and 1/4 of the 4 cores, and of the system's 0.75.
    assert [(each["numaNodeID"], used(each["nodeUsage"]), used(each["systemUsage"])) for each in numa] == [
        (0, (3, 8), (0.56, 6)),
        (1, (1, 2), (0.19, 1)),
    ]
    gauges = {(each.name, *each.labels.values()): each.value for each in rig.status.gauges}
    assert gauges["node_metric_numa_system_usage", "1", "memory", "byte"] == GI
    assert gauges["node_metric_node_usage", "cpu", "core"] == pytest.approx(4, abs=0.01)


def test_one_report_an_interval_and_none_before_the_first(reporting):
    rig = reporting(reportIntervalSeconds=1)  # acts as 30
    times = []
    for _ in range(91):
        rig.tick()
        times.append(rig.status.reports[0].update_time[-6:-1] if rig.status.reports else None)

    assert times == [None] * 30 + ["17:11"] * 30 + ["17:41"] * 30 + ["18:11"]


@pytest.mark.parametrize(
    ("node", "at_once"),
    [
        pytest.param({}, True, id="the manager has removed the figures"),
        pytest.param({"allocatable": {BATCH_CPU: "5"}, "annotations": {PUBLISHED_BY_AGENT: "true"}}, True, id="ours"),
        pytest.param({"allocatable": {BATCH_CPU: "5"}}, False, id="the manager's, from the last agent's report"),
    ],
)
def test_the_first_report_does_not_wait_where_capacity_hangs_on_it(make_rig, node, at_once):
    config = {"colocation-config": {"enable": True}}
    rig = make_rig(PODS, gates=[policy.GATE, "BatchCapacity"], config=config, node=node)
    rig.tick(3)

    rig.state = replace(rig.state, node_metric=convert(node_metric("node-1"), NodeMetric))
    rig.tick()
    first = rig.status.reports
    rig.tick(5)

    assert [used(msgspec.to_builtins(each.node_metric.node_usage)) for each in first] == [(3, 4)] * at_once
    assert rig.status.reports == first


def test_without_a_nodemetric_nothing_is_sampled(make_rig):
    rig = make_rig(PODS, gates=[policy.GATE])

    rig.tick(61)

    assert (rig.status.reports, rig.status.snapshot.usage.rounds, rig.warnings) == ((), {}, "")


def test_histories_level_off_and_go_with_their_pod(reporting):
    rig = reporting(aggregateDurationSeconds=60, durations=["100s"])
    metric = rig.state.node_metric
    rig.tick(300)
    usage = rig.status.snapshot.usage

    assert 100 <= usage.node.cpu_milli.count(0) <= 111
    assert [60 <= each.memory_bytes.count(0) <= 67 for each in usage.pods.values()] == [True, True]

    rig.edit(pods={"job": None})
    rig.state = replace(rig.state, node_metric=metric)
    rig.tick()
    assert len(usage.pods) == 1


def test_a_bad_duration_spoils_only_itself(reporting):
    rig = reporting(durations=["soon", "13h", "90s", "1h"])

    aggregated = first_report(rig)["nodeMetric"]["aggregatedSystemUsages"]

    assert [each["duration"] for each in aggregated] == ["1m30s", "1h0m0s"]
    assert "'soon' is not a duration" in rig.warnings
    assert "'13h' is not from 1s to 12h" in rig.warnings


def aggregate(millicores, duration_s, *, began_s=None):
    """One sample a second, up to now."""
    history = History()
    history.cpu_milli.began_s = began_s
    for ago_s, value in reversed(list(enumerate(millicores))):
        history.cpu_milli.add(NOW_S - ago_s, value, keep_s=3600)
    snapshot = builders.snapshot(usage=builders.usage(node=history), reporting=True)
    snapshot = replace(snapshot, settings=replace(snapshot.settings, aggregate_durations_s=(duration_s,)))
    [found] = policy.decide(snapshot, policy.State(0)).report.node_metric.aggregated_node_usages
    return {name: usage.resources.get("cpu") for name, usage in found.usage.items()}


@pytest.mark.parametrize(
    ("samples", "expected"),
    [
        pytest.param([700, 100, 1000, 400, 200, 900, 300, 800, 600, 500], [550, 500, 900, 900, 900], id="the ninth"),
        pytest.param(range(1, 101), [50, 50, 90, 95, 99], id="1 to 100; in float64, 0.9f would give 89"),
        pytest.param([5, 1, 9], [5, 1, 5, 5, 5], id="three"),
    ],
)
def test_percentiles(samples, expected):
    names = ("avg", "p50", "p90", "p95", "p99")

    assert aggregate(samples, len(samples)) == {name: f"{n}m" for name, n in zip(names, expected, strict=True)}


def test_samples_older_than_the_duration_do_not_count():
    assert aggregate([100] * 61 + [9000] * 60, 60)["p99"] == "100m"


@pytest.mark.parametrize(("span_s", "mean"), [(149, None), (151, "100m")])
@pytest.mark.parametrize("began_s", [None, 0], ids=["a new agent", "an old one that kept less"])
def test_aggregates_wait_for_half_their_duration(span_s, mean, began_s):
    assert aggregate([100] * (span_s + 1), 300, began_s=began_s)["avg"] == mean
