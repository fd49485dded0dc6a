"""Our agent with its default gates, on the scratch tree and the host's /proc, for the length of one trial."""

import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks.latency.pods import node_document
from benchmarks.latency.settings import Setting
from benchmarks.latency.tree import Tree
from benchmarks.manifests import put_manifest
from koordlet.demo.agent import Agent
from koordlet.demo.errors import DemoError
from koordlet.demo.objects import colocation_object, nodeslo_object
from koordlet.demo.processes import child, python_module

_NODE = "bench"


class Daemon:
    def __init__(self, stack: ExitStack, tree: Tree, cpus: int, setting: Setting, log: Path) -> None:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=tree.root.parent)))
        (folder / "manifests").mkdir()
        (folder / "sys-fs").mkdir()
        settings = [nodeslo_object(_NODE, setting.spec), *([colocation_object()] if setting.lends else ())]
        for document in (node_document(_NODE, cpus), *settings, *(pod.document(_NODE) for pod in tree.pods)):
            put_manifest(folder / "manifests", document)
        flags = {
            "manifests": folder / "manifests",
            "addr": "127.0.0.1:0",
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

    def writes(self) -> int:
        return len(self._agent.logged("wrote"))

    def warnings(self) -> list[str]:
        warnings = self._agent.warnings()
        if self.process.poll() is not None:
            raise DemoError("; ".join([f"the agent exited with {self.process.returncode}", *warnings[-3:]]))
        return warnings
