"""The results, for a person: a table per scenario, then the verdicts."""

from collections.abc import Sequence

from msgspec.structs import astuple

from benchmarks.latency.results import Result
from benchmarks.latency.verdicts import verdicts
from koordlet.telemetry.tables import open_console, print_table

_HEADERS = (
    *("Setting", "p50 ms", "p99 ms (range)", "p99 / alone", "Batch units/s (range)", "Batch / no agent"),
    *("Batch cores", "Service cores", "Stall %", "Agent mCPU", "Writes", "Other cores"),
)
_MEDIANS = {
    "batch_cores": ".2f",
    "service_cores": ".2f",
    "service_stall_percent": ".1f",
    "agent_millicores": ".0f",
    "agent_writes": ".0f",
    "other_cores": ".2f",
}


def show(results: Sequence[Result]) -> None:
    console = open_console()
    for machine in dict.fromkeys(result.machine for result in results):
        console.print(f"{machine}\n", markup=False)
    for result in results:
        scenario, rounds = result.scenario, len({trial.round for trial in result.trials})
        title = f"{scenario.name} ({scenario.kind}): {scenario.describe()}. Median of {rounds} x {result.seconds:g} s"
        print_table(console, title, _HEADERS, (_cells(result, name) for name in result.names()))
        for warning in result.warnings:
            console.print(f"The agent warned: {warning}\n", markup=False)
    judged = [verdict for result in results for verdict in verdicts(result)]
    print_table(console, "Targets", ("Scenario", "Setting", "Target", "Found", ""), map(astuple, judged))


def _cells(result: Result, name: str) -> list[str]:
    def ranged(figure: str, style: str) -> str:
        spread = result.spread(name, figure)
        return f"{spread.median:{style}} ({spread.low:{style}}-{spread.high:{style}})"

    def relative(base: str, figure: str) -> str:
        ratio = result.ratio(name, base, figure)
        return f"{ratio:.2f}" if ratio and result.scenario.batch else ""

    return [
        name,
        f"{result.spread(name, 'p50_ms').median:.2f}",
        ranged("p99_ms", ".2f"),
        relative("alone", "p99_ms"),
        ranged("batch_units_per_s", ".0f"),
        relative("no-agent", "batch_units_per_s"),
        *(f"{result.spread(name, figure).median:{style}}" for figure, style in _MEDIANS.items()),
    ]
