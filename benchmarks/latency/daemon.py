"""Our agent with its default gates, on the scratch tree and the host's /proc, for the length of one trial."""

import json
import os
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from datetime import datetime
from itertools import pairwise
from pathlib import Path

from benchmarks.latency.pods import node_document
from benchmarks.latency.settings import Setting
from benchmarks.latency.tree import Tree
from benchmarks.manifests import put_manifest
from koordlet.api.names import LATENCY_TARGET
from koordlet.demo.agent import Agent
from koordlet.demo.errors import DemoError
from koordlet.demo.objects import colocation_object, nodeslo_object
from koordlet.demo.processes import child, python_module

NODE = "bench"


def write_manifests(folder: Path, tree: Tree, cpus: int, setting: Setting, port: int) -> None:
    settings = [nodeslo_object(NODE, setting.spec), *([colocation_object()] if setting.lends else ())]
    named = {LATENCY_TARGET: json.dumps(setting.latency_target | {"port": port})} if setting.latency_target else {}
    pods = [pod.document(NODE, {} if pod.batch else named) for pod in tree.pods]
    for document in (node_document(NODE, cpus), *settings, *pods):
        put_manifest(folder, document)


class Daemon:
    def __init__(self, stack: ExitStack, tree: Tree, log: Path, inputs: Mapping[str, object]) -> None:
        """`inputs` are the flags that say where its objects come from."""
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=tree.root.parent)))
        (folder / "sys-fs").mkdir()
        self._quota_folder = tree.pods[-1].container
        flags = {
            **inputs,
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
        environment = os.environ | {"NODE_NAME": NODE}
        self.process = stack.enter_context(child(command, stdout=output, stderr=output, env=environment))
        self._agent = Agent(self.process, stack.enter_context(log.open()))
        self._agent.wait_for("its first tick", lambda: self._agent.logged("ready"))

    def writes(self) -> int:
        return len(self._agent.logged("wrote"))

    def cut_s(self, since_s: float, until_s: float) -> float:
        """For how long in this span of the wall clock the guard held a batch container to a quota."""
        files = tuple(f"{self._quota_folder}/{name}" for name in ("cpu.max", "cpu.cfs_quota_us"))
        changes = [
            (min(max(datetime.fromisoformat(each["time"]).timestamp(), since_s), until_s), each["reason"])
            for each in self._agent.logged("wrote")
            if each["path"].endswith(files)
        ]
        spans = pairwise([*changes, (until_s, "")])
        return sum(end_s - start_s for (start_s, reason), (end_s, _) in spans if "batch work may use" in reason)

    def warnings(self) -> list[str]:
        warnings = self._agent.warnings()
        if self.process.poll() is not None:
            raise DemoError("; ".join([f"the agent exited with {self.process.returncode}", *warnings[-3:]]))
        return warnings
