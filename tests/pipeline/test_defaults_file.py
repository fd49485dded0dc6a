"""The defaults file, which is the chart's layer of settings."""

import json

import pytest
import yaml

from koordlet.api import names
from koordlet.cluster import installation
from koordlet.cluster.installation import read_installation
from tests.conformance.node import put
from tests.insight import kit
from tests.support.command import run_command
from tests.support.rig import WEB

POOL = {"nodeSelector": {"matchLabels": {"pool": "a"}}}
ON, OFF = {"enable": True}, {"enable": False}
BURST = {"cpu-burst-config": {"clusterStrategy": {"policy": "cpuBurstOnly", "cpuBurstPercent": 10}}}


@pytest.fixture
def under(make_rig, tmp_path):
    def start(content, rig=None, **objects):
        put(path := tmp_path / "defaults.yaml", content if isinstance(content, str) else yaml.safe_dump(content))
        rig = rig or make_rig({"web": WEB}, trusted=False)
        rig.installation = read_installation(path)
        rig.edit(**objects).start().tick()
        return rig

    return start


@pytest.mark.parametrize(
    ("objects", "burst_us", "origin"),
    [
        ({}, 20_000, "defaults file"),
        ({"config": {"cpu-burst-config": {"clusterStrategy": {"cpuBurstPercent": 20}}}}, 40_000, "ConfigMap"),
        ({"nodeslo": {"cpuBurstStrategy": {"cpuBurstPercent": 30}}}, 60_000, "NodeSLO"),
    ],
)
def test_it_is_the_lowest_layer_and_explain_names_it(under, objects, burst_us, origin):
    rig = under(BURST, **objects)

    origins = {each.name: each.layer for each in kit.named(kit.pod(rig, "web").policies)["CPUBurst"].settings}
    assert (rig["web/app", "burst"], rig.warnings) == (burst_us, "")
    assert origins == {"policy": "defaults file", "cpuBurstPercent": origin}


@pytest.mark.parametrize(
    ("file", "config", "annotation", "on"),
    [
        (ON, None, {}, True),
        (OFF | {"nodeConfigs": [POOL | ON]}, None, {}, True),
        (OFF | {"nodeConfigs": [{"nodeSelector": {"matchLabels": {"pool": "b"}}} | ON]}, None, {}, False),
        (ON | {"nodeConfigs": [POOL | OFF]}, None, ON, False),
        (OFF, None, ON, False),
        (ON, None, OFF, False),
        ({"nodeConfigs": [POOL | ON]}, OFF, {}, False),
        (ON, {"nodeConfigs": [POOL | OFF]}, ON, False),
        (ON, {"cpuReclaimThresholdPercent": 50}, {}, True),
        (OFF, ON, {}, True),
        (OFF, {"nodeConfigs": [POOL | ON]}, {}, False),
    ],
)
def test_who_may_turn_colocation_on(under, file, config, annotation, on):
    node = {"labels": {"pool": "a"}, "annotations": {names.COLOCATION_STRATEGY: annotation}}

    rig = under({"colocation-config": file}, node=node, config=config and {"colocation-config": config})

    assert rig.status.snapshot.settings.colocation.enable is on


def test_a_config_map_without_host_applications_leaves_the_files(under):
    rig = under({"host-application-config": {"applications": [{"name": "nginx"}]}}, config=BURST)

    assert [each.name for each in rig.status.snapshot.settings.spec.host_applications] == ["nginx"]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("a: [", "it is broken, and it is ignored: line 2"),
        ("- a", "expected one mapping"),
        ("colocation-config: {}\ncolocation-config: {}", "duplicate key"),
        ({"colocation": ON}, "unknown key 'colocation' is ignored; did you mean colocation-config?"),
        ({"colocation-config": {"enabel": True}}, "did you mean enable?"),
        ({"colocation-config": {"enable": "yes please"}}, "colocation-config is broken, and it is ignored: enable"),
    ],
)
def test_a_mistake_is_named_once_with_the_file(under, tmp_path, content, said):
    (notice,) = under(content).status.notices

    assert str(notice).startswith(f"Node node-1: defaults file {tmp_path / 'defaults.yaml'}: ")
    assert said in notice.message


@pytest.mark.parametrize("content", ["a: [", {"cpu-burst-config": {"clusterStrategy": {"policy": 1}}}])
def test_a_broken_file_leaves_the_last_good_one(under, content):
    rig = under(content, under(BURST))

    assert (rig["web/app", "burst"], "its last good version stays" in rig.warnings) == (20_000, True)


@pytest.mark.parametrize(
    ("key", "more", "lost"),
    [("annotationRules", "", False), ("anotationRules", "", True), ("annotationRules", "]", True)],
)
def test_its_rules_count_and_can_be_misspelt(under, key, more, lost):
    rig = under(f"koordlet-config:\n  clusterStrategy:\n    {key}: [{{namespaces: [a], default: allow}}]{more}")

    assert rig.status.snapshot.settings.rules_lost is lost


def test_only_a_file_that_is_named_must_exist(tmp_path, monkeypatch):
    monkeypatch.setattr(installation, "DEFAULTS_FILE", tmp_path / "absent.yaml")

    assert read_installation(None).defaults is None
    assert read_installation(tmp_path / "absent.yaml").defaults.problem == "No such file or directory"


@pytest.mark.parametrize("by_flag", [True, False])
def test_a_command_reads_it(make_rig, tmp_path, monkeypatch, by_flag):
    node = make_rig({"web": WEB}).node
    put(path := tmp_path / "defaults.yaml", yaml.safe_dump(BURST))
    monkeypatch.setattr(installation, "DEFAULTS_FILE", tmp_path / "absent.yaml" if by_flag else path)
    flags = [f"--manifests={node.root / 'manifests'}", *[f"--defaults-file={path}"] * by_flag]

    done = run_command("plan", *node.flags(), *flags, "-o", "json")

    assert {str(each["to"]) for each in json.loads(done.out)["writes"]} == {"20000"}
