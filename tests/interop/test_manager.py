"""The agent beside a running koord-manager."""

import pytest

from tests.interop.cluster import named
from tests.interop.machine import BATCH, GI, IDLE_BESIDE_SERVICE, MID, SERVICE, near, pod
from tests.support.apiserver import wait_for

RULES = {"annotationRules": [{"namespaces": ["*"], "default": "ignore"}]}


@pytest.fixture(autouse=True)
def _stock_config_map_afterwards(cluster):
    yield
    cluster.configure()


def strategy(**settings):
    """The manager follows every change, so that no figure stays at that of the first samples."""
    often = {"resourceDiffThreshold": 0.001, "metricReportIntervalSeconds": 30}
    return {"node.koordinator.sh/colocation-strategy": often | settings}


def events(cluster, node):
    found = cluster.request("GET", f"/api/v1/events?fieldSelector=involvedObject.name={node.name}")["items"]
    return [(each["type"], each["reason"], each["message"]) for each in found]


def test_the_stock_config_map_causes_no_warning(cluster, machine):
    node = machine(SERVICE)
    node.wait_for_manager()
    assert node.get("NodeSLO")["spec"]["resourceUsedThresholdWithBE"]["memoryEvictThresholdPercent"] == 70
    wait_for(lambda: ("Normal", "InForce", "generation 1 is in force") in events(cluster, node))

    doctor = node.agent.run("doctor")

    assert doctor.returncode == 0, doctor.stdout
    assert [line for line in node.agent.log.splitlines() if "level=info" not in line] == []
    assert [each for each in events(cluster, node) if each[0] != "Normal"] == []


def test_nothing_is_fought_over(cluster, machine):
    node = machine(
        SERVICE, annotations={"node.koordinator.sh/colocation-strategy": {"metricReportIntervalSeconds": 30}}
    )
    node.wait_for_manager()
    wait_for(
        lambda: any(each["name"] == BATCH[0] for each in node.get("NodeResourceTopology")["zones"][0]["resources"])
    )
    first = node.get("NodeMetric")["status"]["updateTime"]
    objects = [node.get(kind) for kind in ("Node", "NodeSLO", "NodeResourceTopology")]

    wait_for(lambda: node.get("NodeMetric")["status"]["updateTime"] != first, 60)

    assert [cluster.get(each) for each in objects] == objects


@pytest.mark.parametrize(
    ("settings", "names", "expected"),
    [
        pytest.param({}, BATCH, IDLE_BESIDE_SERVICE, id="batch"),
        pytest.param(
            {"cpuCalculatePolicy": "maxUsageRequest", "memoryCalculatePolicy": "maxUsageRequest"},
            BATCH,
            (9600 - 1000 - 4000, (26 - 2 - 8) * GI),
            id="batch by requests",
        ),
        pytest.param(
            {"midUnallocatedPercent": 50}, MID, ((16000 - 1000 - 4000) // 2, (40 - 2 - 8) * GI // 2), id="mid"
        ),
    ],
)
def test_the_managers_figures_are_ours(machine, settings, names, expected):
    node = machine(SERVICE, annotations=strategy(**settings))
    node.wait_for_manager()

    wait_for(lambda: near(node.figures(names), expected) and near(node.offer(names), expected), 75)


@pytest.mark.parametrize(
    ("edit", "field"),
    [
        ({"extensions": {"koordlet": RULES}}, "spec.extensions.koordlet.annotationRules"),
        ({"cpuBurstStrategy": {"policy": "auto"}}, "spec.cpuBurstStrategy.policy"),
    ],
    ids=["ours", "Koordinator's"],
)
def test_an_erased_edit_of_the_nodeslo_is_named(cluster, machine, edit, field):
    node = machine()
    node.wait_for_manager()
    nodeslo = node.get("NodeSLO")

    def findings():
        return node.agent.run("doctor", "-o", "json").stdout

    cluster.request("PATCH", cluster.path_of(nodeslo), {"spec": edit})

    wait_for(lambda: node.get("NodeSLO")["spec"] == nodeslo["spec"])
    said = f"koord-manager has erased what was written to {field},"
    wait_for(lambda: said in node.agent.log)
    wait_for(lambda: any(kind == "Warning" and said in message for kind, _, message in events(cluster, node)))
    assert said in findings()

    cluster.configure({"koordlet-config": {"clusterStrategy": RULES}})
    wait_for(lambda: said not in findings())


def test_our_key_in_the_config_map_counts_and_the_managers_own_edits_are_no_loss(cluster, machine):
    asks = {"koordinator.sh/cpuBurst": '{"cpuBurstPercent": 25}'}
    node = machine(pod("web", {"cpu": "4"}, qos="LS", annotations=asks))
    node.wait_for_manager()
    burst = {"cpu-burst-config": {"clusterStrategy": {"policy": "cpuBurstOnly", "cpuBurstPercent": 50}}}

    cluster.configure(burst)
    wait_for(lambda: node.value("web", "burst") == "100000")
    cluster.configure(burst | {"koordlet-config": {"clusterStrategy": RULES}})
    wait_for(lambda: node.value("web", "burst") == "200000")

    assert "has erased" not in node.agent.log


def test_normalization(cluster, machine):
    """The manager picks the ratio by the model and the hyper-threading that the agent reports."""
    models = {"Example": {"baseRatio": 1.25, "hyperThreadEnabledRatio": 2.0}}
    cluster.configure({"cpu-normalization-config": {"enable": True, "ratioModel": models}})

    node = machine(SERVICE, flags=["--feature-gates=CPUNormalization=true"])

    wait_for(lambda: node.value("service", "quota") == "200000")


def test_a_pod_that_a_profile_has_changed_gets_its_batch_limits(cluster, machine):
    spec = {"selector": {"matchLabels": {"kind": "job"}}, "qosClass": "BE", "priorityClassName": "koord-batch"}
    cluster.apply(named("config.koordinator.sh/v1alpha1", "ClusterColocationProfile", "jobs", spec=spec))
    job = pod("job", {"cpu": "1500m", "memory": "1Gi"}, labels={"kind": "job"})
    trial = {key: job[key] for key in ("metadata", "spec")}
    wait_for(lambda: BATCH[0] in str(cluster.request("POST", "/api/v1/namespaces/default/pods?dryRun=All", trial)))

    node = machine(job)

    assert "besteffort" in node.files.dirs["job"]  # where the kubelet has given it no limits
    wait_for(lambda: (node.value("job", "quota"), node.value("job", "memory.max")) == ("150000", str(GI)))
