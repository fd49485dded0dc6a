"""Koordinator's Go koordlet, confined: suppression is its only gate, every path is scratch, every address loopback."""

import os
import signal
import time
import uuid
from contextlib import ExitStack
from pathlib import Path

import psutil
import yaml

from benchmarks.footprint.agents import peer_paths
from benchmarks.footprint.kubelet import Kubelet
from benchmarks.footprint.traffic import LOOPBACK, serving
from benchmarks.latency.pods import node_document
from benchmarks.latency.settings import Setting
from benchmarks.latency.tree import Tree
from koordlet.demo.errors import DemoError
from koordlet.demo.objects import nodeslo_object
from koordlet.demo.processes import child
from tests.support.apiserver import ApiServer, unavailable_reason

_START_TIMEOUT_S = 60
_ROOT_FLAGS = ("sys-root-dir", "sys-fs-root-dir", "proc-root-dir", "var-run-root-dir", "var-lib-kubelet-dir")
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
        node["status"]["addresses"] = [{"type": "InternalIP", "address": LOOPBACK}]
        cluster.set_running(True)
        cluster.server.apply(node)
        cluster.server.apply(nodeslo_object(name, setting.spec))
        kubelet = stack.enter_context(serving(Kubelet([pod.document(name) for pod in tree.pods])))
        flags = _scratch_paths(folder) | {
            "cgroup-root-dir": f"{tree.root}/",
            "feature-gates": "AllAlpha=false,AllBeta=false,BECPUSuppress=true",
            "kubeconfig": cluster.server.kubeconfig,
            "addr": f"{LOOPBACK}:0",
            "enable-pprof": "false",
            "enable-nri-runtime-hook": "false",
            "enable-node-metric-report": "false",
            "kubelet-insecure-tls": "true",
            "kubelet-read-only-port": kubelet.server_port,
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
                if address.ip != LOOPBACK:
                    raise DemoError(f"the peer has a socket at {address.ip}, which is not loopback")
        return True

    def _last_words(self) -> str:
        return " ".join(self._log.read_text().splitlines()[-3:])


def _scratch_paths(folder: Path) -> dict[str, object]:
    for flag in _ROOT_FLAGS:
        (folder / flag).mkdir(parents=True)
    for name in _PROC_FILES:
        (folder / "proc-root-dir" / name).symlink_to(f"/proc/{name}")
    for source in Path("/sys/bus/node/devices").glob("node*/meminfo"):  # it does not start without its NUMA nodes
        copy = folder / "sys-root-dir" / source.relative_to("/sys")
        copy.parent.mkdir(parents=True)
        copy.write_text(source.read_text())
    return {flag: folder / flag for flag in _ROOT_FLAGS} | peer_paths(folder)
