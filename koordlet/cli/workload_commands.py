"""`koordlet requests`, `fit` and `admission-check`. They import what they need, as the node agent needs none of it."""

import json
import logging
import secrets
import signal
import socket
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import msgspec
import typer

from koordlet.api.durations import parse_duration_s
from koordlet.api.errors import InputError, printable
from koordlet.api.names import NAMESPACE
from koordlet.cli.go_values import parse_address
from koordlet.cluster.source import ClusterError

if TYPE_CHECKING:
    from koordlet.queues.submission import Submission

log = logging.getLogger(__name__)

_QPS, _BURST = 50, 100

File = Annotated[str, typer.Option("--filename", "-f", metavar="FILE", help="YAML or JSON, or - for standard input.")]
Namespace = Annotated[str, typer.Option("--namespace", "-n", metavar="NAME", help="For objects that name none.")]
Output = Annotated[Literal["table", "json"], typer.Option("--output", "-o", help="How to print the result.")]
Kubeconfig = Annotated[str, typer.Option(metavar="FILE", help="Else KUBECONFIG, a service account or ~/.kube/config.")]
AsBatch = Annotated[
    bool, typer.Option("--as-batch", help="Read cpu and memory as batch resources, as Koordinator's webhook would.")
]


def add_commands(app: typer.Typer) -> None:
    for command in (requests, fit, admission_check):
        app.command()(command)


def requests(file: File, namespace: Namespace = "default", output: Output = "table") -> None:
    """Show what the pods in a file would request. Needs no cluster."""
    from koordlet.queues.requests import effective_requests

    pod_sets, warnings = effective_requests(_read(file, namespace))
    if output == "json":
        _print_json(pod_sets)
    else:
        from koordlet.queues.printing import print_requests
        from koordlet.telemetry.tables import open_console

        print_requests(open_console(), pod_sets)
    _warn(warnings)


def fit(
    file: File,
    namespace: Namespace = "default",
    as_batch: AsBatch = False,
    kubeconfig: Kubeconfig = "",
    output: Output = "table",
) -> None:
    """Say whether the pods in a file have room on the cluster now, and where. Exits 1 if they have not."""
    from koordlet.cluster.client import connect
    from koordlet.queues.fit import check_fit
    from koordlet.queues.listing import Lister

    submission = _read(file, namespace)
    lister = Lister(connect(Path(kubeconfig) if kubeconfig else None, qps=0, burst=0))
    with _blaming(_shown(file)):
        result = check_fit(submission, lister, as_batch=as_batch)
    if output == "json":
        _print_json(result)
    else:
        from koordlet.queues.printing import print_fit
        from koordlet.telemetry.tables import open_console

        print_fit(open_console(), result)
        _warn(result.warnings)
    raise typer.Exit(0 if result.fits else 1)


def admission_check(
    retry_after: Annotated[
        str, typer.Option(metavar="DURATION", help="Send back an admitted Workload that has lost its room for so long.")
    ] = "2m",
    max_wait: Annotated[
        str,
        typer.Option(metavar="DURATION", help="Send back one that has held quota so long without room. 0 is never."),
    ] = "0",
    as_batch: AsBatch = False,
    lease_namespace: Annotated[str, typer.Option(metavar="NAME", help="Where the leader's Lease is.")] = NAMESPACE,
    addr: Annotated[str, typer.Option(metavar="HOST:PORT", help="Where to serve metrics and health.")] = ":9317",
    kubeconfig: Kubeconfig = "",
) -> None:
    """Run the Kueue AdmissionCheck controller, which lets a Workload start only when all of it has room."""
    from koordlet.cluster.client import connect
    from koordlet.queues.admission.controller import Controller
    from koordlet.queues.admission.verdicts import Settings
    from koordlet.telemetry.logs import configure_logging
    from koordlet.telemetry.server import serve

    settings = Settings(_seconds("--retry-after", retry_after), _seconds("--max-wait", max_wait), as_batch)
    with _blaming("--addr"):
        address = parse_address(addr)
    configure_logging(0)
    client = connect(Path(kubeconfig) if kubeconfig else None, _QPS, _BURST)
    controller = Controller(client, settings, lease_namespace, f"{socket.gethostname()}_{secrets.token_hex(4)}")
    with _blaming(f"cannot listen on {addr}"):
        server = serve(address, {"/metrics": controller.metrics.registry}, controller.health)
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    fields = {"addr": f"{address[0]}:{server.server_port}", "kueue": controller.kueue_version}
    log.info("starting", extra={"fields": fields})
    controller.run(stop)


@contextmanager
def _blaming(what: str) -> Iterator[None]:
    """For these commands bad input is a failure, with exit status 1."""
    try:
        yield
    except (InputError, OSError) as error:
        raise ClusterError(f"{what}: {getattr(error, 'strerror', None) or error}") from error


def _read(file: str, namespace: str) -> "Submission":
    from koordlet.queues.submission import read_submission

    with _blaming(_shown(file)):
        if file == "-":
            return read_submission(sys.stdin.buffer, namespace)
        with open(file, "rb") as opened:
            return read_submission(opened, namespace)


def _shown(file: str) -> str:
    return "standard input" if file == "-" else file


def _seconds(flag: str, text: str) -> float:
    with _blaming(flag):
        if (seconds := parse_duration_s(text)) < 0:
            raise InputError("it cannot be negative")
    return seconds


def _print_json(result: object) -> None:
    print(json.dumps(msgspec.to_builtins(result), indent=2))


def _warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print(f"warning: {printable(warning)}", file=sys.stderr)
