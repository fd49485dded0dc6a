"""The benchmark still runs, and judges as it says. Its timings are not asserted."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.footprint import meters, report
from benchmarks.footprint.measure import Outcome
from tests.support.apiserver import unavailable_reason
from tests.support.needs import skip_or_fail

AT_THE_LIMITS = {
    "peak_rss_mib": 70,
    "steady_writes": 0,
    "api_requests_per_minute": 3,
    "edit_last_file_p95_ms": 249,
}
OURS = AT_THE_LIMITS | {"steady_millicores": 20, "charged_mib": 60}
PEER = {"steady_millicores": 200, "peak_rss_mib": 140, "charged_mib": 90}


@pytest.mark.parametrize("figure", [None, *AT_THE_LIMITS])
def test_a_figure_beyond_its_target_is_a_miss(figure):
    figures = {name: limit + (name == figure) for name, limit in AT_THE_LIMITS.items()}

    assert report.judge(250, Outcome(figures), None)["missed"] == ([figure] if figure else [])


@pytest.mark.parametrize(
    ("pods", "peer", "missed"),
    [
        (250, {}, []),
        (250, {"steady_millicores": 199}, ["steady_millicores_ratio"]),
        (250, {"charged_mib": 89}, ["charged_mib_ratio"]),
        (250, {"peak_rss_mib": 139}, ["peak_rss_mib_ratio"]),
        (110, {"steady_millicores": 99}, []),
    ],
)
def test_ratios_are_judged_on_a_full_node(pods, peer, missed):
    assert report.judge(pods, Outcome(OURS), Outcome(PEER | peer))["missed"] == missed


def test_the_table_has_ratios_and_names_the_files_that_differ(capsys):
    paths = [f"/besteffort/pod{digit * 36}/cpu.max" for digit in "12"]
    ours = Outcome(OURS, values=dict.fromkeys(paths, "1000"))
    peer = Outcome(PEER, values=dict.fromkeys(paths, "max"))

    report.show("heading", [report.judge(250, ours, peer)])

    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "Steady CPU, millicores 20 200 0.10 <= 0.1 met" in lines
    assert "2 /besteffort/*/cpu.max: 1000 against max" in lines


def test_the_meter_counts_a_process_s_calls():
    before = meters.read(os.getpid())
    with open(os.devnull, "wb", buffering=0) as file:
        file.writelines([b"x"] * 1000)

    assert 1000 <= meters.read(os.getpid()).writes - before.writes < 2000


def test_a_short_run_gives_every_figure():
    if reason := unavailable_reason():
        skip_or_fail(reason)
    flags = ["--pods=4", "--seconds=1", "--edits=1", "--new-pods=1", "--warm-up=0", "--layout=folders", "-ojson"]

    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.footprint", *flags],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        timeout=600,
    )

    assert done.stdout, done.stderr
    [result] = json.loads(done.stdout)["results"]
    figures = result["koordlet"]["figures"]
    assert done.returncode == bool(result["missed"])
    assert {row.figure for row in report.ROWS} - figures.keys() <= {
        "pods_reported",  # a report takes a minute
        *("charged_mib", "kernel_mib"),  # only on the real node
    }
    assert figures["files_per_edit"] == 9  # three services, each a pod and two containers
