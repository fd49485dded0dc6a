"""A whole run: each scenario on a tree and processes of its own, with its settings shuffled in every round."""

import os
import random
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

from msgspec import Struct

from benchmarks.latency import programs, servers
from benchmarks.latency.arrivals import arrivals_s
from benchmarks.latency.batch import JOBS, Batch
from benchmarks.latency.client import Client
from benchmarks.latency.peer import Peer, PeerCluster
from benchmarks.latency.pods import make_pods
from benchmarks.latency.results import Result
from benchmarks.latency.scenarios import Scenario
from benchmarks.latency.settings import BURST_SETTINGS, Setting
from benchmarks.latency.tree import scratch_tree
from benchmarks.latency.trials import Rig
from benchmarks.machine import describe_machine, memory_folder
from koordlet.demo.errors import DemoError
from koordlet.demo.processes import tidy_exit

_AGENT_START_S, _START_S, _PEER_START_S = 0.7, 2, 6  # for the estimate


class Plan(Struct, frozen=True):
    scenarios: Sequence[Scenario]
    settings: Sequence[Setting]
    rounds: int
    seconds: float
    warm_up_s: float
    learning_s: float
    seed: int
    peer: Path | None = None
    logs: Path | None = None
    allow_warnings: bool = False

    def settings_of(self, scenario: Scenario) -> Sequence[Setting]:
        return BURST_SETTINGS if scenario.kind == "burst" else self.settings

    def warm_up_of(self, setting: Setting) -> float:
        return self.learning_s if setting.learns else self.warm_up_s

    def order(self, scenario: Scenario, round_number: int) -> list[Setting]:
        settings = self.settings_of(scenario)
        return random.Random(f"order {self.seed} {scenario.name} {round_number}").sample(settings, len(settings))

    def estimate(self) -> str:
        settings = [setting for scenario in self.scenarios for setting in self.settings_of(scenario)]
        between_s = sum(_AGENT_START_S * each.ours + self.warm_up_of(each) for each in settings)
        start_s = len(self.scenarios) * _START_S + sum(each.family == "peer" for each in settings) * _PEER_START_S
        minutes, seconds = divmod(round(self.rounds * (len(settings) * self.seconds + between_s) + start_s), 60)
        return f"{len(settings) * self.rounds} trials of {self.seconds:g} s: about {minutes} min {seconds} s"


def run(plan: Plan, results: list[Result], after_round: Callable[[], None]) -> None:
    """Adds to `results` as it goes, so that a run that is cut short keeps its finished rounds."""
    with tidy_exit() as stack:
        on_disk = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="koordlet-bench-")))
        for name in ("client", "batch"):
            programs.build(name, on_disk)  # /dev/shm may be mounted noexec
        with_peer = any(each.family == "peer" for scenario in plan.scenarios for each in plan.settings_of(scenario))
        cluster = PeerCluster(stack, on_disk / "cluster") if with_peer else None
        for scenario in plan.scenarios:
            result = Result(scenario, list(plan.settings_of(scenario)), [], describe_machine(), plan.seconds, plan.seed)
            results.append(result)
            with stack.enter_context(ExitStack()) as processes:
                rig = _set_up(processes, plan, result, on_disk, cluster)
                for number in range(plan.rounds):
                    _run_round(plan, rig, result, number)
                    after_round()


def _set_up(stack: ExitStack, plan: Plan, result: Result, built: Path, cluster: PeerCluster | None) -> Rig:
    scenario, cpus = result.scenario, os.cpu_count() or 1
    folder = Path(stack.enter_context(memory_folder()))
    logs = plan.logs or folder
    folder.chmod(0o711)  # the server's own folder is inside
    pods = make_pods(cpus, request=scenario.request, limit=scenario.limit, batch=bool(scenario.batch))
    tree = stack.enter_context(scratch_tree(folder / "cgroup", pods, cpus))
    server = servers.SERVERS[scenario.server]
    client = Client(stack, built / "client", server, servers.start(stack, server, tree, folder / "server"))
    peers = {
        setting.name: Peer(stack, plan.peer, cluster, tree, setting, logs / f"{scenario.name}-{setting.name}.log")
        for setting in result.settings
        if setting.family == "peer"
    }

    def check_warnings(warnings: list[str]) -> None:
        result.warnings = list(dict.fromkeys((*result.warnings, *warnings)))
        if warnings and not plan.allow_warnings:
            raise DemoError(f"the agent warns, so it is not fully at work: {warnings[0]}")

    batch = Batch(stack, built / "batch", JOBS.get(scenario.batch), tree, cpus)
    return Rig(scenario, cpus, tree, client, batch, peers, logs, check_warnings)


def _run_round(plan: Plan, rig: Rig, result: Result, number: int) -> None:
    scenario = result.scenario
    due_s = arrivals_s(scenario.phases, plan.seconds, f"arrivals {plan.seed} {number}")
    if not due_s:
        raise DemoError(f"no request of {scenario.name} falls within {plan.seconds:g} s: raise --seconds")
    for setting in plan.order(scenario, number):
        trial = rig.trial(setting, number, due_s, plan.seconds, plan.warm_up_of(setting))
        result.trials.append(trial)
        figures = f"p99 {trial.p99_ms:.2f} ms, batch {trial.batch_cores:.2f} cores, {trial.stolen_cores:.3f} stolen"
        print(f"{scenario.name} {number + 1}/{plan.rounds} {setting.name}: {figures}", file=sys.stderr)
