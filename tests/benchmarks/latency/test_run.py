"""The latency benchmark still runs on the real kernel. Its timings are not asserted."""

import json
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from msgspec.structs import replace

from benchmarks.latency import programs
from benchmarks.latency.client import Client, schedule
from benchmarks.latency.pods import make_pods
from benchmarks.latency.servers import SERVERS
from benchmarks.latency.tree import scratch_tree
from koordlet.demo.processes import child
from tests.support.needs import need_cgroup_v1, skip_or_fail


@pytest.fixture(autouse=True)
def _machine():
    need_cgroup_v1()
    if not (shutil.which("cc") and shutil.which("xz") and shutil.which("apache2", path="/usr/sbin")):
        skip_or_fail("needs a C compiler, xz and Debian's apache2-bin")


def bench(*flags):
    command = [sys.executable, "-m", "benchmarks.latency", "--rounds=1", "--seconds=0.5", "--warm-up=0", *flags]
    return subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True, timeout=600)


def test_a_short_run_gives_figures_that_can_be_shown_again(tmp_path):
    saved = tmp_path / "results.json"

    done = bench("--scenario=apache-light-xz,burst", "--setting=alone,no-agent,colocation", f"--save={saved}", "-ojson")

    assert done.stdout, done.stderr
    report = json.loads(done.stdout)
    pair, throttled = ({trial["setting"]: trial for trial in each["trials"]} for each in report["results"])
    assert done.returncode == any(verdict["outcome"] == "MISSED" for verdict in report["verdicts"])
    assert pair["alone"]["requests"] == pair["no-agent"]["requests"] == pair["colocation"]["requests"] > 0
    assert pair["no-agent"]["batch_cores"] > 0
    assert throttled["no-agent"]["agent_millicores"] == 0 < throttled["burst"]["service_cores"]
    assert json.loads(bench("--render", saved, "--output=json").stdout) == report
    assert "cuts p99 by 70%" in bench("--render", saved).stdout


def test_the_client_counts_the_time_that_a_request_queues(tmp_path):
    """The server answers one request in 50 ms, so the third of three that fall due together cannot take under 150."""

    def answer(listener):
        with listener.accept()[0] as connection:
            while connection.recv(1024):
                time.sleep(0.05)
                connection.sendall(b":1\r\n")

    with ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        threading.Thread(target=answer, args=(listener,), daemon=True).start()
        server = replace(SERVERS["redis"], connections=1)
        client = Client(stack, programs.build("client", tmp_path), server, listener.getsockname()[1])

        latencies_ns = client.play(schedule([0, 0, 0], 0))

    assert len(latencies_ns) == 3
    assert all(each >= turn * 50_000_000 for turn, each in enumerate(latencies_ns, 1))


def test_a_warning_of_the_agent_ends_the_run():
    done = bench(
        "--scenario=apache-light-threads", "--setting=alone", "--learning=0", '--guard=broken={"enable": "perhaps"}'
    )

    assert (done.returncode, done.stdout) == (1, "")
    assert "bench-latency: the agent warns" in done.stderr


def test_a_process_joins_the_scratch_hierarchies_and_no_other(tmp_path):
    pods = make_pods(2, request=0.5, limit=None, batch=True)
    with scratch_tree(tmp_path / "cgroup", pods, cpus=2) as tree, child(["sleep", "60"]) as process:
        tops = [link.resolve() for link in tree.root.iterdir() if link.is_symlink()]
        tree.adopt(pods[0], process.pid)
        lines = Path(f"/proc/{process.pid}/cgroup").read_text().splitlines()

    joined = {name for line in lines if line.endswith(pods[0].container) for name in line.split(":")[1].split(",")}
    assert joined - {""} == {"cpu", "cpuacct", "cpuset"}
    assert ("" in joined) == Path("/sys/fs/cgroup/unified").exists()
    assert not [top for top in tops if top.exists()]
