"""`koordlet validate`."""

from typing import Annotated

import typer

from koordlet.agent.gates import resolve_gates
from koordlet.api.errors import InputError
from koordlet.cli.common import Output, print_json
from koordlet.cli.go_values import parse_switches

Files = Annotated[
    list[str], typer.Argument(metavar="FILE...", help="YAML or JSON, a folder of them, or - for standard input.")
]
Gates = Annotated[
    list[str] | None,
    typer.Option(metavar="GATES", help="The agent's own flag. With it, a setting whose gate is closed gets a warning."),
]


def add_commands(app: typer.Typer) -> None:
    app.command()(validate)


def validate(files: Files, feature_gates: Gates = None, output: Output = "table") -> None:
    """Check NodeSLOs, the ConfigMap, Nodes, pods and pod templates. Needs no cluster. Exits 1 on an error."""
    from koordlet.validation import check, printing

    try:
        flag = resolve_gates(parse_switches(",".join(feature_gates))) if feature_gates else None
    except InputError as error:
        raise InputError(f"--feature-gates: {error}") from None
    # A threshold that is set opens its gate. MemoryEvict is left out, as open it would need a setting of its own.
    gates = flag.open | (flag.on_demand - {"MemoryEvict", "CgroupReconcile"}) if flag else None
    report = check.validate(files, gates)
    if output == "json":
        print_json(report)
    else:
        printing.print_report(report)
    raise typer.Exit(1 if report.errors else 0)
