"""Runs `koordlet` with both clocks put forward by the seconds in a shared file: `hurried FILE ARGUMENTS...`."""

import mmap
import sys
import time
from pathlib import Path


def shared_seconds(path: Path) -> memoryview:
    """One float, which every process that maps the file sees at once."""
    with path.open("r+b") as file:
        return memoryview(mmap.mmap(file.fileno(), 0)).cast("d")


def main() -> None:
    ahead_s, monotonic, wall = shared_seconds(Path(sys.argv.pop(1))), time.monotonic, time.time
    time.monotonic, time.time = lambda: monotonic() + ahead_s[0], lambda: wall() + ahead_s[0]

    from koordlet.cli.main import main  # only now, as clocks are default arguments

    main()


if __name__ == "__main__":
    main()
