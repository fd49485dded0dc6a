"""A node of plain folders whose objects are in a real API server, for the real daemon to work on."""

import fcntl
import json
import os
from contextlib import closing, contextmanager
from pathlib import Path
from unittest import mock

import yaml

from tests.conformance.node import KNOBS, Node
from tests.conformance.objects import NODE_NAME, objects_of
from tests.conformance.play import LAYOUTS
from tests.support.apiserver import ApiServer
from tests.support.needs import need_apiserver

REPO = Path(__file__).parents[2]
NODESLO = {"apiVersion": "slo.koordinator.sh/v1alpha1", "kind": "NodeSLO", "metadata": {"name": NODE_NAME}}


@contextmanager
def live_node(folder, pods, config=None, **host):
    """Gives the server and the node. The server is its own, as the CRD and the ConfigMap are the whole cluster's."""
    need_apiserver()
    with ApiServer(folder / "apiserver") as server:
        server.apply(yaml.safe_load((REPO / "config/crd/nodeslo.yaml").read_text()))
        server.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "koordinator-system"}})
        uids = {}
        for obj in json.loads(json.dumps(objects_of({"pods": pods, "config": config}, 8, 32 * 2**30, "containerd"))):
            obj["metadata"] = {k: v for k, v in obj["metadata"].items() if k not in ("uid", "creationTimestamp")}
            obj.get("spec", {}).pop("priority", None)
            uids[obj["metadata"]["name"]] = server.apply(obj)["metadata"]["uid"]
        with mock.patch("tests.conformance.node.cgroup_uid", lambda name, _pod: uids[name]):
            node = Node(folder / "node", LAYOUTS["v2-systemd"] | host, pods)
        with closing(node), node.running():
            yield server, node


@contextmanager
def refusing(node, target, knob):
    """The file can be read, and not even root can write it."""
    path = node.file(target, *KNOBS[knob])
    with os.fdopen(os.memfd_create(knob, os.MFD_ALLOW_SEALING), "wb", buffering=0) as sealed:
        sealed.write(path.read_bytes())
        fcntl.fcntl(sealed, fcntl.F_ADD_SEALS, fcntl.F_SEAL_WRITE | fcntl.F_SEAL_SHRINK)
        path.unlink()
        path.symlink_to(f"/proc/{os.getpid()}/fd/{sealed.fileno()}")
        yield
