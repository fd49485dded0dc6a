"""Turns a command line in Go's syntax into one that typer reads."""

from collections.abc import Sequence

from koordlet.api.errors import InputError
from koordlet.api.notices import Notice
from koordlet.cli.go_values import parse_bool
from koordlet.cli.upstream_flags import IDLE_FLAGS, Flag

_SWITCHES = ("once", "dry-run", "folders", "help", "h", "version")


def normalise(argv: Sequence[str]) -> tuple[list[str], tuple[Notice, ...]]:
    """Go takes one dash or two, `-f=v` or `-f v`, and `-b` or `-b=false`. With no command, the command is `run`.

    Upstream's flags that do nothing here are checked and taken out; the notices name those that were turned on.
    """
    words: list[str] = []
    options: list[str] = []
    notices: list[Notice] = []
    rest = iter(argv)
    for word in rest:
        if word == "--":
            words += rest
        elif not word.startswith("-") or word == "-":
            words.append(word)
        else:
            name, equals, value = word.removeprefix("-").removeprefix("-").partition("=")
            idle = IDLE_FLAGS.get(name)
            switch = name in _SWITCHES or (idle is not None and idle.parse is parse_bool)
            if word in ("-ojson", "-otable"):  # as kubectl takes it
                name, equals, value = "o", "=", word[2:]
            given = value if equals else "true" if switch else next(rest, None)
            try:
                if idle:
                    notices += _check(name, idle, given)
                elif given is None:
                    options.append(f"--{name}")  # typer will say that it is unknown, or lacks a value
                elif not switch:
                    options.append(f"--{'output' if name == 'o' else name}={given}")
                elif parse_bool(given):
                    options.append(f"--{'help' if name == 'h' else name}")
            except InputError as error:
                raise InputError(f"--{name}: {error}") from None
    if not words and not {"--help", "--version"} & set(options):
        words = ["run"]
    return [*words, *options], tuple(notices)


def _check(name: str, flag: Flag, text: str | None) -> list[Notice]:
    if text is None:
        raise InputError("it needs a value")
    value = flag.parse(text)
    turned_on = not flag.needless and (value if flag.parse is parse_bool else value != flag.parse(flag.default))
    return [
        Notice("NotImplemented", f"--{name} is set, but what it configures is not implemented", setting=name)
    ] * bool(turned_on)
