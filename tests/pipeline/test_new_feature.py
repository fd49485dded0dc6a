"""A feature that is declared in one file shows everywhere, with no other change."""

import json
import subprocess
import sys

import pytest

from tests.conformance.node import NODE_NAME
from tests.support.apiserver import wait_for
from tests.support.daemon import Daemon
from tests.support.rig import JOB, WEB

MODULE = "tests.support.example_feature"
MID_CPU = "kubernetes.io/mid-cpu"


def command(*words):
    done = subprocess.run(
        [sys.executable, "-m", MODULE, *map(str, words), "-o", "json"], capture_output=True, text=True
    )
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


def flags(rig):
    return f"--manifests={rig.node.root / 'manifests'}", "--feature-gates=Example=true"


def ask(rig, *words):
    return command(*words, *rig.node.flags(), *flags(rig))


def example(items):
    [found] = [each for each in items if each["name"] == "Example"]
    return found


@pytest.fixture
def rig(make_rig):
    rig = make_rig({"job": JOB, "web": WEB}, config={"colocation-config": {"enable": True}})
    (rig.node.root / "proc/loadavg").write_text("2.50 1.00 0.50 1/100 42\n")
    return rig


def test_plan_has_its_write_and_its_capacity_beside_that_of_batch(rig):
    plan = ask(rig, "plan")

    [write] = [each for each in plan["writes"] if each["policy"] == "Example"]
    assert write["path"].endswith("/memory.oom.group")
    assert plan["capacity"][MID_CPU] == int(rig.state.node.status.capacity["cpu"]) - 2500
    assert plan["capacity"]["kubernetes.io/batch-cpu"] > 0


def test_explain_has_it_for_pods_and_for_the_node(rig):
    job, web = (example(ask(rig, "explain", f"default/{name}")["policies"]) for name in ("job", "web"))

    assert (job["applies"], web["applies"], web["reasons"]) == (True, False, ["it is no batch pod"])
    assert "the load is 2.5" in example(ask(rig, "explain", "node")["policies"])["reasons"]


def test_doctor_checks_it_and_blames_it_for_its_collector(rig):
    assert example(ask(rig, "doctor")["features"])["state"] == "works"
    (rig.node.root / "proc/loadavg").unlink()

    [finding] = example(ask(rig, "doctor")["features"])["findings"]

    assert "cannot sample load average" in finding["cause"]


def test_doctor_names_its_unmet_requirement(make_rig):
    rig = make_rig({"job": JOB}, layout="v1-cgroupfs")

    check = example(ask(rig, "doctor")["features"])

    assert (check["state"], check["findings"][0]["remedy"]) == ("no", "Boot the node with cgroup v2.")


def test_validate_runs_its_lint(tmp_path):
    containers = [{"name": name, "resources": {"limits": {"kubernetes.io/batch-cpu": 1000}}} for name in "ab"]
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "job"}, "spec": {"containers": containers}}
    (tmp_path / "pod.json").write_text(json.dumps(pod))

    [finding] = command("validate", tmp_path / "pod.json")["findings"]

    assert (finding["field"], finding["message"]) == ("spec.containers", "its containers will be killed together")


def test_the_daemon_serves_its_metric(rig):
    daemon = Daemon(rig.node, NODE_NAME, *flags(rig))
    daemon.command[2] = MODULE

    with daemon:
        wait_for(lambda: daemon.metric("koordlet_example_load"))
        assert daemon.metric("koordlet_example_load") == 2.5


def test_the_public_builders_run_it():
    script = f"""
import {MODULE} as example
example.register()
from koordlet.testing import decide, pod, snapshot
print(decide(snapshot(pod("job", qos="BE"), gates={{"Example": True}}))["wishes"]["Example"])
"""

    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout

    assert printed == "{'default/job': {'memory.oom.group': 1}}\n"
