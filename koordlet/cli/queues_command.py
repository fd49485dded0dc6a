"""`koordlet queues`."""

from datetime import UTC, datetime
from typing import Annotated

import typer

from koordlet.cli.common import CommandError, Kubeconfig, Output, input_errors, open_client, print_json

_MAX_TIMEOUT_S = 3600


def queues(
    yunikorn: Annotated[
        str | None, typer.Option(metavar="URL", help="Read YuniKorn at this address, in place of Kueue.")
    ] = None,
    kueue: Annotated[bool, typer.Option("--kueue", help="Read Kueue too, if --yunikorn is given.")] = False,
    kubeconfig: Kubeconfig = "",
    timeout_seconds: Annotated[float, typer.Option(metavar="N", help="Allow each YuniKorn request this long.")] = 30,
    output: Output = "table",
) -> None:
    """Show batch queues, pending work and cluster capacity."""
    from koordlet.queues.overview.whole import read_overview
    from koordlet.queues.yunikorn.client import YuniKorn

    if not 0 < timeout_seconds <= _MAX_TIMEOUT_S:
        raise CommandError(f"--timeout-seconds: it must be above 0, and at most {_MAX_TIMEOUT_S}")
    with input_errors("--yunikorn"):
        scheduler = None if yunikorn is None else YuniKorn(yunikorn, timeout_seconds)
    cluster = open_client(kubeconfig) if kueue or kubeconfig or scheduler is None else None
    overview = read_overview(cluster, scheduler, datetime.now(UTC))
    if output == "json":
        print_json(overview)
    else:
        from koordlet.queues.overview.tables import print_overview
        from koordlet.telemetry.tables import open_console

        print_overview(open_console(), overview)
