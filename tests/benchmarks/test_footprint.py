"""The benchmark still runs, and judges as it says. Its timings are not asserted."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from benchmarks.footprint import compare
from benchmarks.measure import Figures
from tests.support.apiserver import unavailable_reason
from tests.support.needs import skip_or_fail

AT_THE_LIMITS = Figures(80, 40, 0, 0, 249, 249, edit_cpu_ms=100, files_per_edit=500)


@pytest.mark.parametrize(
    "worse",
    [{}, {"peak_rss_mib": 80.1}, {"steady_millicores": 41}, {"steady_writes": 1}, {"edit_last_file_p95_ms": 250}],
    ids=str,
)
def test_a_figure_beyond_its_target_is_a_miss(worse):
    assert compare(replace(AT_THE_LIMITS, **worse), AT_THE_LIMITS)["missed"] == list(worse)


def test_a_short_run_gives_every_figure():
    if reason := unavailable_reason():
        skip_or_fail(reason)
    flags = ["--pods=4", "--seconds=2", "--edits=2", "--layout=folders", "--output=json"]

    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.footprint", *flags],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        timeout=600,
    )

    assert done.stdout, done.stderr
    result = json.loads(done.stdout)["layouts"]["folders"]
    assert done.returncode == bool(result["missed"])
    assert result["full"]["files_per_edit"] == 9  # three services, each a pod and two containers
    assert result["full"]["steady_writes"] == 0
