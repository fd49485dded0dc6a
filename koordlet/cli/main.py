"""The `koordlet` command."""

import io
import os
import sys
from importlib.metadata import version
from typing import Annotated

import typer
from msgspec.structs import replace

from cgroups.errors import CgroupError
from koordlet.agent import oneshot
from koordlet.agent.wiring import Config
from koordlet.api.errors import InputError, printable
from koordlet.cli import insight_commands, queues_command, validate_command, withdraw_command, workload_commands
from koordlet.cli.argv import normalise
from koordlet.cli.common import print_json, stop_on_signal
from koordlet.cli.options import Options, with_options
from koordlet.cluster.source import ClusterError
from koordlet.enforce.journal import StateError
from koordlet.host.kernel import HostError
from koordlet.model.status import Status
from koordlet.telemetry.logs import configure_logging
from koordlet.telemetry.report import report

FAILED, BAD_USAGE = 1, 2

app = typer.Typer(pretty_exceptions_enable=False, add_completion=False, rich_markup_mode=None)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"koordlet {version('koordlet')}")
        raise typer.Exit


@app.callback()
def koordlet(
    _version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """A node QoS agent for Kubernetes. With no command, it runs as the daemon.

    NODE_NAME names the node. The flags of Koordinator's Go agent are accepted, in Go's syntax.
    `koordlet run --help` lists those that have an effect.
    """


@app.command()
@with_options
def run(
    context: typer.Context,
    options: Options,
    once: Annotated[bool, typer.Option("--once", help="Make one pass, and leave its values in place.")] = False,
) -> None:
    """Keep this node's cgroups and capacity as its settings ask."""
    config = _start(context, options)
    if once:
        status, published = oneshot.single_pass(config)
        _show(status, options)
        if not published:
            raise ClusterError("batch capacity could not be published; the warnings say why")
        return
    stop = stop_on_signal()

    from koordlet.agent.daemon import Daemon

    Daemon(config, insight_commands.answer).run(stop)
    os._exit(0)  # the kernel is in order; do not wait for a thread whose API call hangs


@app.command()
@with_options
def plan(context: typer.Context, options: Options) -> None:
    """Show what one pass would do, and write nothing. Works beside a running agent."""
    status, _ = oneshot.single_pass(replace(_start(context, options), dry_run=True))
    _show(status, options)


@app.command()
@with_options
def restore(context: typer.Context, options: Options) -> None:
    """Undo everything in the journal. Needs no API server, but learns of resizes from one."""
    status, complete = oneshot.restore(_start(context, options))
    _show(status, options)
    if not complete:
        raise StateError("not everything could be undone; the warnings say why")


@app.command()
def demo(
    folders: Annotated[bool, typer.Option("--folders", help="Use plain folders, even as root.")] = False,
) -> None:
    """Show the agent at work on a small stand-in node. Needs no cluster, and leaves nothing behind."""
    from koordlet.demo.story import run_demo

    run_demo(folders=folders)


for module in (insight_commands, validate_command, workload_commands, queues_command, withdraw_command):
    module.add_commands(app)


def _start(context: typer.Context, options: Options) -> Config:
    configure_logging(options.v)
    return options.config(context.obj)


def _show(status: Status, options: Options) -> None:
    if options.output == "json":
        print_json(report(status))
    else:
        from koordlet.telemetry.tables import open_console, print_status

        print_status(open_console(), status)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as standard error does: a locale may lack a character
    try:
        arguments, notices = normalise(sys.argv[1:])
        app(arguments, prog_name="koordlet", obj=notices)
    except (InputError, CgroupError, ClusterError, HostError, StateError, OSError) as error:
        for line in str(error).split("\n"):
            print(f"koordlet: {printable(line)}", file=sys.stderr)
        sys.exit(BAD_USAGE if isinstance(error, InputError) else FAILED)
