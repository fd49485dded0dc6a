"""The untouched chart is quiet, and docs/first-job.md works on it as a reader would paste it."""

import json
import re

import pytest

from tests.e2e.agent import CONTROLLER, NAMESPACE, Chart
from tests.e2e.node import NAME
from tests.e2e.shell import REPO, attempt, eventually, get, kubectl, run

# An emulated guest can take longer over a first handshake than the webhook's timeout.
TRIAL = """
kubectl create namespace trial --dry-run=client -o yaml | kubectl apply -f -
kubectl label namespace trial koordlet.koordinator.sh/batch=all
kubectl -n trial run trial --image=localhost/pause:lab --dry-run=server -o yaml
"""


def assert_quiet(chart):
    done = attempt("kubectl", "-n", NAMESPACE, "exec", "daemonset/koordlet", "--", "/koordlet", "doctor")
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.findall("level=(?:warn|error).*", chart.log()) == []


def assert_pods_names_need_the_token(chart):
    template = "-o=go-template={{.data.token | base64decode}}"
    token = kubectl("-n", NAMESPACE, "get", "secret", "koordlet-metrics-token", template)
    scrape = f"curl -fsS http://{chart.pod()['status']['podIP']}:9316/metrics"

    assert "first-job" in chart.node.sh(f"{scrape} -H 'Authorization: Bearer {token}'")
    anonymous = chart.node.sh(scrape)
    assert "koordlet_dry_run" in anonymous
    assert "first-job" not in anonymous


def test_the_untouched_chart_is_quiet_and_lends_nothing(node):
    if node.mode != "v2-systemd":
        pytest.skip("one mode is enough")
    chart = Chart(node)
    chart.install(controller=True)

    assert_quiet(chart)
    chart.await_nri()
    assert "batch-" not in str(node.object()["status"])


def test_the_first_job_page(node, report):
    if node.mode != "v2-systemd":
        pytest.skip("one mode is enough")
    chart = Chart(node)
    chart.install(controller=True)
    page = (REPO / "docs/first-job.md").read_text().replace("busybox", "localhost/pause:lab")
    offer, show, submit, look, burst, logs, undo = re.findall(r"```bash\n(.*?)```", page, re.DOTALL)
    limits, bursts = re.findall(r"```console\n\$ (.*?)\n(.*?)```", page, re.DOTALL)

    def paste(commands, expected=""):
        output = run("bash", "-ec", f"cd {REPO}\n{commands}")
        assert expected in output
        return output

    def offers():
        assert "<none>" not in paste(show)

    paste(offer)
    eventually(offers)
    with chart.webhooks_forwarded():
        eventually(lambda: paste(TRIAL, "koord-batch"))
        paste(submit)
        eventually(lambda: paste(*limits), 240)
    node.expect({get("-n", "first-job", "pods")["items"][0]["metadata"]["name"]: {"idle": 1}})

    def status_shows_it():
        [row] = json.loads(kubectl("koordlet", "status", "-o", "json"))["nodes"]
        assert (row["verdict"], row["batchPods"], row["cpu"]["taken"]) == ("OK", 1, 500)

    eventually(status_shows_it)
    report(paste(look, "batch-cpu limit 500m"))
    assert kubectl("koordlet", "doctor", "--node", NAME).startswith(f"Node {NAME}  (from the running agent)")
    assert re.findall("level=(?:warn|error).*", kubectl("-n", NAMESPACE, "logs", CONTROLLER, "--all-pods")) == []
    paste(burst)
    eventually(lambda: paste(*bursts))
    eventually(lambda: paste(logs, "CPUBurst"), 10)
    assert_quiet(chart)
    assert_pods_names_need_the_token(chart)
    paste(undo)
    eventually(lambda: paste(f"{show.strip()} | tr -s ' '", "lab-node <none> <none>"))


def test_a_node_that_lends_is_quiet(stock):
    assert_quiet(stock)
