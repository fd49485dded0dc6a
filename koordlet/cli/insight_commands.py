"""`koordlet explain`, `doctor` and `top`. Their modules are imported when used, to keep the daemon small."""

import sys
from typing import Annotated

import typer

from koordlet.agent.inspection import Inspection
from koordlet.agent.wiring import Config
from koordlet.api.errors import InputError, printable, quoted
from koordlet.api.objects import object_key
from koordlet.cli.common import print_json
from koordlet.cli.options import Options, with_options
from koordlet.telemetry.logs import configure_logging

_LONGEST_KEY = 63 + 1 + 253


def add_commands(app: typer.Typer) -> None:
    for command in (explain, doctor, top):
        app.command()(with_options(command))


def answer(inspection: Inspection, question: bytes) -> bytes:
    from koordlet.insight.questions import answer_bytes

    return answer_bytes(inspection, question)


def explain(
    context: typer.Context,
    options: Options,
    what: Annotated[str, typer.Argument(metavar="NAMESPACE/POD|node", show_default=False)],
) -> None:
    """Say why a pod has its values, or why the node offers what it does.

    Beside a running agent, this shows its state, and its flags count. Without one, it is a preview.
    """
    from koordlet.insight import asking, explain_screen, questions, screen, unknown_pod

    key = "" if what == "node" else _pod_key(what)
    found = asking.ask_once(_start(context, options), questions.AboutPod(key) if key else questions.AboutNode())
    if isinstance(found, questions.NoSuchPod):
        for line in unknown_pod.describe_absence(key, found):
            print(f"koordlet: {printable(line)}", file=sys.stderr)
        raise typer.Exit(1)
    assert isinstance(found, questions.Explained)
    if options.output == "json":
        print_json(found.pod or found.node)
    elif found.pod:
        explain_screen.print_pod(screen.open_console(), found.pod)
    elif found.node:
        explain_screen.print_node(screen.open_console(), found.node)


def doctor(context: typer.Context, options: Options) -> None:
    """Check the host, the access and each feature. Exits 1 if something that is configured cannot work.

    Beside a running agent, this shows its state, and its flags count. Without one, it is a preview.
    """
    from koordlet.insight import doctor_screen, screen
    from koordlet.insight.doctor import check_up

    checkup = check_up(_start(context, options))
    if options.output == "json":
        print_json(checkup)
    else:
        doctor_screen.print_checkup(screen.open_console(), checkup)
    raise typer.Exit(0 if checkup.ok else 1)


def top(context: typer.Context, options: Options) -> None:
    """Watch use, throttling, pressure, burst and capacity, by class and pod. Off a terminal, print one frame.

    Beside a running agent, this shows its state, and its flags count. Without one, it is a preview.
    """
    from koordlet.insight import screen
    from koordlet.insight.top import censuses, one_frame, print_frame, watch

    console = screen.open_console()
    with censuses(_start(context, options)) as take:
        if options.output == "json":
            print_json(one_frame(take))
        elif sys.stdout.isatty() and console.is_terminal and not console.is_dumb_terminal:
            watch(console, take)
        else:
            print_frame(console, one_frame(take))


def _start(context: typer.Context, options: Options) -> Config:
    configure_logging(options.v)
    return options.config(context.obj)


def _pod_key(what: str) -> str:
    namespace, _, name = what.rpartition("/")
    if not name or "/" in namespace or len(what) > _LONGEST_KEY or not what.isprintable():
        raise InputError(f"{quoted(what)} is neither NAMESPACE/POD nor node")
    return object_key(namespace, name)
