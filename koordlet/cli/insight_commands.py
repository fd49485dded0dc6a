"""`koordlet explain`, `doctor` and `top`."""

import typer

from koordlet.agent.inspection import Inspection


def add_commands(app: typer.Typer) -> None:
    pass


def answer(inspection: Inspection, question: bytes) -> bytes:
    return b""
