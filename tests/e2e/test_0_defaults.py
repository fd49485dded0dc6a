"""The untouched chart is quiet, and docs/first-job.md works on it as a reader would paste it."""

import re

from tests.e2e.agent import NAMESPACE, Chart
from tests.e2e.shell import REPO, attempt, eventually, get, kubectl, run


def assert_quiet(chart):
    done = attempt("kubectl", "-n", NAMESPACE, "exec", "daemonset/koordlet", "--", "/koordlet", "doctor")
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.findall("level=(?:warn|error).*", chart.log()) == []


def test_the_untouched_chart_is_quiet_and_lends_nothing(node):
    chart = Chart(node)
    chart.install()

    assert_quiet(chart)
    chart.await_nri()
    assert "batch-" not in str(node.object()["status"])


def test_the_first_job_page(node):
    chart = Chart(node)
    chart.install()
    page = (REPO / "docs/first-job.md").read_text().replace("busybox", "localhost/pause:lab")
    offer, show, submit, burst, logs, undo = re.findall(r"```bash\n(.*?)```", page, re.DOTALL)
    limits, bursts = re.findall(r"```console\n\$ (.*?)\n(.*?)```", page, re.DOTALL)

    def paste(commands, expected=""):
        if node.cgroup == "v1":
            for v2_file, v1_file in (
                ("cpu.max.burst", "cpu/cpu.cfs_burst_us"),
                ("cpu.max", "cpu/cpu.cfs_quota_us"),
                ("memory.max", "memory/memory.limit_in_bytes"),
            ):
                commands = commands.replace(f"cgroup/{v2_file}", f"cgroup/{v1_file}")
            expected = expected.replace(" 100000", "")
        output = run("bash", "-ec", f"cd {REPO}\n{commands}")
        assert expected in output
        return output

    def offers():
        assert "<none>" not in paste(show)

    paste(offer)
    eventually(offers)
    paste(submit)
    eventually(lambda: paste(*limits), 240)
    node.expect({get("-n", "first-job", "pods")["items"][0]["metadata"]["name"]: {"idle": 1}})
    paste(burst)
    eventually(lambda: paste(*bursts))
    eventually(lambda: paste(logs, "CPUBurst"), 10)
    assert_quiet(chart)
    paste(undo)
    eventually(lambda: paste(f"{show.strip()} | tr -s ' '", "lab-node <none> <none>"))


def test_only_a_client_with_the_token_learns_pods_names(node, stock):
    token = kubectl(
        "-n", NAMESPACE, "get", "secret", "koordlet-metrics-token", "-o=go-template={{.data.token | base64decode}}"
    )
    url = f"http://{stock.pod()['status']['podIP']}:9316/metrics"

    def names_the_agents_pod():
        assert stock.pod()["metadata"]["name"] in node.sh(f"curl -fsS -H 'Authorization: Bearer {token}' {url}")

    eventually(names_the_agents_pod, 30)
    anonymous = node.sh(f"curl -fsS {url}")
    assert "koordlet_dry_run" in anonymous
    assert stock.pod()["metadata"]["name"] not in anonymous
