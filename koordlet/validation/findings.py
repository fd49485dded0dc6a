"""What a check finds."""

from typing import Literal

from msgspec import Struct

from koordlet.api.errors import Field as Field
from koordlet.manifests.parsing import shown

Severity = Literal["error", "warning"]


class Issue(Struct, frozen=True):
    severity: Severity
    field: Field
    message: str
    keys: frozenset[str | int] = frozenset()  # the keys in its block that it depends on

    def under(self, parent: Field) -> "Issue":
        return Issue(self.severity, (*parent, *self.field), self.message, self.keys)


class Finding(Struct, frozen=True):
    """One problem, as `-o json` shows it."""

    file: str
    object: str  # empty if it is about the file
    field: str  # empty if it is about the whole object
    severity: Severity
    message: str


class Preview(Struct, frozen=True):
    """What colocation profiles would make of a template's pods."""

    file: str
    object: str
    field: str
    result: str


class Report(Struct, frozen=True):
    files: int
    objects: int  # those that hold something of ours
    errors: int
    warnings: int
    findings: tuple[Finding, ...]
    previews: tuple[Preview, ...]


def error(field: Field, message: str) -> Issue:
    return Issue("error", field, message)


def warning(field: Field, message: str) -> Issue:
    return Issue("warning", field, message)


def show_field(field: Field) -> str:
    """Format a field, such as `metadata.annotations[a.b/c].blocks[0].name`."""
    parts = (
        f".{shown(part)}" if isinstance(part, str) and {".", "/"}.isdisjoint(part) else f"[{shown(str(part))}]"
        for part in field
    )
    return "".join(parts).removeprefix(".")
