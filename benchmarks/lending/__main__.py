"""`make bench-lending`: how much of the idle CPU a backlog of jobs uses. Exits 1 if the chart's default misses 85%."""

import argparse
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import psutil
from msgspec import Struct

from benchmarks.footprint.cluster import groundwork
from benchmarks.latency import programs, servers
from benchmarks.latency.arrivals import arrivals_s
from benchmarks.latency.client import Client, schedule
from benchmarks.latency.daemon import NODE, Daemon
from benchmarks.latency.pods import BEST_EFFORT, make_pods, node_document
from benchmarks.latency.scenarios import LOADS, Scenario
from benchmarks.latency.tree import scratch_tree
from benchmarks.lending.kubelet import PODS, Kubelet, report_running, submit
from benchmarks.machine import describe_machine, memory_folder
from koordlet.api.names import BATCH_CPU
from koordlet.api.quantity import parse_amount
from koordlet.demo.errors import DemoError
from koordlet.demo.processes import tidy_exit
from koordlet.demo.workloads import percentile
from koordlet.telemetry.tables import open_console, print_table
from tests.deploy.tools import chart
from tests.support.apiserver import ApiServer, unavailable_reason
from tests.support.scheduler import scheduler

TARGET_SHARE = 0.85
CHART = "the chart's"
_SYNC_S = 0.5
_JOB_SHARE = 0.05  # of the node
_HEADERS = (
    "Threshold",
    "Published",
    "Batch",
    "Idle",
    "Stolen",
    "Service",
    "Jobs done",
    "p99 ms",
    "Share of the idle CPU",
)


class Figures(Struct, frozen=True):
    published_cores: float
    batch_cores: float
    idle_cores: float
    stolen_cores: float
    service_cores: float
    jobs: int
    p99_ms: float

    @property
    def share(self) -> float:
        """A hypervisor takes most while it wakes an idle CPU, so that time counts as idle."""
        return self.batch_cores / (self.batch_cores + self.idle_cores + self.stolen_cores)

    @property
    def cells(self) -> list[str]:
        cores = self.published_cores, self.batch_cores, self.idle_cores, self.stolen_cores, self.service_cores
        return [*(f"{each:.2f}" for each in cores), str(self.jobs), f"{self.p99_ms:.1f}", f"{self.share:.0%}"]


def measure(stack: ExitStack, server: ApiServer, threshold: str, options: argparse.Namespace) -> Figures:
    cpus, folder = os.cpu_count() or 1, Path(stack.enter_context(memory_folder()))
    folder.chmod(0o711)
    colocation = {"enabled": True} | ({} if threshold == CHART else {"cpuReclaimThresholdPercent": int(threshold)})
    defaults = folder / "defaults.yaml"
    defaults.write_text(chart(colocation=colocation)["ConfigMap", "koordlet-defaults"]["data"][defaults.name])
    node = node_document(NODE, cpus)
    node["status"]["allocatable"]["pods"] = "110"
    server.apply(node)
    stack.callback(server.delete, node)
    stack.callback(server.request, "DELETE", f"{PODS}?gracePeriodSeconds=0")
    service = submit(server, make_pods(cpus, request=0.5, limit=None, batch=False)[0], NODE)
    report_running(server, service)
    tree = stack.enter_context(scratch_tree(folder / "cgroup", [service], cpus))
    apache, phases = servers.SERVERS["apache"], Scenario("apache", options.load, None).phases
    client = Client(
        stack, programs.build("client", server.folder), apache, servers.start(stack, apache, tree, folder / "server")
    )
    agent = Daemon(stack, tree, folder / "log", {"kubeconfig": server.kubeconfig, "defaults-file": defaults})
    kubelet = stack.enter_context(closing(Kubelet(server, tree, round(cpus * 1000 * _JOB_SHARE))))
    player = stack.enter_context(ThreadPoolExecutor(1))

    def counters() -> list[float]:
        times = psutil.cpu_times()
        return [tree.used_s(BEST_EFFORT), times.idle + times.iowait, times.steal, tree.used_s(service.cgroup)]

    def run(seconds: float) -> Figures:
        requests = schedule(arrivals_s(phases, seconds, "lending"), seconds)
        began_s, before, jobs, published = time.monotonic(), counters(), kubelet.finished, []
        latencies_ns = player.submit(client.play, requests)
        while not latencies_ns.done():
            kubelet.sync()
            published.append(parse_amount(BATCH_CPU, server.get(node)["status"]["allocatable"].get(BATCH_CPU, "0")))
            time.sleep(_SYNC_S)
        cores = ((now - then) / (time.monotonic() - began_s) for now, then in zip(counters(), before, strict=True))
        p99_ms = percentile(latencies_ns.result(), 99) / 1e6
        return Figures(statistics.mean(published or [0]) / 1000, *cores, kubelet.finished - jobs, p99_ms)

    run(options.warm_up)
    figures = run(options.seconds)
    if warnings := agent.warnings():
        raise DemoError(f"the agent warns, so it is not fully at work: {warnings[0]}")
    return figures


def main() -> int:
    parser = argparse.ArgumentParser(prog="benchmarks.lending", description=__doc__)
    parser.add_argument("--threshold", type=int, action="append", default=[], help="also measure this one, in percent")
    parser.add_argument("--load", choices=LOADS, default="light", help="of the service, which is Apache")
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--warm-up", type=int, default=70, help="seconds; for 60, a new service is charged its request")
    options = parser.parse_args()
    if min(options.seconds, options.warm_up) < 1:
        parser.error("--seconds and --warm-up: the least is 1")
    found = {}
    try:
        if reason := unavailable_reason():
            raise DemoError(reason)
        with tidy_exit() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="koordlet-bench-"))
            server = stack.enter_context(ApiServer(folder, ["--disable-admission-plugins=TaintNodesByCondition"]))
            for document in groundwork():
                server.apply(document)
            stack.enter_context(scheduler(server))
            for threshold in (CHART, *map(str, options.threshold)):
                with stack.enter_context(ExitStack()) as node:
                    found[threshold] = measure(node, server, threshold, options)
    except (DemoError, OSError) as error:
        print(f"bench-lending: {error}", file=sys.stderr)
        return 1
    title = f"{describe_machine()}; Apache at {options.load} load; cores over {options.seconds} s"
    print_table(open_console(), title, _HEADERS, ([name, *figures.cells] for name, figures in found.items()))
    return int(found[CHART].share < TARGET_SHARE)


if __name__ == "__main__":
    sys.exit(main())
