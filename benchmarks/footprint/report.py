"""The figures beside their targets."""

import re
from collections import Counter
from pathlib import Path

from msgspec import Struct

from benchmarks.footprint.agents import OURS, PEER
from benchmarks.footprint.measure import Outcome
from benchmarks.footprint.traffic import requests_between
from koordlet.telemetry.tables import open_console, print_table

RATIO_PODS = 250  # the targets for ratios hold from this size up


class Row(Struct, frozen=True):
    figure: str
    label: str
    target: float | None = None
    ratio_target: float | None = None  # of ours to the peer's
    under: bool = False  # the target itself is a miss

    def met(self, value: float) -> bool:
        return self.target is None or (value < self.target if self.under else value <= self.target)


ROWS = (
    Row("steady_millicores", "Steady CPU, millicores", ratio_target=0.1),
    Row("steady_rss_mib", "Steady RSS, MiB", 70, 0.5),
    Row("peak_rss_mib", "Peak RSS, MiB", 70, 0.5),
    Row("run_s", "  after running for, s"),
    Row("charged_mib", "Its cgroup's memory less cache, MiB", ratio_target=0.667),
    Row("kernel_mib", "  of which the kernel's"),
    Row("descriptors", "Open descriptors"),
    Row("samples_per_minute", "Reads of a pod's CPU use a minute"),
    Row("opens_per_s", "Opens a second"),
    Row("reads_per_s", "Read calls a second"),
    Row("writes_per_s", "Write calls a second"),
    Row("steady_writes", "Cgroup files written while steady", 0),
    Row("api_requests_per_minute", "API requests a minute", 3),
    Row("api_kib_per_minute", "API KiB a minute"),
    Row("kubelet_requests_per_minute", "Kubelet requests a minute"),
    Row("kubelet_kib_per_minute", "Kubelet KiB a minute"),
    Row("log_lines_per_minute", "Log lines a minute"),
    Row("complaints", "Warnings while steady", 0),
    Row("first_file_s", "Start to first file, s"),
    Row("last_file_s", "Start to last file, s"),
    Row("edit_first_file_p95_ms", "Edit to first file, p95 ms", 250, under=True),
    Row("edit_last_file_p95_ms", "Edit to last file, p95 ms", 250, under=True),
    Row("edit_last_file_median_ms", "Edit to last file, median ms"),
    Row("edit_cpu_ms", "CPU per edit, ms", ratio_target=1),
    Row("files_per_edit", "Files per edit"),
    Row("new_pod_ms", "New pod to its limits, median ms", ratio_target=1),
    Row("new_container_ms", "New containers to theirs, median ms"),
    Row("files_checked", "Files found right"),
    Row("pods_reported", "Pods found in the NodeMetric"),
    Row("steady_stolen_millicores", "Stolen while steady, millicores"),
    Row("delays_stolen_millicores", "Stolen in edits and new pods"),
)
_FEWEST_SAMPLES_PER_MINUTE = 45
_SHORTEST_FOR_REQUESTS_S = 60  # one report in a shorter period would read as several a minute


def count_requests(outcome: Outcome, audit_log: Path) -> None:
    since, until = outcome.steady
    outcome.requests = dict(requests_between(audit_log, since, until))
    minutes = max(round(until - since), _SHORTEST_FOR_REQUESTS_S) / 60
    outcome.figures["api_requests_per_minute"] = sum(outcome.requests.values()) / minutes


def judge(pods: int, ours: Outcome, peer: Outcome | None, *, targets: bool = True) -> dict:
    """Ratios come from one run, so they carry over to another machine better than the figures do."""
    theirs = peer.figures if peer else {}
    ratios = {
        name: value / theirs[name] for name, value in ours.figures.items() if theirs.get(name) and value is not None
    }
    missed = [row.figure for row in ROWS if not row.met(ours.figures.get(row.figure) or 0)]
    if pods >= RATIO_PODS:
        missed += [f"{r.figure}_ratio" for r in ROWS if r.ratio_target and ratios.get(r.figure, 0) > r.ratio_target]
    agents = {
        name: {"figures": outcome.figures, "requests": outcome.requests, "complaints": outcome.complaints}
        for name, outcome in ((OURS, ours), (PEER, peer))
        if outcome
    }
    differences = _differences(ours, peer) if peer else {}
    return {"pods": pods, **agents, "ratios": ratios, "differences": differences, "missed": missed if targets else None}


def _differences(ours: Outcome, peer: Outcome) -> dict[str, int]:
    """The knobs that the agents left with different values, counted by kind."""
    kinds = Counter(
        f"{re.sub('pod[0-9a-f_-]{36}|[0-9a-f]{64}', '*', path)}: {value} against {peer.values[path]}"
        for path, value in ours.values.items()
        if peer.values.get(path, value) != value
    )
    return dict(kinds.most_common())


def show(heading: str, results: list[dict]) -> None:
    console = open_console()
    console.print(f"{heading}\n")
    for result in results:
        headers = ("", OURS, "Target", *(("Peer", "Ratio", "Target") if PEER in result else ()))
        rows = (_cells(row, result) for row in ROWS if result[OURS]["figures"].get(row.figure) is not None)
        print_table(console, f"{result['pods']} pods", headers, (cells[: len(headers)] for cells in rows))
        notes = {
            f"{kind.capitalize()} of {name} while steady": result[name][kind]
            for name in (OURS, PEER)
            if name in result
            for kind in ("requests", "complaints")
        }
        for title, counts in (notes | {"Files that differ, ours first": result["differences"]}).items():
            if counts:
                lines = (f"{count:6} {text}" for text, count in counts.items())
                console.print("\n".join((f"{title}:", *lines)), markup=False, highlight=False)
        if PEER in result and result[PEER]["figures"].get("samples_per_minute", 60) < _FEWEST_SAMPLES_PER_MINUTE:
            console.print(
                "The peer fell behind its interval of 1 s, so it did less work than it would with CPU to spare."
            )
        console.print()


def _cells(row: Row, result: dict) -> tuple[str, ...]:
    def verdict(name: str, limit: float | None, sign: str = "<=") -> str:
        if limit is None or result["missed"] is None:
            return ""
        return f"{sign} {limit} {'MISSED' if name in result['missed'] else 'met'}"

    ours, peer = (result.get(name, {}).get("figures", {}).get(row.figure) for name in (OURS, PEER))
    ratio = result["ratios"].get(row.figure)
    return (
        row.label,
        _number(ours),
        verdict(row.figure, row.target, "<" if row.under else "<="),
        _number(peer),
        "" if ratio is None else f"{ratio:.2f}",
        verdict(f"{row.figure}_ratio", row.ratio_target if result["pods"] >= RATIO_PODS else None),
    )


def _number(value: float | None) -> str:
    return "" if value is None else f"{round(value, 1 if value < 1000 else None):g}"
