"""The chart's settings, as the agent reads them."""

import json

import msgspec
import pytest
import yaml

from koordlet.api.colocation import Colocation
from tests.deploy.tools import DEPLOY, chart, helm_template

DB = {"matchLabels": {"pool": "db"}}
GPU = {"matchExpressions": [{"key": "gpu", "operator": "Exists"}]}


def defaults(**values):
    return yaml.safe_load(chart(**values)["ConfigMap", "koordlet-defaults"]["data"]["defaults.yaml"])


def test_one_value_turns_lending_on():
    assert defaults() == {"colocation-config": {"enable": False}}
    assert defaults(colocation={"enabled": True}) == {"colocation-config": {"enable": True}}


def test_each_part_of_the_settings_goes_to_its_key():
    settings = {
        "resourceUsedThresholdWithBE": {"enable": False},
        "resourceQOSStrategy": {"beClass": {"cpuQOS": {"groupIdentity": 0}}},
        "cpuBurstStrategy": {"policy": "auto"},
        "systemStrategy": {"minFreeKbytesFactor": 100},
        "hostApplications": [{"name": "agent"}],
        "extensions": {"koordlet": {"pressureGuard": {"enable": False}}},
    }

    assert defaults(settings=settings) == {
        "colocation-config": {"enable": False},
        "resource-threshold-config": {"clusterStrategy": {"enable": False}},
        "resource-qos-config": {"clusterStrategy": {"beClass": {"cpuQOS": {"groupIdentity": 0}}}},
        "cpu-burst-config": {"clusterStrategy": {"policy": "auto"}},
        "system-config": {"clusterStrategy": {"minFreeKbytesFactor": 100}},
        "host-application-config": {"applications": [{"name": "agent"}]},
        "koordlet-config": {"clusterStrategy": {"pressureGuard": {"enable": False}}},
    }


def test_a_pool_has_an_entry_wherever_a_later_pool_has_one():
    later = {"cpuBurstStrategy": {"cpuBurstPercent": 0}, "hostApplications": []}
    pools = [
        {"name": "db", "nodeSelector": {"pool": "db"}, "colocation": {"enabled": False}},
        {"name": "gpu", "nodeSelector": GPU, "settings": later},
    ]
    db, gpu = {"name": "db", "nodeSelector": DB}, {"name": "gpu", "nodeSelector": GPU}
    applications = {"applications": [{"name": "agent"}]}

    file = defaults(colocation={"enabled": True}, settings={"hostApplications": [{"name": "agent"}]}, nodePools=pools)

    assert file == {
        "colocation-config": {"enable": True, "nodeConfigs": [db | {"enable": False}, gpu]},
        "cpu-burst-config": {"nodeStrategies": [db, gpu | {"cpuBurstPercent": 0}]},
        "host-application-config": applications | {"nodeConfigs": [db | applications, gpu | {"applications": []}]},
    }


@pytest.mark.parametrize("number", [1_000_000, 2**30, 10**15])
def test_a_large_integer_stays_one(number):
    settings = {"systemStrategy": {"n": number}}

    file = defaults(settings=settings, nodePools=[{"name": "db", "nodeSelector": DB, "settings": settings}])

    read = [file["system-config"]["clusterStrategy"]["n"], file["system-config"]["nodeStrategies"][0]["n"]]
    assert list(map(repr, read)) == [str(number)] * 2


def test_a_change_of_the_settings_rolls_the_pods():
    changes = [{}, {"colocation": {"enabled": True}}, {"nodePools": [{"name": "db", "nodeSelector": DB}]}, {}]

    first, second, third, again = (chart(**each)["DaemonSet", "koordlet"]["spec"]["template"] for each in changes)

    assert first == again
    assert first != second != third != first


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"colocation": {"enable": True}}, "enable"),
        ({"colocation": {"memoryReclaimThresholdPercent": "70%"}}, "memoryReclaimThresholdPercent"),
        ({"settings": {"cpuBurst": {}}}, "cpuBurst"),
        ({"nodePools": [{"name": "db"}]}, "nodeSelector"),
        ({"nodePools": [{"name": "db", "nodeSelector": {"spot": True}}]}, "spot"),
        ({"nodePools": [{"name": "db", "nodeSelector": DB | {"zone": "a"}}]}, "zone"),
    ],
    ids=str,
)
def test_a_mistyped_setting_is_refused(values, named):
    done = helm_template(values)

    assert done.returncode != 0
    assert named in done.stderr


def test_the_schema_has_every_key_of_colocation_config():
    schema = json.loads((DEPLOY / "chart/values.schema.json").read_text())
    keys = {field.encode_name for field in msgspec.structs.fields(Colocation)}

    assert schema["properties"]["colocation"]["properties"].keys() == keys - {"enable"} | {"enabled"}
