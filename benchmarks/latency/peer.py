"""Koordinator's Go koordlet, confined: suppression is its only gate, every path is scratch, every address loopback."""

import json
import os
import signal
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import psutil
import yaml

from benchmarks.latency.pods import node_document
from benchmarks.latency.settings import Setting
from benchmarks.latency.tree import Tree
from koordlet.demo.errors import DemoError
from koordlet.demo.objects import Document, nodeslo_object
from koordlet.demo.processes import child
from tests.support.apiserver import ApiServer, unavailable_reason

_LOOPBACK = "127.0.0.1"
_START_TIMEOUT_S = 60
_FOLDER_FLAGS = (
    *("sys-root-dir", "sys-fs-root-dir", "proc-root-dir", "var-run-root-dir", "run-root-dir", "var-lib-kubelet-dir"),
    *("runtime-hooks-config-path", "tsdb-path", "prediction-checkpoint-filepath", "audit-log-dir"),
    *("pod-resources-proxy-path", "xpu-device-infos-dir", "hami-core-library-directory-path"),
)
_SOCKET_FLAGS = (
    *("runtime-hooks-addr", "runtime-hooks-host-endpoint"),
    *("containerd-endpoint", "docker-endpoint", "pouch-endpoint"),
)
_PROC_FILES = ("stat", "meminfo", "cpuinfo")  # all read-only; it gets no /proc/sys


class PeerCluster:
    """An API server with upstream's CRDs. It is frozen during trials, as it would not run on a worker node."""

    def __init__(self, stack: ExitStack, folder: Path) -> None:
        crds = sorted(Path(named).glob("*.yaml")) if (named := os.environ.get("KOORDLET_UPSTREAM_CRDS")) else []
        if not crds:
            raise DemoError("--peer needs KOORDLET_UPSTREAM_CRDS to name a folder with Koordinator's CRDs")
        if reason := unavailable_reason():
            raise DemoError(reason)
        earlier = set(psutil.Process().children())
        self.server = stack.enter_context(ApiServer(folder))
        self._processes = set(psutil.Process().children()) - earlier
        for path in crds:
            self.server.apply(yaml.safe_load(path.read_text()))

    def set_running(self, running: bool) -> None:
        for process in self._processes:
            process.send_signal(signal.SIGCONT if running else signal.SIGSTOP)


class Peer:
    """It keeps one NodeSLO for life, and is frozen outside its own trials."""

    def __init__(
        self, stack: ExitStack, binary: Path, cluster: PeerCluster, tree: Tree, setting: Setting, log: Path
    ) -> None:
        if tree.v2:
            raise DemoError("--peer needs cgroup v1: the peer tells v2 by its filesystem, so it cannot be confined")
        name, folder, self._log = f"peer-{uuid.uuid4().hex[:8]}", tree.root.with_name(setting.name), log
        node = node_document(name, os.cpu_count() or 1)
        node["status"]["addresses"] = [{"type": "InternalIP", "address": _LOOPBACK}]
        cluster.set_running(True)
        cluster.server.apply(node)
        cluster.server.apply(nodeslo_object(name, setting.spec))
        flags = _scratch_paths(folder) | {
            "cgroup-root-dir": f"{tree.root}/",
            "feature-gates": "AllAlpha=false,AllBeta=false,BECPUSuppress=true",
            "kubeconfig": cluster.server.kubeconfig,
            "addr": f"{_LOOPBACK}:0",
            "enable-pprof": "false",
            "enable-nri-runtime-hook": "false",
            "enable-node-metric-report": "false",
            "kubelet-insecure-tls": "true",
            "kubelet-read-only-port": stack.enter_context(_kubelet([pod.document(name) for pod in tree.pods])),
        }
        command = [str(binary.resolve()), *(f"--{flag}={value}" for flag, value in flags.items())]
        output, untouched = stack.enter_context(log.open("w")), tree.controls()
        environment = {"NODE_NAME": name, "PATH": os.defpath, "HOME": str(folder)}
        self.process = stack.enter_context(child(command, stdout=output, stderr=output, env=environment, cwd=folder))
        deadline_s = time.monotonic() + _START_TIMEOUT_S
        while self.check() and tree.controls() == untouched:
            if time.monotonic() > deadline_s:
                raise DemoError(f"the peer set no quota in {_START_TIMEOUT_S} s: {self._last_words()}")
            time.sleep(0.1)
        self.set_running(False)
        cluster.set_running(False)
        tree.put_back(untouched)

    def set_running(self, running: bool) -> None:
        self.process.send_signal(signal.SIGCONT if running else signal.SIGSTOP)
        if not running and self.process.returncode is None:  # no write may follow
            os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def check(self) -> bool:
        """True, or else it raises."""
        if self.process.poll() is not None:
            raise DemoError(f"the peer exited with {self.process.returncode}: {self._last_words()}")
        for socket in psutil.Process(self.process.pid).net_connections():
            for address in filter(None, (socket.laddr, socket.raddr)):
                if address.ip != _LOOPBACK:
                    raise DemoError(f"the peer has a socket at {address.ip}, which is not loopback")
        return True

    def _last_words(self) -> str:
        return " ".join(self._log.read_text().splitlines()[-3:])


def _scratch_paths(folder: Path) -> dict[str, object]:
    for flag in _FOLDER_FLAGS:
        (folder / flag).mkdir(parents=True)
    for name in _PROC_FILES:
        (folder / "proc-root-dir" / name).symlink_to(f"/proc/{name}")
    for source in Path("/sys/bus/node/devices").glob("node*/meminfo"):  # it does not start without its NUMA nodes
        copy = folder / "sys-root-dir" / source.relative_to("/sys")
        copy.parent.mkdir(parents=True)
        copy.write_text(source.read_text())
    (folder / "runtime-hooks-config-path/koordlet.json").touch()
    return {flag: folder / flag for flag in (*_FOLDER_FLAGS, *_SOCKET_FLAGS)}


@contextmanager
def _kubelet(pods: list[Document]) -> Iterator[int]:
    """The port of a stand-in for the kubelet's two pages."""
    pages = {
        "/pods/": {"apiVersion": "v1", "kind": "PodList", "items": pods},
        "/configz": {"kubeletconfig": {"cgroupDriver": "cgroupfs", "cpuManagerPolicy": "none"}},
    }

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200 if self.path in pages else 404)
            self.end_headers()
            self.wfile.write(json.dumps(pages.get(self.path)).encode())

        def log_message(self, *_: object) -> None:
            pass

    with HTTPServer((_LOOPBACK, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, name="kubelet", daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
