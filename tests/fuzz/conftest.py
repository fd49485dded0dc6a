import logging

import psutil
import pytest

from koordlet.telemetry.logs import configure_logging
from tests.fuzz.busy_node import BusyNode
from tests.fuzz.witness import parse_log


@pytest.fixture(autouse=True)
def _own_proc_path(monkeypatch):
    monkeypatch.setattr(psutil, "PROCFS_PATH", psutil.PROCFS_PATH)  # the sampler sets it for the whole process


@pytest.fixture
def make_node(tmp_path):
    nodes = []

    def make(pods, **options):
        nodes.append(BusyNode(tmp_path / f"node{len(nodes)}", pods, **options).start())
        return nodes[-1]

    yield make
    for node in nodes:
        node.close()


@pytest.fixture
def read_log(capsys):
    """Call it once to begin. Each call gives the lines since the last."""

    def read():
        configure_logging(0)
        return parse_log(capsys.readouterr().err)

    yield read
    logging.basicConfig(handlers=[], force=True)
