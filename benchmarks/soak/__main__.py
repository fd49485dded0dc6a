"""`make bench-soak`: the real daemon through a simulated week of pods coming and going. Exits 1 if anything grows."""

import argparse
import json
import math
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import psutil
from msgspec import Struct
from msgspec.structs import asdict, astuple

from benchmarks.footprint import work
from benchmarks.footprint.agents import REPOSITORY, image_environment
from benchmarks.machine import describe_machine, memory_folder
from benchmarks.soak.churn import NODE_NAME, Churn
from benchmarks.soak.hurried import shared_seconds
from benchmarks.soak.server import Server
from koordlet.demo import objects
from koordlet.demo.agent import Agent
from koordlet.demo.counters import counting
from koordlet.demo.errors import DemoError
from koordlet.demo.node import Node
from koordlet.demo.objects import GIB, MIB, Size
from koordlet.demo.processes import child, python_module, tidy_exit
from koordlet.telemetry.tables import open_console, print_table

_DAY_S = 86400
_COMING_AT_ONCE = 10
_STEP_TIMEOUT_S = 120
_SCRAPE_EVERY_STEPS = 20
_SIZE = Size(64_000, 256 * GIB)
_GATES = "CgroupReconcile=true,AuditEvents=true"
# From the end of the second day, as tables of recent warnings take that long to fill.
_MAX_GROWTH = {"rss_mib": 1.02, "descriptors": 1.02, "threads": 1.25, "series": 1.05, "state_kib": 1.5}


class Day(Struct, frozen=True):
    """The highest of each figure, but for the first."""

    pods_so_far: int
    rss_mib: float
    descriptors: int
    threads: int
    series: int
    state_kib: float


def start(stack: ExitStack, node: Node, server: Server) -> tuple[Agent, memoryview]:
    folder = node.folder
    cluster = {"name": "soak", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}
    context = {"name": "soak", "context": {"cluster": "soak"}}
    kubeconfig = {"clusters": [cluster], "contexts": [context], "current-context": "soak"}
    (folder / "kubeconfig").write_text(json.dumps(kubeconfig))
    (folder / "clock").write_bytes(bytes(8))
    flags = [f"--kubeconfig={folder}/kubeconfig", f"--audit-log-dir={folder}/audit", f"--feature-gates={_GATES}"]
    flags += [f"--prediction-checkpoint-filepath={folder}/state/checkpoints", "--addr=127.0.0.1:0", *node.flags()]
    command = python_module("benchmarks.soak.hurried", f"{folder}/clock", "run", *flags)
    environment = os.environ | image_environment() | {"NODE_NAME": NODE_NAME, "PYTHONPATH": str(REPOSITORY)}
    output = stack.enter_context((folder / "log").open("a"))
    process = stack.enter_context(child(command, stdout=output, stderr=output, env=environment))
    return Agent(process, stack.enter_context((folder / "log").open())), shared_seconds(folder / "clock")


def wait_until_written(agent: Agent, files: list[Path]) -> None:
    deadline_s = time.monotonic() + _STEP_TIMEOUT_S
    while files := [path for path in files if not path.read_bytes().strip().isdigit()]:
        if agent.process.poll() is not None or time.monotonic() > deadline_s:
            raise DemoError(f"the agent has not written {files[0]}")
        time.sleep(0.01)


def look(agent: Agent, node: Node, pods_so_far: int) -> Day:
    process, stored = psutil.Process(agent.process.pid), 0
    for folder, _, names in os.walk(node.folder / "state"):
        stored += sum(os.stat(f"{folder}/{name}").st_size for name in names if name.endswith((".json", ".jsonl")))
    series = sum(not line.startswith("#") for line in agent.scrape().splitlines())
    memory = process.memory_info()  # less the pages of files, which the kernel may drop and so hide a leak
    held = (memory.rss - memory.shared) / MIB, process.num_fds(), process.num_threads()
    return Day(pods_so_far, *held, series, stored / 1024)


def soak(stack: ExitStack, server: Server, options: argparse.Namespace) -> Iterator[Day]:
    node = Node(Path(stack.enter_context(memory_folder()), "node"), _SIZE, [], None)
    stack.enter_context(counting(node, every_s=1))
    churn, (agent, ahead_s) = Churn(node, server), start(stack, node, server)
    wait_until_written(agent, churn.step(options.at_once, options.at_once, 0))
    steps = math.ceil(options.pods / _COMING_AT_ONCE / options.days)
    for day in range(options.days):
        looks = []
        for step in range(day * steps + 1, (day + 1) * steps + 1):
            ahead_s[0] = step / steps * _DAY_S
            wait_until_written(agent, churn.step(_COMING_AT_ONCE, options.at_once, ahead_s[0]))
            if step % _SCRAPE_EVERY_STEPS == 0 or step % steps == 0:
                looks.append(astuple(look(agent, node, step * _COMING_AT_ONCE)))
                if "Traceback" in (log := (node.folder / "log").read_text()):
                    raise DemoError(f"the agent failed: {log[log.index('Traceback') :][:2000]}")
                os.truncate(node.folder / "log", 0)
        print(f"day {day + 1}: {(highest := Day(*map(max, zip(*looks, strict=True))))}", file=sys.stderr)
        yield highest


def grown(days: list[Day]) -> list[str]:
    settled, last = asdict(days[1]), asdict(days[-1])
    return [name for name, most in _MAX_GROWTH.items() if last[name] > settled[name] * most]


def run(options: argparse.Namespace) -> dict:
    lasting = {"nodes": objects.node_object(NODE_NAME, _SIZE), "configmaps": objects.colocation_object()}
    lasting |= {"nodeslos": work.nodeslo(NODE_NAME, 100), "nodemetrics": work.nodemetric(NODE_NAME)}
    with tidy_exit() as stack:
        server = stack.enter_context(Server(lasting))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        stack.callback(server.shutdown)
        days = list(soak(stack, server, options))
    found = {"days": [asdict(day) for day in days], "grown": grown(days), "api_writes": dict(server.writes)}
    return {"machine": describe_machine(), "at_once": options.at_once, **found}


def main() -> int:
    parser = argparse.ArgumentParser(prog="benchmarks.soak", description=__doc__)
    parser.add_argument("--pods", type=int, default=50_000, help="that come and go in all (default: 50000)")
    parser.add_argument("--at-once", type=int, default=110, help="pods on the node (default: 110)")
    parser.add_argument("--days", type=int, default=7, help="simulated (default: 7)")
    parser.add_argument("-o", "--output", choices=("table", "json"), default="table")
    options = parser.parse_args()
    for name, least in (("pods", 1), ("at_once", _COMING_AT_ONCE), ("days", 3)):
        if getattr(options, name) < least:
            parser.error(f"--{name.replace('_', '-')}: the least is {least}")
    try:
        report = run(options)
    except DemoError as error:
        print(f"bench: {error}", file=sys.stderr)
        return 1
    if options.output == "json":
        print(json.dumps(report, indent=2))
    else:
        headers = ("Day", "Pods so far", "Anonymous RSS, MiB", "Descriptors", "Threads", "Series", "State folder, KiB")
        rows = ((str(n), *(f"{round(v, 1):g}" for v in day.values())) for n, day in enumerate(report["days"], 1))
        print_table(console := open_console(), f"{report['machine']}; {options.at_once} pods at once", headers, rows)
        console.print(f"GROWN: {', '.join(report['grown'])}" if report["grown"] else "Nothing has grown.")
    return int(bool(report["grown"]))


if __name__ == "__main__":
    sys.exit(main())
