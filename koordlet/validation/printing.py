"""Prints a report. In a pipe each finding is one line, which names all that grep needs."""

import shutil
import sys
import textwrap
from itertools import groupby

import typer

from koordlet.api.errors import printable
from koordlet.validation.files import STANDARD_INPUT
from koordlet.validation.findings import Finding, Preview, Report

_COLOURS = {"error": "red", "warning": "yellow"}
_INDENT = " " * 11


def print_report(report: Report) -> None:
    if sys.stdout.isatty():
        _print_table(report.findings, shutil.get_terminal_size().columns)
    else:
        for each in report.findings:
            print(printable(": ".join(filter(None, (_where(each), each.field, each.severity, each.message)))))
    for preview in report.previews:
        print(printable(": ".join(filter(None, (_where(preview), preview.field, preview.result)))))
    found = f"{_count(report.errors, 'error')} and {_count(report.warnings, 'warning')}"
    print(f"{found} in {_count(report.objects, 'object')}, from {_count(report.files, 'file')}")


def _print_table(findings: tuple[Finding, ...], columns: int) -> None:
    width = max(columns - len(_INDENT), 20)
    for where, group in groupby(findings, _where):
        typer.secho(printable(where), bold=True)
        for each in group:
            texts = (printable(text) for text in (each.field, each.message))
            first, *rest = (line for text in texts for line in textwrap.wrap(text, width, break_on_hyphens=False))
            typer.echo(f"  {typer.style(f'{each.severity:9}', fg=_COLOURS[each.severity])}{first}")
            for line in rest:
                typer.echo(_INDENT + line)
        print()


def _where(finding: Finding | Preview) -> str:
    file = "standard input" if finding.file == STANDARD_INPUT else finding.file
    return f"{file}: {finding.object}" if finding.object else file


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
