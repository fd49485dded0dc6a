"""Bad input, and how it is quoted back."""

MAX_QUOTED_CHARS = 60
_MAX_PLACE_CHARS = 200  # above any real field's; nested lists make a place as long as they like

Field = tuple[str | int, ...]  # the path from an object's top to one of its values


class InputError(ValueError):
    """Input that cannot be used. The message names the field and says what is wrong with it."""

    def __init__(self, message: str, *, field: Field = (), remedy: str = "") -> None:
        super().__init__(message)
        self.field, self.remedy = field, remedy


def quoted(value: object) -> str:
    """Somebody else's text, made short and printable."""
    text = ascii(value)
    return text if len(text) <= MAX_QUOTED_CHARS else text[:MAX_QUOTED_CHARS] + "..."


def printable(text: str) -> str:
    """Names and annotations are their authors' text, and must not reach a terminal as escapes."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def explain(error: Exception) -> str:
    """Turn msgspec's "Expected `int` - at `$.a.b`" into "a.b: Expected `int`"."""
    problem, found, place = str(error).rpartition(" - at `$")
    if not found:
        return place
    place = place.strip(".`")
    return f"{place[:_MAX_PLACE_CHARS]}{'...' * (len(place) > _MAX_PLACE_CHARS)}: {problem}"
