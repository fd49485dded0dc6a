"""Running the lab's scripts and kubectl, and waiting."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

REPO = Path(__file__).parents[2]
LAB = Path(__file__).parent / "lab"
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
LAB_DIR = Path(os.environ.get("LAB_DIR") or _CACHE / "koordlet-lab").resolve()
# The lab's own kubeconfig, so that no test can reach the user's cluster.
ENVIRONMENT = {
    **{name: value for name, value in os.environ.items() if not name.startswith("HELM_")},
    "KUBECONFIG": str(LAB_DIR / "admin.kubeconfig"),
    "KUBECACHEDIR": str(LAB_DIR / "kube-cache"),
    "PATH": f"{LAB_DIR}/k8s/bin:{Path(sys.executable).parent}:{os.environ['PATH']}",
}


def attempt(*command, stdin=""):
    return subprocess.run(
        [str(word) for word in command],
        input=stdin,
        env=ENVIRONMENT,
        text=True,
        capture_output=True,
        timeout=1200,
    )


def run(*command, stdin=""):
    done = attempt(*command, stdin=stdin)
    assert done.returncode == 0, f"{command} exited {done.returncode}:\n{done.stdout}{done.stderr}"
    return done.stdout


def kubectl(*args, stdin=""):
    return run("kubectl", *args, stdin=stdin)


def get(*args):
    return json.loads(kubectl("get", *args, "-o", "json"))


def apply(*objects):
    kubectl("apply", "-f", "-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))


def eventually(check, timeout_s=120):
    """What `check` returns, once its assertions hold. An object may lack a field, or a list an item, until then."""
    deadline = time.monotonic() + timeout_s
    while True:
        try:
            return check()
        except (AssertionError, LookupError, ValueError):
            if time.monotonic() > deadline:
                raise
        time.sleep(0.5)
