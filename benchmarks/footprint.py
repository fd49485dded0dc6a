"""`make bench`: the agent's memory, CPU and speed on a full node, against its targets. Exits 1 on a miss."""

import argparse
import json
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from msgspec import Struct
from msgspec.structs import asdict

from benchmarks import scenario
from benchmarks.machine import describe_machine, memory_folder
from benchmarks.measure import Figures, Run
from koordlet.demo.agent import running_agent
from koordlet.demo.counters import counting
from koordlet.demo.errors import DemoError, NoScratchError
from koordlet.demo.node import Node
from koordlet.demo.processes import tidy_exit
from koordlet.demo.scratch import scratch_cgroups
from koordlet.telemetry.tables import open_console, print_table
from tests.support.apiserver import ApiServer, unavailable_reason

FEWEST_PODS = 2  # a service and a batch pod, so that every policy has work
LAYOUTS = {"kernel": "real CPU cgroups", "folders": "plain folders as cgroup v2"}


class Row(Struct, frozen=True):
    figure: str
    label: str
    target: float | None = None
    under: bool = False  # the target itself is a miss

    def met(self, value: float) -> bool:
        return self.target is None or (value < self.target if self.under else value <= self.target)


ROWS = (
    Row("peak_rss_mib", "Peak RSS, MiB", 80),
    Row("steady_millicores", "Steady CPU, millicores", 40),
    Row("steady_writes", "Steady writes", 0),
    Row("steady_api_calls", "Steady API calls", 0),
    Row("edit_first_file_p95_ms", "Edit to first file, p95 ms", 250, under=True),
    Row("edit_last_file_p95_ms", "Edit to last file, p95 ms", 250, under=True),
    Row("edit_cpu_ms", "CPU per edit, ms"),
    Row("files_per_edit", "Files per edit"),
)


def measure(server: ApiServer, folder: Path, layout: str, count: int, options: argparse.Namespace) -> Figures:
    name = folder.name
    with ExitStack() as stack:
        scratch = stack.enter_context(scratch_cgroups()) if layout == "kernel" else None
        print(f"measuring {count} pods on {LAYOUTS[layout]}", file=sys.stderr)
        pods = scenario.register(server, name, count)
        node = Node(folder, scenario.node_size(count), pods, scratch)
        if scratch:
            scenario.populate(stack, node, pods)
        stack.enter_context(counting(node, every_s=0.25))
        agent = stack.enter_context(running_agent(node, name, f"--kubeconfig={server.kubeconfig}"))
        return Run(server, agent, node, name, pods).measure(options.seconds, options.edits)


def compare(full: Figures, near_empty: Figures) -> dict:
    """The ratios come from one run, so they carry over to another machine better than the figures do."""
    figures, baseline = asdict(full), asdict(near_empty)
    return {
        "full": figures,
        "near_empty": baseline,
        "ratios": {name: value / baseline[name] for name, value in figures.items() if baseline[name] > 0},
        "missed": [row.figure for row in ROWS if not row.met(figures[row.figure])],
    }


def run(options: argparse.Namespace) -> dict:
    if reason := unavailable_reason():
        raise DemoError(reason)
    results, skipped = {}, {}
    with tidy_exit() as stack:
        folder = Path(stack.enter_context(memory_folder()))
        on_disk = stack.enter_context(tempfile.TemporaryDirectory(prefix="koordlet-bench-"))  # etcd's files are large
        server = stack.enter_context(ApiServer(on_disk))
        scenario.prepare_cluster(server)
        for layout in [options.layout] if options.layout else LAYOUTS:
            try:
                full = measure(server, folder / f"{layout}-full", layout, options.pods, options)
            except NoScratchError as cause:
                if options.layout:
                    raise
                skipped[layout] = str(cause)
                continue
            results[layout] = compare(full, measure(server, folder / f"{layout}-empty", layout, FEWEST_PODS, options))
    return {
        "machine": describe_machine(),
        **{name: getattr(options, name) for name in ("pods", "seconds", "edits")},
        "targets": {row.figure: row.target for row in ROWS if row.target is not None},
        "layouts": results,
        "skipped": skipped,
    }


def show(report: dict) -> None:
    console = open_console()
    console.print(f"{report['machine']}; {report['seconds']} s steady, {report['edits']} edits\n")
    headers = ("", f"{report['pods']} pods", "Target", "", f"{FEWEST_PODS} pods", "Ratio")
    for layout, result in report["layouts"].items():
        print_table(console, f"On {LAYOUTS[layout]}", headers, (_cells(row, result) for row in ROWS))
    for layout, cause in report["skipped"].items():
        console.print(f"Not measured on {LAYOUTS[layout]}: {cause}.")


def _cells(row: Row, result: dict) -> tuple[str, ...]:
    full, near_empty = (f"{round(result[node][row.figure], 1):g}" for node in ("full", "near_empty"))
    ratio = f"{result['ratios'][row.figure]:.1f}" if row.figure in result["ratios"] else ""
    if row.target is None:
        return row.label, full, "", "", near_empty, ratio
    verdict = "MISSED" if row.figure in result["missed"] else "met"
    return row.label, full, f"{'<' if row.under else '<='} {row.target}", verdict, near_empty, ratio


def main() -> int:
    parser = argparse.ArgumentParser(prog="benchmarks.footprint", description=__doc__)
    parser.add_argument("--pods", type=int, default=250, help="pods of two containers (default: 250)")
    parser.add_argument("--seconds", type=int, default=60, help="length of the steady period (default: 60)")
    parser.add_argument("--edits", type=int, default=40, help="edits of the NodeSLO (default: 40)")
    parser.add_argument("--layout", choices=LAYOUTS, help="default: both, where real cgroups can be had")
    parser.add_argument("-o", "--output", choices=("table", "json"), default="table")
    options = parser.parse_args()
    for name, least in (("pods", FEWEST_PODS), ("seconds", 1), ("edits", 1)):
        if getattr(options, name) < least:
            parser.error(f"--{name}: the least is {least}")
    try:
        report = run(options)
    except DemoError as error:
        print(f"bench: {error}", file=sys.stderr)
        return 1
    if options.output == "json":
        print(json.dumps(report, indent=2))
    else:
        show(report)
    return int(any(result["missed"] for result in report["layouts"].values()))


if __name__ == "__main__":
    sys.exit(main())
