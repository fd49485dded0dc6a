"""`koordlet queues`."""

import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import typer

from koordlet.api.errors import InputError
from koordlet.cluster.source import ClusterError

_LONGEST_TIMEOUT_S = 3600


def add_commands(app: typer.Typer) -> None:
    app.command()(queues)


def queues(
    yunikorn: Annotated[
        str | None, typer.Option(metavar="URL", help="Read YuniKorn at this address, in place of Kueue.")
    ] = None,
    kueue: Annotated[bool, typer.Option("--kueue", help="With --yunikorn, read Kueue too.")] = False,
    kubeconfig: Annotated[
        str, typer.Option(metavar="FILE", help="For Kueue. Else KUBECONFIG, a service account or ~/.kube/config.")
    ] = "",
    timeout_seconds: Annotated[float, typer.Option(metavar="N", help="For each request to YuniKorn, in all.")] = 30,
    output: Annotated[Literal["table", "json"], typer.Option("--output", "-o", help="How to print it.")] = "table",
) -> None:
    """Show batch queues and what waits in them, beside the capacity that exists."""
    from koordlet.cluster.client import connect
    from koordlet.queues.overview import read_overview
    from koordlet.queues.yunikorn_client import YuniKorn

    if not 0 < timeout_seconds <= _LONGEST_TIMEOUT_S:
        raise ClusterError(f"--timeout-seconds: it must be above 0, and at most {_LONGEST_TIMEOUT_S}")
    try:
        scheduler = None if yunikorn is None else YuniKorn(yunikorn, timeout_seconds)
    except InputError as error:
        raise ClusterError(f"--yunikorn: {error}") from error
    cluster = None
    if kueue or kubeconfig or scheduler is None:
        cluster = connect(Path(kubeconfig) if kubeconfig else None, qps=0, burst=0)
    overview = read_overview(cluster, scheduler, datetime.now(UTC))
    if output == "json":
        print(json.dumps(msgspec.to_builtins(overview), indent=2))
    else:
        from koordlet.queues.overview_tables import print_overview
        from koordlet.telemetry.tables import open_console

        print_overview(open_console(), overview)
