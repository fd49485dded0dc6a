"""Errors that the operator can fix, and how bad input is quoted back."""

from collections.abc import Iterable

MAX_QUOTED_CHARS = 60
_MAX_PLACE_CHARS = 200  # above any real field's; nested lists make a place as long as they like

Field = tuple[str | int, ...]  # the path from an object's top to one of its values


class OperatorError(Exception):
    """A fault that the operator can fix. The remedy is whole sentences."""

    def __init__(self, message: str, remedy: str = "") -> None:
        super().__init__(f"{message}. {remedy}" if remedy else message)
        self.message, self.remedy = message, remedy


class InputError(OperatorError, ValueError):
    """Input that cannot be used. The message names the field and says what is wrong with it."""


def quoted(value: object) -> str:
    """Return untrusted text in a short and printable form."""
    text = ascii(value)
    return text if len(text) <= MAX_QUOTED_CHARS else text[:MAX_QUOTED_CHARS] + "..."


def printable(text: str) -> str:
    """Escape control characters, which must not reach a terminal from a name or an annotation."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def explain(error: Exception) -> str:
    """Turn msgspec's "Expected `int` - at `$.a.b`" into "a.b: Expected `int`"."""
    problem, found, place = str(error).rpartition(" - at `$")
    if not found:
        return place
    place = place.strip(".`")
    return f"{place[:_MAX_PLACE_CHARS]}{'...' * (len(place) > _MAX_PLACE_CHARS)}: {problem}"


def none_of(value: str, words: Iterable[str]) -> str:
    return f"{quoted(value)} is none of {', '.join(words)}"
