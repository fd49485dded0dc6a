"""The latency benchmark still runs on the real kernel. Its timings are not asserted."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.latency.pods import make_pods
from benchmarks.latency.scenarios import Scenario
from benchmarks.latency.tree import scratch_tree
from koordlet.demo.processes import child
from tests.support.needs import need_cgroup_v1, skip_or_fail


@pytest.fixture(autouse=True)
def _machine():
    need_cgroup_v1()
    if not shutil.which("cc"):
        skip_or_fail("needs a C compiler")


def bench(*flags):
    command = [sys.executable, "-m", "benchmarks.latency", "--rounds=1", "--seconds=0.5", "--warm-up=0", *flags]
    return subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True, timeout=600)


def test_a_short_run_gives_figures_that_can_be_shown_again(tmp_path):
    saved = tmp_path / "results.json"

    done = bench("--scenario=fan-out,burst", "--setting=alone,no-agent,idle", f"--save={saved}", "--output=json")

    assert done.stdout, done.stderr
    report = json.loads(done.stdout)
    fan_out, throttled = ({trial["setting"]: trial for trial in each["trials"]} for each in report["results"])
    assert done.returncode == any(verdict["outcome"] == "MISSED" for verdict in report["verdicts"])
    assert fan_out["alone"]["requests"] == fan_out["no-agent"]["requests"] == fan_out["idle"]["requests"] > 0
    assert fan_out["alone"]["batch_units_per_s"] == 0 < fan_out["no-agent"]["batch_cores"]
    assert throttled["no-agent"]["agent_millicores"] == 0 < throttled["burst"]["service_cores"]
    assert json.loads(bench("--render", saved, "--output=json").stdout) == report
    assert "cuts p99 by 70%" in bench("--render", saved).stdout


def test_a_warning_of_the_agent_ends_the_run():
    done = bench("--scenario=spin", "--setting=alone", '--guard=broken={"enable": "perhaps"}')

    assert (done.returncode, done.stdout) == (1, "")
    assert "bench-latency: the agent warns" in done.stderr


def test_a_process_joins_the_scratch_hierarchies_and_no_other(tmp_path):
    pods = make_pods(Scenario("", "easy"), cpus=2)
    with scratch_tree(tmp_path / "cgroup", pods, cpus=2) as tree, child(["sleep", "60"]) as process:
        tops = [link.resolve() for link in tree.root.iterdir() if link.is_symlink()]
        tree.adopt(pods[0], process.pid)
        lines = Path(f"/proc/{process.pid}/cgroup").read_text().splitlines()

    joined = {name for line in lines if line.endswith(pods[0].container) for name in line.split(":")[1].split(",")}
    assert joined - {""} == {"cpu", "cpuacct", "cpuset"}
    assert ("" in joined) == Path("/sys/fs/cgroup/unified").exists()
    assert not [top for top in tops if top.exists()]
