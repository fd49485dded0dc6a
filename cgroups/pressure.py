"""The text of a pressure (PSI) file."""

from msgspec import Struct

RESOURCES = ("cpu", "memory", "io")


class Stall(Struct, frozen=True, gc=False):
    """One line of a pressure file: percentages of time over 10, 60 and 300 s, and the total."""

    avg10: float
    avg60: float
    avg300: float
    total_us: int


def parse_pressure(content: bytes) -> dict[str, Stall]:
    """Parse the lines `some`, and `full` (for CPU, from Linux 5.13)."""
    stalls = {}
    for degree, *pairs in map(str.split, content.decode().splitlines()):
        named = dict(pair.split("=") for pair in pairs)
        averages = float(named["avg10"]), float(named["avg60"]), float(named["avg300"])
        stalls[degree] = Stall(*averages, int(named["total"]))
    return stalls
