"""What the screens share. Every string goes through `text`, as pod authors write much of it."""

from collections.abc import Container, Iterable, Sequence

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from koordlet.api.errors import printable
from koordlet.insight.documents import Source

SOURCES: dict[Source, str] = {
    "agent": "from the running agent",
    "dry-run agent": "from the running agent, which is in a dry run",
    "preview": "a preview, as no agent runs here",
}
Cell = str | Text


def open_console() -> Console:
    return Console(highlight=False, markup=False, emoji=False)


def text(cell: Cell, style: str = "") -> Text:
    return cell if isinstance(cell, Text) else Text(printable(cell), style)


def grid(rows: Iterable[Sequence[Cell]], right: Container[int] = (), gap: int = 2) -> Table:
    """Build a table whose last column takes the remaining width. No cell is cut."""
    table, rows = Table.grid(padding=(0, gap)), list(rows)
    for position in range(len(rows[0]) if rows else 0):
        table.add_column(justify="right" if position in right else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(text, row))
    return table


class Page:
    """Headings, and what is indented under them."""

    def __init__(self, console: Console, title: str, source: Source) -> None:
        self.console = console
        self.add(Text.assemble(text(title, "bold"), (f"  ({SOURCES[source]})", "dim")), 0)

    def heading(self, title: str) -> None:
        self.console.print()
        self.add(text(title, "bold"), 0)

    def add(self, part: RenderableType, indent: int = 2) -> None:
        """Print a part without the spaces that pad a table's lines, which get in the way of a paste."""
        part = text(part) if isinstance(part, str) else part
        for line in self.console.render_lines(Padding(part, (0, 0, 0, indent), expand=False), pad=False):
            joined = Text.assemble(*((segment.text, segment.style or "") for segment in line))
            joined.rstrip()
            self.console.print(joined, soft_wrap=True)

    def section(self, title: str, rows: Iterable[Sequence[Cell]]) -> None:
        if rows := list(rows):
            self.heading(title)
            self.add(grid(rows))
