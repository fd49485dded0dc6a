"""The pairs of a service under a load, and batch work."""

from typing import Literal

from msgspec import Struct

from benchmarks.latency.batch import JOBS
from benchmarks.latency.servers import SERVERS

# A change to the agent is tuned on the first kind, and judged on the second.
Kind = Literal["tuning", "held-out", "burst"]
LOADS = ("light", "heavy", "stepped")


class Scenario(Struct, frozen=True):
    server: str
    load: str
    batch: str | None
    kind: Kind = "held-out"
    request: float | None = 0.5  # the service's CPU request, as a share of the node; None for a small one
    limit: float | None = None  # likewise

    @property
    def name(self) -> str:
        return "-".join(filter(None, (self.server, self.load, self.batch, "small" * (self.request is None))))

    @property
    def phases(self) -> tuple[tuple[float, int], ...]:
        """A cycle of seconds, and requests a second."""
        light, heavy = SERVERS[self.server].light_per_s, SERVERS[self.server].heavy_per_s
        return {
            "light": ((1, light),),
            "heavy": ((1, heavy),),
            "stepped": ((1, light), (1, heavy)),
            # A spike takes about 1.5 periods' quota, and the cycle meets the CFS period at every phase.
            "spiky": ((0.38, 0), (0.05, round(1.3 * heavy))),
        }[self.load]


# Each server meets each load, and each kind of batch work meets three servers.
SCENARIOS = (
    Scenario("redis", "light", "xz", "tuning"),
    Scenario("redis", "heavy", "threads"),
    Scenario("redis", "stepped", "compile"),
    Scenario("postgres", "light", "xz"),
    Scenario("postgres", "heavy", "memory", "tuning"),
    Scenario("postgres", "stepped", "threads"),
    Scenario("nginx", "light", "threads", "tuning"),
    Scenario("nginx", "heavy", "compile"),
    Scenario("nginx", "stepped", "memory"),
    Scenario("apache", "light", "memory"),
    Scenario("apache", "heavy", "xz"),
    Scenario("apache", "stepped", "compile", "tuning"),
    Scenario("apache", "spiky", None, "burst", request=0.25, limit=0.25),
)


def parse_scenarios(name: str) -> list[Scenario]:
    """Return those of a kind, or any one pair. Raises ValueError."""
    if listed := [each for each in SCENARIOS if name in (each.name, each.kind)]:
        return listed
    match name.split("-"):
        case [server, load, batch, *size] if server in SERVERS and load in LOADS and batch in JOBS:
            if size in ([], ["small"]):
                return [Scenario(server, load, batch, request=None if size else 0.5)]
    pattern = "-".join(f"({'|'.join(words)})" for words in (SERVERS, LOADS, JOBS))
    raise ValueError(f"unknown scenario {name!r}: use tuning, held-out, burst or {pattern}[-small]")
