import sys
from contextlib import closing
from pathlib import Path

import pytest
import yaml

from tests.conformance.node import Node
from tests.conformance.play import LAYOUTS, play
from tests.support.needs import need_cgroup_v1

CASES = [
    case for path in sorted(Path(__file__).parent.glob("cases/*.yaml")) for case in yaml.safe_load(path.read_text())
]


@pytest.mark.parametrize(
    ("case", "layout"),
    [
        pytest.param(case, layout, id=f"{case['name']}-{layout}")
        for case in CASES
        for layout in case.get("layouts", ["v2-systemd"])
    ],
)
def test_case(case, layout, tmp_path):
    host = LAYOUTS[layout] | case.get("host", {})
    if host.get("real"):
        need_cgroup_v1()
    with closing(Node(tmp_path, host, case["pods"])) as node:
        assert list(play([sys.executable, "-m", "koordlet"], node, case)) == []
