"""Our agent, on the scratch tree and the host's /proc, steered through its folder of manifests."""

import os
import signal
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from benchmarks.latency.pods import node_document
from benchmarks.latency.tree import Tree
from benchmarks.manifests import put_manifest
from koordlet.demo.agent import Agent, total
from koordlet.demo.errors import DemoError
from koordlet.demo.objects import Document, nodeslo_object
from koordlet.demo.processes import child, python_module

_NODE = "bench"


class Daemon:
    """It is frozen whenever a trial has no use for it."""

    def __init__(self, stack: ExitStack, tree: Tree, cpus: int, gates: Iterable[str], log: Path) -> None:
        folder = tree.root.with_name("agent")
        self._manifests = folder / "manifests"
        self._manifests.mkdir(parents=True)
        (folder / "sys-fs").mkdir()
        for document in (node_document(_NODE, cpus), *(pod.document(_NODE) for pod in tree.pods)):
            put_manifest(self._manifests, document)
        flags = {
            "manifests": self._manifests,
            "addr": "127.0.0.1:0",
            "feature-gates": ",".join(["AllAlpha=false", "AllBeta=false", *(f"{gate}=true" for gate in gates)]),
            "cgroup-root-dir": tree.root,
            "proc-root-dir": "/proc",
            "sys-root-dir": "/sys",
            "sys-fs-root-dir": folder / "sys-fs",
            "var-run-root-dir": folder / "run",
            "var-lib-kubelet-dir": folder / "kubelet",
            "state-dir": folder / "state",
        }
        command = python_module("koordlet", "run", *(f"--{name}={value}" for name, value in flags.items()))
        output = stack.enter_context(log.open("w"))
        environment = os.environ | {"NODE_NAME": _NODE}
        self.process = stack.enter_context(child(command, stdout=output, stderr=output, env=environment))
        self._agent = Agent(self.process, stack.enter_context(log.open()))
        self._agent.wait_for("its first tick", lambda: self._agent.logged("ready"))
        self._ticks_at_edit = 0.0
        self.set_running(False)

    def set_running(self, running: bool) -> None:
        self.process.send_signal(signal.SIGCONT if running else signal.SIGSTOP)

    def configure(self, spec: Document) -> None:
        self._ticks_at_edit = self._ticks()
        put_manifest(self._manifests, nodeslo_object(_NODE, spec))

    def has_ticked(self) -> bool:
        """Since the last edit."""
        return self._ticks() > self._ticks_at_edit

    def writes(self) -> int:
        return len(self._agent.logged("wrote"))

    def warnings(self) -> list[str]:
        warnings = self._agent.warnings()
        if self.process.poll() is not None:
            raise DemoError("; ".join([f"the agent exited with {self.process.returncode}", *warnings[-3:]]))
        return warnings

    def _ticks(self) -> float:
        return total(self._agent.scrape(), "koordlet_tick_duration_seconds_count")
