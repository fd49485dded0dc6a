"""`koordlet validate`."""

from typing import Annotated

import typer

from koordlet.cli.common import Output, parse_gates, print_json

Files = Annotated[
    list[str],
    typer.Argument(metavar="FILE...", help="Check these YAML or JSON files or folders. Use - for standard input."),
]
FeatureGates = Annotated[
    list[str] | None,
    typer.Option(metavar="GATES", help="Take the agent's feature gates, and warn of settings whose gate is closed."),
]


def validate(files: Files, feature_gates: FeatureGates = None, output: Output = "table") -> None:
    """Check manifests without a cluster. Exit with 1 if they have an error.

    This reads NodeSLOs, the ConfigMap, Nodes, pods and pod templates.
    """
    from koordlet.validation import check, printing

    report = check.validate(files, parse_gates(feature_gates).open_if_configured if feature_gates else None)
    if output == "json":
        print_json(report)
    else:
        printing.print_report(report)
    raise typer.Exit(1 if report.errors else 0)
