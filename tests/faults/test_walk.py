import os
import subprocess
import sys
from pathlib import Path


def test_the_promises_hold_at_every_step():
    """In a process of its own, as only a fixed hash seed makes a walk the same each time."""
    command = [sys.executable, "-m", "tests.faults.walk", "--steps=1600"]
    environment, root = os.environ | {"PYTHONHASHSEED": "0"}, Path(__file__).parents[2]

    done = subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr
    assert "1,600 steps" in done.stdout
