"""Many agents on a real API server: they start at once, idle, lose their watches, and see it restart."""

import argparse
import logging
import random
import resource
import sys
import threading
import time
from collections import Counter
from unittest.mock import patch

from benchmarks.api_load import cluster, report
from benchmarks.api_load.fleet import Agent, Log
from benchmarks.machine import describe_machine, memory_folder
from koordlet.kube.client import connect
from tests.support.apiserver import ApiServer, unavailable_reason

MAX_A_MINUTE = 3
_PATIENCE_S = 240


class Run:
    def __init__(self, server: ApiServer, agents: int, pods: int) -> None:
        self.server, self.log, self.stop = server, Log(), threading.Event()
        self.all_returned = True
        admin, names = connect(server.kubeconfig, 0, 0), [f"node-{i}" for i in range(agents)]
        credentials = cluster.install(server)
        cluster.populate(server, admin, names, pods)
        self.agents = [Agent(name, credentials, self.log, admin) for name in names]

    def start(self) -> None:
        cluster.edit_config_map(self.server, "start")
        began_s = time.monotonic()
        for agent in self.agents:
            agent.start(self.stop)
        self._await_all(f"All start, which takes this process {time.monotonic() - began_s:.0f} s", "start", began_s)

    def idle(self, settle_s: float, idle_s: float) -> float:
        time.sleep(settle_s)
        began_s = time.monotonic()
        time.sleep(idle_s)
        rate = report.idle(self.log, len(self.agents), began_s, time.monotonic())
        before, counted, after = len(self.log.requests), cluster.counted_by_server(self.server), len(self.log.requests)
        print(
            f"  Since the start the server has counted {counted}; the agents, {before} before it said so, {after} after"
        )
        return rate

    def cut(self) -> None:
        began_s = time.monotonic()
        for agent in self.agents:
            agent.client.hang_up()
        title = f"Every connection is cut, which takes this process {time.monotonic() - began_s:.0f} s"
        cluster.edit_config_map(self.server, "cut")
        self._await_all(title, "cut", began_s)

    def restart(self, title: str, outage_s: float) -> None:
        stopped_s = time.monotonic()
        self.server.stop()
        time.sleep(outage_s)
        self.server.start()
        ready_s = time.monotonic()
        cluster.edit_config_map(self.server, title)
        # The server answers before it calls itself ready, so the rush begins with its first answer.
        answers_s = (each.at_s for each in self.log.requests if each.at_s > stopped_s + outage_s and each.status)
        back_s = min(answers_s, default=ready_s)
        self._await_all(
            f"{title}: away for {back_s - stopped_s:.0f} s, ready {ready_s - back_s:.0f} s later", title, back_s
        )

    def _await_all(self, title: str, stamp: str, began_s: float) -> None:
        current_s: dict[Agent, float] = {}
        while len(current_s) < len(self.agents) and (now_s := time.monotonic()) < began_s + _PATIENCE_S:
            current_s |= {each: now_s for each in self.agents if each not in current_s and each.is_current(stamp)}
            time.sleep(0.25)
        self.all_returned &= len(current_s) == len(self.agents)
        report.rush(title, self.log, len(self.agents), began_s, list(current_s.values()))
        warned = Counter(reason for agent in self.agents for reason in agent.warnings)
        print(f"  Agents that warned: {dict(warned) or 'none'}", flush=True)
        for agent in self.agents:
            agent.warnings.clear()


def main() -> int:
    parser = argparse.ArgumentParser(prog="benchmarks.api_load", description=__doc__)
    parser.add_argument("--agents", type=int, default=500)
    parser.add_argument("--pods", type=int, default=2, help="on each node")
    parser.add_argument("--idle", type=float, default=480, metavar="SECONDS", help="after a quarter as long to settle")
    parser.add_argument(
        "--outage", type=float, default=10, metavar="SECONDS", help="before the server is started again"
    )
    options = parser.parse_args()
    if options.agents < 1 or options.idle <= 0 or min(options.pods, options.outage) < 0:
        parser.error("--agents and --idle must be above 0, and the others not below")
    if reason := unavailable_reason():
        parser.exit(1, f"{reason}\n")
    _, max_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max_files, max_files))
    logging.disable(logging.WARNING)
    sys.setswitchinterval(1)  # else each of 3,000 threads that waits for the interpreter wakes every 5 ms

    with memory_folder() as folder, ApiServer(folder, etcd_flags=cluster.ETCD_FLAGS) as server:
        version = server.request("GET", "/version")["gitVersion"]
        print(f"{options.agents} agents, {options.pods} pods each. Kubernetes {version}, {describe_machine()}")
        run = Run(server, options.agents, options.pods)
        run.start()
        rate = run.idle(options.idle / 4, options.idle)
        run.cut()
        time.sleep(15)  # a watch that has only just begun would count as a failure
        run.restart("A restart", options.outage)
        time.sleep(15)
        with patch.object(random, "uniform", lambda least, most: (least + most) / 2):
            run.restart("For contrast, a restart without jitter", options.outage)
        run.stop.set()
        lost = sum(agent.lost_objects for agent in run.agents)
    met = rate <= MAX_A_MINUTE and run.all_returned and not lost
    print(f"\nAgents that ever lost an object: {lost}")
    print(f"At most {MAX_A_MINUTE} requests a minute, and all came back whole: {'yes' if met else 'NO'}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
