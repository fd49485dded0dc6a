"""Pod authors are not trusted: namespaces that no rule names, misspelt rules, and the kubelet's pins."""

import json

import pytest
from msgspec.structs import replace

from koordlet.api import names
from koordlet.api.installation import Installation
from koordlet.cluster import installation
from koordlet.insight.doctor_screen import print_checkup
from koordlet.insight.questions import AboutHealth
from koordlet.model.creation import CreateContainerRequest, Limits
from koordlet.testing import container, decide, pod, pod_document, snapshot
from tests.conformance.node import put
from tests.conformance.objects import uid_of
from tests.insight import kit
from tests.support.builders import ANOLIS
from tests.support.rig import GIB, JOB, PAUSED, WEB
from tests.validation.kit import config_map, findings

ALLOW = {"namespaces": ["*"], "default": "allow"}
GREEDY = {names.OOM_SCORE: "-1000", names.EVICTION_POLICY: "[]"}
PINNED = {
    "containers": {"app": {"limits": {"cpu": 2, "memory": "1Gi"}}},
    "annotations": {names.RESOURCE_STATUS: {"cpuset": "2-3"}},
}


def own(**fields):
    return {"extensions": {"koordlet": fields}}


def cluster(**fields):
    return {"koordlet-config": {"clusterStrategy": fields}}


def trusted_namespaces(make_rig, agent_namespace="koordinator-system", before=None, **objects):
    """Those in which a pod keeps its OOM score and its opt-out of eviction."""
    spaces = ("default", "kube-system", "koordinator-system", "ops")
    rig = make_rig({each: WEB | {"namespace": each, "annotations": GREEDY} for each in spaces}, trusted=False)
    rig.installation = Installation(agent_namespace)
    if before:
        rig.edit(**before).tick()
    rig.edit(**objects).tick()
    left = {view.pod.metadata.namespace: view.annotations for view in rig.status.snapshot.pods}
    trusted = {name for name, each in left.items() if each.placement.oom_score == -1000}
    assert trusted == {name for name, each in left.items() if not each.eviction.allows("BEMemoryEvict")}
    return trusted, rig.warnings


@pytest.mark.parametrize(
    ("agent", "rules", "trusted"),
    [
        ("koordinator-system", [], {"kube-system", "koordinator-system"}),
        ("ops", [], {"kube-system", "ops"}),
        ("ops", [{"namespaces": ["def*"], "default": "allow"}], {"kube-system", "ops", "default"}),
        ("ops", [{"namespaces": ["kube-system"], "default": "cap"}], {"ops"}),
        ("ops", [{"namespaces": ["*"], "default": "cap"}], set()),
    ],
)
def test_only_the_system_namespaces_are_trusted_without_a_rule(make_rig, agent, rules, trusted):
    assert trusted_namespaces(make_rig, agent, nodeslo=own(annotationRules=rules))[0] == trusted


@pytest.mark.parametrize(("text", "namespace"), [("ops\n", "ops"), (None, "koordinator-system")])
def test_the_agents_namespace_is_that_of_its_service_account(tmp_path, monkeypatch, text, namespace):
    monkeypatch.setattr(installation, "NAMESPACE_FILE", tmp_path / "namespace")
    if text:
        put(tmp_path / "namespace", text)

    assert installation.read_installation(None).namespace == namespace


MISSPELT = {
    "the key": {"config": cluster(anotationRules=[ALLOW])},
    "the key, beyond recognition": {"config": cluster(policies=[ALLOW])},
    "the key's case in a NodeSLO": {"nodeslo": own(annotationrules=[ALLOW])},
    "a kind": {"config": cluster(annotationRules=[ALLOW | {"oomScores": "cap"}])},
    "a needed field": {"config": cluster(annotationRules=[{"namespace": ["*"], "default": "allow"}])},
    "a value": {"nodeslo": own(annotationRules=[ALLOW | {"eviction": "capp"}])},
    "no list": {"config": cluster(annotationRules=ALLOW)},
    "the extension": {"nodeslo": {"extensions": {"kordlet": {"annotationRules": [ALLOW]}}}},
    "the depth": {"config": {"koordlet-config": {"annotationRules": [ALLOW]}}},
    "the ConfigMap's key": {"config": {"koordlet": {"clusterStrategy": {"annotationRules": [ALLOW]}}}},
    "another key": {"config": {"system-config": {"clusterStrategy": {"annotationRules": [ALLOW]}}}},
    "the JSON": {"config": {"koordlet-config": '{"clusterStrategy": {"annotationRules": [{"namespaces"'}},
    "the JSON and the key": {"config": {"koordlet-config": '{"clusterStrategy": {"anotationRules": ['}},
    "its neighbour": {"nodeslo": own(annotationRules=[ALLOW], capacityPredictor=1)},
    "above sound rules": {"config": cluster(annotationRules=[ALLOW]), "nodeslo": own(anotationRules=[ALLOW])},
}


@pytest.mark.parametrize("objects", MISSPELT.values(), ids=MISSPELT)
def test_misspelt_rules_cap_every_namespace(make_rig, objects):
    trusted, warnings = trusted_namespaces(make_rig, **objects)

    assert (trusted, warnings.count("so every namespace is capped")) == (set(), 1)


@pytest.mark.parametrize(
    ("spec", "trusting"),
    [
        (own(annotationRules=[ALLOW | {"default": "capp"}]), 0),
        (own(annotationRules=[ALLOW], capacityPredictor=1), 4),
    ],
    ids=["the rules", "something else"],
)
def test_last_good_rules_allow_only_while_they_are_still_what_is_written(make_rig, spec, trusting):
    before = {"nodeslo": own(annotationRules=[ALLOW])}

    assert len(trusted_namespaces(make_rig, before=before, nodeslo=spec)[0]) == trusting


@pytest.mark.parametrize(
    "objects",
    [
        {"config": {"koordlet-config": "{"}, "nodeslo": {"cpuBurstStrategy": 1}},
        {"config": cluster(AnnotationRules=[{"Namespaces": ["x"], "default": "cap", "pause": None}])},
        {
            "config": {
                "koordlet-config": {
                    "nodeStrategies": [{"nodeSelector": {"matchLabels": {"a": "b"}}, "annotationRules": [ALLOW]}]
                }
            }
        },
    ],
    ids=["broken without rules", "JSON in any case", "for other nodes"],
)
def test_other_mistakes_and_sound_rules_leave_the_system_trusted(make_rig, objects):
    assert trusted_namespaces(make_rig, **objects)[0] == {"kube-system", "koordinator-system"}


@pytest.mark.parametrize(
    ("node", "asked", "burst_us", "restricted"),
    [
        ({}, {"policy": "cpuBurstOnly"}, 200_000, False),
        ({}, {"policy": "cpuBurstOnly", "cpuBurstPercent": 40}, 80_000, False),
        ({}, {"policy": "cpuBurstOnly", "cpuBurstPercent": 900}, 200_000, True),
        ({}, {"policy": "auto"}, 200_000, True),
        ({}, {"policy": "cfsQuotaBurstOnly"}, None, True),
        ({"policy": "cpuBurstOnly", "cpuBurstPercent": 10}, {"cpuBurstPercent": 900}, 200_000, True),
        ({"policy": "cpuBurstOnly", "cpuBurstPercent": 300}, {"cpuBurstPercent": 900}, 600_000, True),
    ],
)
def test_kernel_burst_goes_up_to_the_quota_even_on_a_kernel_that_takes_more(node, asked, burst_us, restricted):
    web = pod("web", container(cpu=2), annotations={names.CPU_BURST: asked})

    decided = decide(replace(snapshot(web, spec={"cpuBurstStrategy": node}), kernel=ANOLIS))

    files = decided["wishes"].get("CPUBurst", {}).get("default/web/main", {})
    assert (files.get("cpu.max.burst"), bool(decided["warnings"])) == (burst_us, restricted)


@pytest.mark.parametrize(
    ("described", "rules", "protected"),
    [(WEB, [], GIB), (WEB, [{"namespaces": ["default"], "default": "cap"}], 0), (JOB, [], 0)],
    ids=["a service", "a written cap", "batch memory"],
)
def test_memory_protection_goes_up_to_a_native_request(make_rig, described, rules, protected):
    asking = described | {"annotations": {names.MEMORY_QOS: {"minLimitPercent": 100}}}
    rig = make_rig({"a": asking}, trusted=False, nodeslo=own(annotationRules=rules))

    rig.tick()

    assert rig["a", "memory.min"] == protected


def test_resctrl_and_block_io_are_ignored_though_a_written_cap_keeps_them():
    blocks = {"blocks": [{"type": "device", "name": "/dev/sda", "ioCfg": {"writeBPS": 1}}]}
    web = pod("web", annotations={names.POD_RESCTRL: {"mb": {"schemata": {"percent": 50}}}, names.BLKIO_QOS: blocks})

    plain, capped = (
        snapshot(web, spec=spec).pods[0].annotations.placement
        for spec in (None, own(annotationRules=[ALLOW | {"default": "cap"}]))
    )

    assert (plain.resctrl, plain.blocks) == (None, ())
    assert (capped.resctrl.mb.schemata.percent, len(capped.blocks)) == (50, 1)


def test_a_batch_pods_own_pause_does_not_free_it(make_rig):
    rig = make_rig({"job": JOB | PAUSED}, trusted=False)
    rig.tick()
    rig["job/main", "quota"] = rig["job/main", "memory.max"] = "max"

    rig.tick(12)

    assert (rig["job/main", "quota"], rig["job/main", "memory.max"]) == (50_000, 2 * GIB)


def cpus_at_creation(rig, name):
    cgroup = next(each.cgroup for each in rig.status.snapshot.pods if each.pod.metadata.name == name)
    creation = CreateContainerRequest(pod_folder=cgroup.rpartition("/")[2], name="app", id="new1", limits=Limits())
    return rig.pipeline.container_hook.adjust(creation).cpus


def test_nothing_is_pinned_until_the_kubelets_pins_are_known_and_that_is_said_once(make_rig):
    near = WEB | {"annotations": {names.RESOURCE_STATUS: {"numaNodeResources": [{"resources": {"cpu": 1}}]}}}
    pods = {"db": PINNED, "cache": PINNED, "web": near}
    rig = make_rig(pods, gates=["CPUSetAllocator", "UnsetCPUQuota"], host={"kubelet_dir": False})

    assert (rig.tick(3), bool(cpus_at_creation(rig, "db"))) == ([], False)
    assert ["own pins are unknown" in each.message for each in rig.status.notices] == [True]

    put(rig.roots.kubelet / "cpu_manager_state", json.dumps({"policyName": "none"}))
    rig.tick(12)
    assert (rig["db/app", "cpuset"], bool(cpus_at_creation(rig, "db")), rig.warnings) == ("2-3", True, "")


@pytest.mark.parametrize("shared", ["0-2,5-15", "0-15"])
def test_a_trusted_pod_cannot_take_a_neighbours_pinned_cpus(make_rig, shared):
    rig = make_rig({"db": PINNED, "etcd": {"containers": PINNED["containers"]}}, gates=["CPUSetAllocator"])
    state = {"policyName": "static", "defaultCpuSet": shared, "entries": {uid_of("etcd"): {"app": "3-4"}}}
    put(rig.roots.kubelet / "cpu_manager_state", json.dumps(state))

    assert (rig.tick(3), bool(cpus_at_creation(rig, "db"))) == ([], False)
    assert "CPUs 3 are absent, reserved or pinned by the kubelet" in rig.warnings


@pytest.mark.parametrize("dry_run", [False, True])
def test_doctor_lists_every_pod_that_the_default_cap_restricts(make_rig, dry_run):
    tenants = {f"web-{number:02}": WEB | {"annotations": GREEDY} for number in range(12)}
    others = {"plain": WEB, "dns": WEB | {"namespace": "kube-system", "annotations": {names.EVICTION_POLICY: "[]"}}}
    rig = make_rig(tenants | others, trusted=False).start(dry_run=dry_run)

    checkup = kit.ask(rig, AboutHealth(), {"dry_run": dry_run}).checkup

    found = [(check.name, each.cause.partition(":")[0]) for check in checkup.checks for each in check.findings]
    assert found == [("annotations", f"Pod default/{name}") for name in tenants]
    screen = kit.printed(print_checkup, checkup, 200)
    assert all(name in screen for name in tenants)


@pytest.mark.parametrize(
    ("namespace", "data", "said"),
    [
        ("tenant", None, "the default for namespaces without annotationRules caps it"),
        ("kube-system", None, None),
        ("tenant", cluster(annotationRules=[ALLOW]), None),
        ("kube-system", cluster(annotationRules=[ALLOW | {"oomScores": "cap"}]), "the fallback for misspelt"),
    ],
)
def test_validate_agrees(tmp_path, namespace, data, said):
    web = pod_document("web", container(cpu=1), namespace=namespace, annotations={names.OOM_SCORE: "-1000"})

    found = findings(tmp_path, web, *([config_map(data)] if data else []))

    assert [each.message.startswith(said) for each in found if each.severity == "warning"] == [True] * bool(said)


def test_validate_fails_rules_that_nothing_else_would_name(tmp_path):
    (found,) = findings(tmp_path, config_map(MISSPELT["the ConfigMap's key"]["config"]))

    assert (found.severity, "every namespace is capped" in found.message) == ("error", True)
