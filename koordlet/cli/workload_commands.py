"""`koordlet requests`, `fit` and `admission-check`."""

import typer


def add_commands(app: typer.Typer) -> None:
    pass
