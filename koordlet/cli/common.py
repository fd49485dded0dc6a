"""What several commands share. The daemon imports this, so anything heavy is imported where it is used."""

import json
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import msgspec
import typer

from koordlet.api.errors import InputError
from koordlet.cluster.source import ClusterError

if TYPE_CHECKING:
    from koordlet.kube.client import Client

Output = Annotated[Literal["table", "json"], typer.Option("--output", "-o", help="How to print the result.")]
Kubeconfig = Annotated[str, typer.Option(metavar="FILE", help="Else KUBECONFIG, a service account or ~/.kube/config.")]


def print_json(result: object) -> None:
    """In ASCII, so that no control character gets through."""
    print(json.dumps(msgspec.to_builtins(result), indent=2))


def open_client(kubeconfig: str, qps: float = 0, burst: int = 0) -> "Client":
    from koordlet.kube.client import connect

    return connect(Path(kubeconfig) if kubeconfig else None, qps, burst)


def stop_on_signal() -> threading.Event:
    """Set by SIGTERM and SIGINT."""
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        # Not on this thread, which may be interrupted while it holds the event's lock.
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
    return stop


@contextmanager
def blaming(what: str) -> Iterator[None]:
    """For the queue commands bad input is a failure, with exit status 1, and not bad usage."""
    try:
        yield
    except (InputError, OSError) as error:
        raise ClusterError(f"{what}: {getattr(error, 'strerror', None) or error}") from error
