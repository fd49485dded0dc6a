"""The node's totals, through psutil."""

from collections.abc import Callable
from typing import Any

import psutil

from cgroups.errors import UnreadableError


def cpu_times() -> Any:
    return _parsed(psutil.cpu_times, "stat")


def virtual_memory() -> Any:
    return _parsed(psutil.virtual_memory, "meminfo")


def _parsed(read: Callable[[], object], file: str) -> object:
    try:
        return read()
    except (LookupError, TypeError, ValueError) as error:  # psutil has no error of its own for a malformed file
        raise UnreadableError(f"{psutil.PROCFS_PATH}/{file} is malformed: {error}") from error
