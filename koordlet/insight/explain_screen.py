"""Draws the explanations of a pod and of the node."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby

from rich.console import Console
from rich.text import Text

from koordlet.api.quantity import short_name, show_amount, show_amounts, show_bytes
from koordlet.insight.documents import Capacity, Eviction, File, NodeExplanation, PodExplanation, Policy, Setting
from koordlet.insight.screen import Cell, Page, grid, text

MAX_PODS = 5  # in a sum or an order; `-o json` has them all
MAX_LINES = 10  # of evictions, and of warnings
_VERDICTS = {"reported": "would be evicted", "refused": "eviction refused", "failed": "eviction failed"}
_TREATMENTS = {"cap": "capped", "ignore": "ignored"}
_SIZES = ("memory.max", "memory.min", "memory.low", "memory.high", "memory.swap.max", "memory.pagecache_limit.size")


def print_pod(console: Console, pod: PodExplanation) -> None:
    page = Page(console, f"Pod {pod.pod} on {pod.node}", pod.source)
    rows = [
        ("Class", f"{pod.qos_class}: {pod.qos_class_reason}"),
        ("Priority", f"{pod.priority_class}: {pod.priority_class_reason}"),
        ("Requests", show_amounts(pod.requests) or "none"),
        ("Limits", show_amounts(pod.limits) or "none"),
    ]
    page.add(grid(rows))
    _grouped(page, "Restricted", ((r.name, f"{_TREATMENTS[r.treatment]} by {r.rule}") for r in pod.restrictions))
    _files(page, pod.files)
    if active := [feature for feature in pod.policies if feature.applies]:
        page.heading("Policies, and where their settings come from")
    for feature in active:
        page.add(text(feature.name, "cyan"))
        _feature(page, feature, 4)
    _grouped(page, "Does not apply", ((each.name, each.reasons[0]) for each in pod.policies if not each.applies))
    places = (
        (each.mode, f"number {each.place} of {each.among}{each.reason and '; '}{each.reason}")
        if each.place
        else (each.mode, f"not taken: {each.reason}")
        for each in sorted(pod.eviction_order, key=lambda each: each.place is None)
    )
    _grouped(page, "Eviction order", places)
    _evictions(page, pod.evictions)
    _warnings(page, pod.warnings)


def print_node(console: Console, node: NodeExplanation) -> None:
    page = Page(console, f"Node {node.node}", node.source)
    page.add(f"Pods: {', '.join(f'{count} {qos}' for qos, count in node.pods.items()) or 'none'}")
    for capacity in node.capacity:
        _capacity(page, capacity)
    for feature in (feature for feature in node.policies if feature.applies):
        page.heading(feature.name)
        _feature(page, feature, 2)
    _grouped(page, "Off", ((each.name, each.reasons[0]) for each in node.policies if not each.applies))
    _files(page, node.files)
    orders = ((each.mode, ", ".join(_at_most(each.pods, MAX_PODS)) or each.reason) for each in node.eviction_order)
    _grouped(page, "Eviction order", orders)
    _evictions(page, node.evictions)
    if not node.evictions:
        page.heading("Evictions")
        page.add("none is due, and only a running agent knows of earlier ones" if node.source == "preview" else "none")
    _warnings(page, node.warnings)


def describe_eviction(eviction: Eviction) -> str:
    verdict, age_s = _VERDICTS.get(eviction.verdict, eviction.verdict), eviction.age_seconds
    age = f"{age_s} s" if age_s < 120 else f"{age_s // 60} min" if age_s < 7200 else f"{age_s // 3600} h"
    when = f", {age} ago" if age_s else " now"
    return f"{verdict} by {eviction.policy}{when}" + (f": {eviction.cause}" if eviction.cause else "")


def _files(page: Page, files: Sequence[File]) -> None:
    """Print one table. Each reason gets its own lines, as a column would be too narrow."""
    if not files:
        return
    page.heading("Files")
    rows = [(f.file, *(_shown(f, value) for value in (f.original, f.wanted, f.present))) for f in files]
    headers = ("", "Original", "Wanted", "Present")
    widths = [min(max(len(row[column]) for row in (headers, *rows)), 28) for column in range(len(headers))]

    def line(cells: Sequence[str], style: str = "") -> None:
        name, *values = cells
        aligned = (value.rjust(width + 2) for value, width in zip(values, widths[1:], strict=True))
        page.add(text(name.ljust(widths[0]) + "".join(aligned), style), 4)

    line(headers, "dim")
    for owner, own in groupby(zip(files, rows, strict=True), lambda pair: pair[0].owner):
        page.add(text(owner, "cyan"))
        for file, row in own:
            line(row, "dim" if file.wanted is None else "" if file.wanted == file.present else "yellow")
            if file.policies:
                page.add(f"{'+'.join(file.policies)}: {file.reason}", 6)


def _shown(file: File, value: str | None) -> str:
    if value is None:
        return "-"
    is_size = file.file in _SIZES or file.file.endswith("_in_bytes")
    return show_bytes(int(value)) if is_size and value.isdecimal() else value or "(empty)"


def _capacity(page: Page, capacity: Capacity) -> None:
    def amount(count: int | None) -> str:
        return "nothing" if count is None else show_amount(capacity.resource, count)

    page.heading(short_name(capacity.resource))
    if capacity.offered == 0 and not (capacity.published or capacity.taken or any(t.amount for t in capacity.terms)):
        page.add(f"none: {capacity.reason}")
        return
    offered, published, taken = map(amount, (capacity.offered, capacity.published, capacity.taken))
    page.add(f"{offered} offered, {published} on the Node, {taken} taken")
    rows: list[tuple[Cell, Cell]] = []
    for of_pods, alike in groupby(capacity.terms, lambda term: bool(term.pod)):
        terms = list(alike)
        terms = sorted(terms, key=lambda term: -abs(term.amount)) if of_pods else terms
        shown, rest = (terms[:MAX_PODS], terms[MAX_PODS:]) if of_pods else (terms, [])
        rows += ((amount(t.amount), f"{t.pod}, by {t.label}" if of_pods else t.label) for t in shown)
        if rest:
            rows.append((amount(sum(term.amount for term in rest)), f"{len(rest)} more"))
    if rows:
        page.add(grid([*rows, (text(f"= {offered}", "bold"), "")], right=[0]), 4)


def _feature(page: Page, feature: Policy, indent: int) -> None:
    for reason in _at_most(feature.reasons, MAX_LINES):
        page.add(reason, indent)
    if feature.figures:
        page.add(text(", ".join(f"{name} {value:.3g}" for name, value in feature.figures.items()), "dim"), indent)
    for block, settings in groupby(feature.settings, lambda setting: setting.block):
        page.add(text(f"{block}:", "dim"), indent)
        page.add(grid((each.name, _value(each), text(each.layer, "dim")) for each in settings), indent + 2)


def _value(setting: Setting) -> str:
    return setting.value if isinstance(setting.value, str) else json.dumps(setting.value)


def _grouped(page: Page, title: str, reasons: Iterable[tuple[str, str]]) -> None:
    """Print a section in which names with the same reason share a line."""
    by_reason = defaultdict(list)
    for name, reason in reasons:
        by_reason[reason].append(name)
    if by_reason:
        page.heading(title)
    for reason, names in by_reason.items():
        page.add(grid([("-", Text.assemble(text(", ".join(names), "cyan"), ": ", text(reason)))], gap=1))


def _evictions(page: Page, evictions: Sequence[Eviction]) -> None:
    if evictions:
        page.heading("Evictions")
    for eviction in evictions[:MAX_LINES]:
        page.add(f"{eviction.pod}: {describe_eviction(eviction)}")
        page.add(eviction.reason, 4)
        page.add(text(", ".join(f"{name} {_quantity(name, n)}" for name, n in eviction.figures.items()), "dim"), 4)
    if len(evictions) > MAX_LINES:
        page.add(f"and {len(evictions) - MAX_LINES} more")


def _quantity(name: str, number: float) -> str:
    return show_bytes(int(number)) if name.endswith("_bytes") else f"{number:g}"


def _warnings(page: Page, warnings: Sequence[str]) -> None:
    page.section("Warnings", ((text("!", "yellow"), warning) for warning in _at_most(warnings, MAX_LINES)))


def _at_most(items: Sequence[str], limit: int) -> list[str]:
    return [*items[:limit], *([f"and {len(items) - limit} more"] if len(items) > limit else [])]
