"""The results, for a person: a table per scenario, then the verdicts."""

import statistics
from collections.abc import Sequence

from msgspec.structs import astuple

from benchmarks.latency.results import BATCH, P99, Result
from benchmarks.latency.verdicts import verdicts
from koordlet.telemetry.tables import open_console, print_table

_MEANS = {
    "Batch cores": ("batch_cores", ".2f"),
    "Service": ("service_cores", ".2f"),
    "Client": ("client_cores", ".2f"),
    "Idle": ("idle_cores", ".2f"),
    "Stolen": ("stolen_cores", ".3f"),
    "Stall %": ("service_stall_percent", ".1f"),
    "Agent mCPU": ("agent_millicores", ".0f"),
    "Cut %": ("cut_percent", ".0f"),
    "Writes": ("agent_writes", ".0f"),
}
_OWN = {"p50 ms": "own_p50_ms", "p90 ms": "own_p90_ms"}
_HEADERS = ("Setting", "p50 ms", "p90 ms", "p99 ms", "p99 / no agent", "Batch / no agent", *_MEANS)


def show(results: Sequence[Result]) -> None:
    console = open_console()
    for machine in dict.fromkeys(result.machine for result in results):
        console.print(f"{machine}\n", markup=False)
    for result in results:
        scenario, rounds = result.scenario, len({trial.round for trial in result.trials})
        title = f"{scenario.name} ({scenario.kind}): {rounds} rounds of {result.seconds:g} s"
        print_table(console, title, _HEADERS, (_cells(result, name) for name in result.names()))
        if any(trial.own_p50_ms for trial in result.trials):
            rows = (
                (name, *(f"{result.interval(name, each):.2f}" for each in _OWN.values())) for name in result.names()
            )
            print_table(console, "By its own histogram", ("Setting", *_OWN), rows)
        for warning in result.warnings:
            console.print(f"The agent warned: {warning}\n", markup=False)
    judged = [verdict for result in results for verdict in verdicts(result)]
    print_table(console, "Targets", ("Scenario", "Setting", "Target", "Found", ""), map(astuple, judged))


def _cells(result: Result, name: str) -> list[str]:
    def relative(figure: str) -> str:
        ratio = result.ratio(name, "no-agent", figure)
        return f"{ratio:.2f}" if ratio and name != "no-agent" else ""

    return [
        name,
        f"{result.interval(name, 'p50_ms').median:.3f}",
        f"{result.interval(name, 'p90_ms').median:.2f}",
        f"{result.interval(name, P99):.2f}",
        relative(P99),
        relative(BATCH) if result.scenario.batch and name != "alone" else "",
        *(f"{statistics.mean(result.by_round(name, figure).values()):{style}}" for figure, style in _MEANS.values()),
    ]
