import logging

import psutil
import pytest

from tests.conformance.node import NODE_NAME, Node
from tests.conformance.play import LAYOUTS
from tests.support.command import run_command
from tests.support.rig import BURST, JOB, WEB


@pytest.fixture
def node(tmp_path):
    """Plain folders: 16 CPUs, 32Gi, a service and a batch pod."""
    pods = {"web": WEB, "job": JOB}
    node = Node(tmp_path, LAYOUTS["v2-systemd"] | {"cpus": 16}, pods)
    node.manifests = node.write_manifests(
        {"pods": pods, "nodeslo": BURST, "config": {"colocation-config": {"enable": True}}}
    )
    return node


@pytest.fixture
def koordlet(node, monkeypatch):
    """Runs the command in this process, with every root and address pointed at the made-up node."""
    monkeypatch.setenv("NODE_NAME", NODE_NAME)
    monkeypatch.setenv("KUBECONFIG", str(node.root / "no-kubeconfig"))
    monkeypatch.setattr(psutil, "PROCFS_PATH", psutil.PROCFS_PATH)  # the sampler sets it for the whole process

    def run(*arguments, manifests=True):
        fixed = [*node.flags(), "--addr=127.0.0.1:0", "--collect-res-used-interval=50ms"]
        fixed += [f"--manifests={node.manifests}"] * manifests
        return run_command(*fixed, *arguments)

    yield run
    logging.basicConfig(handlers=[], force=True)
    logging.captureWarnings(False)
