"""Plain columns, as kubectl prints them. They stay quick for thousands of rows, and are easy to grep."""

from collections.abc import Container, Iterator, Sequence

from koordlet.api.errors import printable


def columns(rows: Sequence[Sequence[str]], right: Container[int] = ()) -> Iterator[str]:
    cells = [[cell if cell.isprintable() else printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        yield "  ".join(
            cell.rjust(widths[i]) if i in right else cell.ljust(widths[i]) for i, cell in enumerate(row)
        ).rstrip()


def cores(millicores: int | None) -> str:
    return "-" if millicores is None else f"{millicores / 1000:.{2 if millicores < 10_000 else 1}f}"


def gibibytes(count: int | None) -> str:
    return "-" if count is None else f"{count / 2**30:.{2 if count < 10 * 2**30 else 1}f}"
