import socket
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import pytest

from koordlet.host.cgroup_watcher import CgroupWatcher
from koordlet.host.kernel import Host
from tests.agent.process_kit import PODS, daemon
from tests.support.apiserver import wait_for


def test_it_follows_edits_and_withdraws_bursts_on_sigterm(node):
    with daemon(node) as agent:
        wait_for(lambda: node.read()["web", "burst"] == "200000")
        node.write_manifests({"pods": PODS, "nodeslo": {"cpuBurstStrategy": {"policy": "auto", "cpuBurstPercent": 5}}})
        wait_for(lambda: node.read()["web", "burst"] == "10000")

        second, plan = agent.run("restore"), agent.run("plan")
        assert (second.returncode, "another koordlet" in second.stderr) == (1, True)
        assert (plan.returncode, "No file needs a change" in plan.stdout) == (0, True)
        assert agent.stop() == 0

    assert (node.read()["web", "burst"], node.read()["job", "quota"]) == ("0", "50000")
    assert 'reason="the agent is stopping: the original goes back"' in agent.log


def test_a_dry_run_reports_in_logs_and_metrics_and_changes_nothing(node):
    before = node.read()
    with daemon(node, "--dry-run") as agent:
        wait_for(lambda: agent.metric("koordlet_planned_writes") == 8)
        assert (agent.metric("koordlet_dry_run"), agent.metric("koordlet_writes_total")) == (1, None)
        assert agent.stop() == 0

    assert agent.log.count('msg="would write"') == 8
    assert (node.read(), list((node.root / "state").iterdir())) == (before, [])


def test_it_is_healthy_but_not_ready_until_the_node_is_there(node):
    (node.root / "manifests/node.yaml").unlink()
    with daemon(node, "--feature-gates=AuditEventsHTTPHandler=true") as agent:
        assert [agent.get(path)[0] for path in ("/healthz", "/readyz", "/metrics", "/events")] == [200, 503, 200, 404]
        wait_for(lambda: "AuditEventsHTTPHandler does nothing without gate AuditEvents" in agent.log)

        node.write_manifests({"pods": PODS})
        wait_for(lambda: agent.get("/readyz")[0] == 200)


def test_a_port_that_is_taken_is_one_clear_line(node):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = daemon(node).run(f"--addr=127.0.0.1:{taken.getsockname()[1]}")

    assert (done.returncode, done.stderr.count("\n"), "Change --addr" in done.stderr) == (1, 1, True)


def test_the_daemon_loads_none_of_the_heavy_modules():
    code = (
        "import sys, koordlet.cli.main, koordlet.agent.daemon, koordlet.cluster.apiserver, koordlet.kube.client;"
        "print([name for name in ('rich', 'kubernetes.client.api', 'koordlet.demo') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


@pytest.mark.parametrize("layout", ["v2-systemd", "v1-real"])
def test_a_new_pod_cgroup_is_reported_at_once(make_rig, layout):
    rig, born = make_rig({}, layout=layout), threading.Event()
    rig.tick()
    tree, tiers = Host(rig.roots).tree, rig.status.snapshot.tiers
    with closing(CgroupWatcher(tree, born.set)) as watch:
        watch.watch(tiers)
        assert not born.wait(0.1)

        Path(tree.folder(f"{tiers.best_effort}/pod1")).mkdir()

        assert born.wait(30)
