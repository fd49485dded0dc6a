"""The real kube-scheduler."""

import json
import subprocess
from contextlib import contextmanager

from tests.deploy.tools import program


@contextmanager
def scheduler(server):
    """It opens no port."""
    connection = {"kubeconfig": str(server.kubeconfig), "qps": 1000, "burst": 1000}
    config = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    path = server.folder / "scheduler.json"
    path.write_text(json.dumps(config | {"clientConnection": connection, "leaderElection": {"leaderElect": False}}))
    with (server.folder / "scheduler.log").open("w") as log:
        process = subprocess.Popen([program("kube-scheduler"), f"--config={path}", "--secure-port=0"], stderr=log)
    try:
        yield
    finally:
        process.kill()
        process.wait()
