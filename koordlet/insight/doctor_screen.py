"""Draws a checkup."""

from collections import Counter, defaultdict

from rich.console import Console
from rich.text import Text

from koordlet.insight.documents import Check, Checkup, Finding
from koordlet.insight.findings import ANNOTATIONS
from koordlet.insight.screen import Cell, Page, grid, text

MAX_FINDINGS = 10  # of one check; `-o json` has them all
_COLOURS = {"works": "green", "partly": "yellow", "no": "bold red", "error": "bold red", "warning": "yellow"}
_CHECK_STATES = {"works": "ok", "partly": "warning", "no": "error", "unknown": "?"}
_FEATURE_STATES = {"works": "works", "partly": "partly", "no": "does not", "unknown": "?"}
_IF_ENABLED = {"works": "; would work", "partly": "; would partly work", "no": "; would not work", "unknown": ""}
_SEVERITIES = ("error", "warning", "note")


def print_checkup(console: Console, checkup: Checkup) -> None:
    page = Page(console, f"Node {checkup.node or '(unnamed)'}", checkup.source)
    page.section("Checks", ((_state(check, _CHECK_STATES), check.name, check.detail) for check in checkup.checks))
    page.section("Features", map(_feature, sorted(checkup.features, key=lambda each: not each.configured)))
    if not checkup.features:
        page.heading("Features")
        page.add("None works: the agent has to have both its host and its objects first.")

    where: dict[Finding, list[str]] = defaultdict(list)
    for check in (*checkup.checks, *checkup.features):
        for finding in check.findings if check.configured else ():
            where[finding].append(check.name)
    shown: Counter[str] = Counter()
    for finding, names in sorted(where.items(), key=lambda pair: _SEVERITIES.index(pair[0].severity)):
        shown[names[0]] += names[0] != ANNOTATIONS  # a migration needs the whole list of restricted pods
        if shown[names[0]] <= MAX_FINDINGS:
            console.print()
            page.add(Text.assemble((finding.severity, _COLOURS.get(finding.severity, "")), f": {', '.join(names)}"), 0)
            page.add(grid([(text("cause", "dim"), finding.cause), (text("remedy", "dim"), finding.remedy)]))
    console.print()
    for name, count in shown.items():
        if count > MAX_FINDINGS:
            page.add(f"{name} has {count - MAX_FINDINGS} more; -o json lists them all.", 0)
    counts = Counter(finding.severity for finding in where)
    verdict = "All that is configured can work" if checkup.ok else "Something that is configured cannot work"
    tally = ", ".join(f"{counts[name]} {name}{'s' * (counts[name] != 1)}" for name in ("error", "warning"))
    page.add(text(f"{verdict}: {tally}.", "green" if checkup.ok else "bold red"), 0)


def _state(check: Check, words: dict[str, str]) -> Text:
    return text(words[check.state], _COLOURS.get(check.state, "")) if check.configured else text("off", "dim")


def _feature(feature: Check) -> tuple[Cell, ...]:
    if feature.configured:
        return _state(feature, _FEATURE_STATES), feature.name, feature.detail
    causes = "".join(f": {finding.cause}" for finding in feature.findings[:1])
    detail = f"{feature.detail}{_IF_ENABLED[feature.state]}{causes}"
    return _state(feature, _FEATURE_STATES), text(feature.name, "dim"), text(detail, "dim")
