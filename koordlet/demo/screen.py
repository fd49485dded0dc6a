"""Prints the demo's text and tables."""

import os
from collections.abc import Iterable, Mapping, Sequence

import yaml
from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table

from koordlet.api.quantity import show_bytes
from koordlet.demo.agent import Record
from koordlet.demo.load import Trial
from koordlet.demo.objects import Document, Pod, Size
from koordlet.demo.workloads import percentile

_MAX_COLUMNS = 120


class Screen:
    def __init__(self) -> None:
        self._console = Console(highlight=False, markup=False, emoji=False)
        self._console.width = min(self._console.width, _MAX_COLUMNS)
        self._steps = 0

    def step(self, title: str) -> None:
        self._steps += 1
        self._console.print(f"{self._steps}. {title}", style="bold cyan", end="\n\n")

    def say(self, text: str) -> None:
        self._console.print(text, end="\n\n")

    def quote(self, lines: Iterable[str]) -> None:
        for line in lines:
            self._console.print(f"  {line}", soft_wrap=True)
        self._console.print()

    def spec(self, spec: Document) -> None:
        self.quote(yaml.safe_dump(spec, sort_keys=False, default_flow_style=None, width=76).splitlines())

    def pods(self, pods: Iterable[Pod]) -> None:
        rows = [
            (f"{pod.name}/{c.name}", "batch (BE)" if pod.batch else "service (LS)", size(c.request), size(c.limit))
            for pod in pods
            for c in pod.containers
        ]
        self._table(("Pod/container", "Class", "Request", "Limit"), rows)

    def writes(self, records: Sequence[Record]) -> None:
        moves = [record for record in records if record["path"].endswith("/tasks")]
        for policy in dict.fromkeys(record["policy"] for record in records):
            own = [record for record in records if record["policy"] == policy and record not in moves]
            self._table((policy, "File", "Change", "Reason"), sorted(map(_write_row, own)))
        if groups := sorted({record["owner"] for record in moves}):
            self.say(f"It also moved pods' threads into the resctrl group {' and '.join(groups)}.")

    def capacity(self, records: Iterable[Record]) -> None:
        latest = {record["resource"]: record for record in records}
        rows = [
            (name, f"{each['amount']}m" if name.endswith("cpu") else show_bytes(int(each["amount"])), each["reason"])
            for name, each in latest.items()
        ]
        self._table(("Resource", "Amount", "Reason"), rows)

    def trials(self, trials: Mapping[str, Trial]) -> None:
        rows = [
            (
                name,
                str(len(trial.latencies_ms)),
                f"{trial.used_milli:.0f}m",
                f"{trial.throttled_periods} times",
                *(f"{percentile(trial.latencies_ms, percent):.1f} ms" for percent in (50, 99)),
            )
            for name, trial in trials.items()
        ]
        self._table(("web/app", "Requests", "CPU used", "Throttled", "p50", "p99"), rows)

    def _table(self, headers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
        for header in headers:
            table.add_column(header, overflow="fold", no_wrap=header != "Reason")
        for row in rows:
            table.add_row(*row)
        self._console.print(Padding(table, (0, 0, 1, 2), expand=False))


def size(amounts: Size) -> str:
    return f"{amounts.cpu_milli}m, {show_bytes(amounts.memory_bytes)}"


def _write_row(record: Record) -> tuple[str, ...]:
    file = os.path.basename(record["path"])
    # A schemata has several lines.
    lines = zip(record["from"].splitlines(), record["to"].splitlines(), strict=False)
    change = "\n".join(f"{_value(file, old)} -> {_value(file, new)}" for old, new in lines if old != new)
    return record["owner"].removeprefix("default/"), file, change, record["reason"]


def _value(file: str, text: str) -> str:
    if file.startswith("memory.") and text.isdigit() and text != "0":
        return show_bytes(int(text))
    return text.partition(" ")[0]  # the second word of cpu.max is the period, which stays
