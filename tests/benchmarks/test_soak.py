"""The soak still runs, and judges as it says. Its memory is not asserted."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from benchmarks.soak.__main__ import Day, grown

SETTLED = Day(pods_so_far=100, rss_mib=60, descriptors=1000, threads=20, series=600, state_kib=500)


@pytest.mark.parametrize(
    "last", [{}, {"rss_mib": 62}, {"descriptors": 1030}, {"threads": 26}, {"series": 640}, {"state_kib": 800}], ids=str
)
def test_what_grows_after_the_second_day_is_named(last):
    assert grown([replace(SETTLED, rss_mib=1), SETTLED, replace(SETTLED, **last)]) == list(last)


def test_pods_that_come_and_go_leave_no_descriptor_open():
    command = [sys.executable, "-m", "benchmarks.soak", "--pods=120", "--at-once=20", "--days=3", "--output=json"]

    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=600)

    assert done.stdout, done.stderr
    first, _, last = json.loads(done.stdout)["days"]
    assert (first["pods_so_far"], last["pods_so_far"]) == (40, 120)
    assert last["descriptors"] < first["descriptors"] + 80  # less than one for each pod; sockets come and go
