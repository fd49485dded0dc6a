"""deploy/monitoring, through promtool and kustomize."""

import json
import subprocess
from collections import Counter
from pathlib import Path

import yaml

from tests.deploy.tools import DEPLOY, NAMESPACE, REPO, kustomize, program

FOLDER = DEPLOY / "monitoring"
RULES = yaml.safe_load((FOLDER / "rules.yaml").read_text())
DASHBOARD = json.loads((FOLDER / "dashboard.json").read_text())
ALERTS = [rule for group in RULES["groups"] for rule in group["rules"] if "alert" in rule]
CASES = Path(__file__).with_name("alert_cases.yaml")


def test_the_alerts_fire_and_stay_quiet_as_the_cases_say():
    done = subprocess.run([program("promtool"), "test", "rules", CASES], capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr


def test_every_alert_has_a_case_and_a_runbook():
    cases = [case for test in yaml.safe_load(CASES.read_text())["tests"] for case in test.get("alert_rule_test", ())]
    assert {case["alertname"] for case in cases if case["exp_alerts"]} == {rule["alert"] for rule in ALERTS}

    for rule in ALERTS:
        page, _, anchor = rule["annotations"]["runbook"].partition("#")
        assert anchor == rule["alert"].lower()
        assert f"\n### {rule['alert']}\n" in (REPO / page).read_text()


def test_kustomize_offers_the_same_rules_and_dashboard():
    objects = kustomize(FOLDER)
    config_map = objects["ConfigMap", "koordlet-dashboard"]

    assert objects["PrometheusRule", "koordlet"]["spec"] == RULES, "run deploy/monitoring/generate.sh"
    assert json.loads(config_map["data"]["koordlet.json"]) == DASHBOARD
    assert config_map["metadata"]["labels"]["grafana_dashboard"] == "1"
    assert {obj["metadata"]["namespace"] for obj in objects.values()} == {NAMESPACE}


def test_every_panel_takes_the_data_source_from_the_variable():
    sources = {panel["datasource"]["uid"] for panel in DASHBOARD["panels"] if panel["type"] != "row"}

    assert sources == {"${datasource}"}
    assert [variable["name"] for variable in DASHBOARD["templating"]["list"]] == ["datasource", "node"]


def test_the_panels_fill_the_grid_and_none_overlaps_another():
    places = [panel["gridPos"] for panel in DASHBOARD["panels"]]
    cells = Counter((p["x"] + x, p["y"] + y) for p in places for x in range(p["w"]) for y in range(p["h"]))

    assert cells == Counter((x, y) for x in range(24) for y in range(places[-1]["y"] + places[-1]["h"]))
    assert len({panel["id"] for panel in DASHBOARD["panels"]}) == len(places)
