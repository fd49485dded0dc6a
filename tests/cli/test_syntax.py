"""Flags and values as Go's flag package reads them."""

import pytest

from koordlet.api.durations import parse_duration_s
from koordlet.api.errors import InputError
from koordlet.cli.argv import normalise
from koordlet.cli.go_values import parse_address, parse_bool, parse_float, parse_int, parse_switches


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        pytest.param("", "run", id="no command is the daemon"),
        pytest.param("-addr=:1 -v 4", "run --addr=:1 --v=4", id="one dash"),
        pytest.param("--addr :1", "run --addr=:1", id="a value in the next word"),
        pytest.param("-reconcile-interval-seconds -1", "run --reconcile-interval-seconds=-1", id="a value with a dash"),
        pytest.param("-manifests plan", "run --manifests=plan", id="a value that spells a command"),
        pytest.param("-o json plan", "plan --output=json", id="flags before the command"),
        pytest.param("plan -ojson", "plan --output=json", id="kubectl's -ojson"),
        pytest.param("-logtostderr plan", "plan", id="a boolean takes no next word"),
        pytest.param("-once=T -dry-run=0", "run --once", id="booleans with values"),
        pytest.param("-dry-run -once=false -once -dry-run=false", "run --once", id="the last word wins"),
        pytest.param("-kubeconfig= -feature-gates=", "run --kubeconfig= --feature-gates=", id="empty defaults"),
        pytest.param("-v=4 -- plan", "plan --v=4", id="the end of the flags"),
        pytest.param("-addr=:1 -h", "--help", id="help among other flags"),
        pytest.param("plan -help", "plan --help", id="a command's help"),
        pytest.param("run -v=4 -version", "--version", id="version among other flags"),
    ],
)
def test_command_lines(typed, meant):
    assert normalise(typed.split()) == (meant.split(), ())


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [
        (parse_duration_s, "1m30s", 90),
        (parse_duration_s, "1.5h", 5400),
        (parse_duration_s, "250ms", 0.25),
        (parse_duration_s, "500000\u00b5s", 0.5),
        (parse_duration_s, "-.5s", -0.5),
        (parse_duration_s, "0", 0),
        (parse_int, "-3", -3),
        (parse_int, "010", 8),
        (parse_int, "0x10", 16),
        (parse_int, "1_000", 1000),
        (parse_float, "1e2", 100),
        (parse_bool, "TRUE", True),
        (parse_bool, "f", False),
        (parse_switches, " A = true,,B=0,", [("A", True), ("B", False)]),
        (parse_address, ":9316", ("", 9316)),
        (parse_address, "[::1]:80", ("::1", 80)),
    ],
)
def test_values(parse, text, value):
    assert parse(text) == value


@pytest.mark.parametrize(
    ("parse", "text"),
    [
        *((parse_duration_s, text) for text in ("10", "1d", "1 s", "s", "1m-1s", "3000000h")),
        *((parse_int, text) for text in ("1.0", "1s", "08", "9223372036854775808")),
        *((parse_float, text) for text in ("1,5", "nan", "inf")),
        *((parse_bool, text) for text in ("yes", "tRUE")),
        *((parse_switches, text) for text in ("A", "A=on")),
        *((parse_address, text) for text in ("9316", "localhost", ":65536")),
    ],
)
def test_a_bad_value_is_quoted_back(parse, text):
    with pytest.raises(InputError, match=f"'{text.partition('=')[0]}'"):
        parse(text)
