"""The `koordlet` command, in this process. An exception that escapes it fails the test: it would be a traceback."""

import io
import sys
from contextlib import redirect_stderr, redirect_stdout
from types import SimpleNamespace
from unittest import mock

import pytest

from koordlet.cli.main import main


def run_command(*arguments, stdin=b""):
    out, err = io.StringIO(), io.StringIO()
    given = mock.patch.multiple(sys, argv=["koordlet", *map(str, arguments)], stdin=io.TextIOWrapper(io.BytesIO(stdin)))
    with given, redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as exited:
        main()
    return SimpleNamespace(code=exited.value.code, out=out.getvalue(), err=err.getvalue())
