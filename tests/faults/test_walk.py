import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("seed", "steps"),
    [
        (0, 1600),
        pytest.param(93, 200, id="a crash in the undo of a newborn's CPUs, with the state folder full"),
        pytest.param(438, 200, id="a start in mid-resize, where the native limit equals ours"),
        pytest.param(1059, 200, id="settings that changed while the state folder was full"),
        pytest.param(2034, 200, id="a restart on a paused Node, under the limit on all pods"),
        pytest.param(2058, 200, id="SIGTERM, where suppression has raised another's quota"),
        pytest.param(2066, 200, id="a foreign weight just before a container becomes idle"),
        pytest.param(92, 200, id="the kernel refuses to end a container's idleness"),
        pytest.param(208, 200, id="a sandbox that was taken for a guest's"),
    ],
)
def test_the_promises_hold_at_every_step(seed, steps):
    """In a process of its own, as only a fixed hash seed makes a walk the same each time."""
    command = [sys.executable, "-m", "tests.faults.walk", f"--seed={seed}", f"--steps={steps}"]
    environment, root = os.environ | {"PYTHONHASHSEED": "0"}, Path(__file__).parents[2]

    done = subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr
    assert f"{steps:,} steps" in done.stdout
