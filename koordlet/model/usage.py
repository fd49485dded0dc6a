"""Samples of what the node and its pods use. The sampler adds to them between policy runs; policies only read."""

import enum
from array import array
from bisect import bisect_left

from msgspec import Struct, field

from cgroups.pressure import Stall


class Sample(enum.Flag):
    """What a feature needs sampled."""

    NOTHING = 0
    NODE = enum.auto()
    POD_CPU = enum.auto()  # host applications too
    POD_MEMORY = enum.auto()
    CONTAINER_CPU = enum.auto()
    THROTTLING = enum.auto()
    PRESSURE = enum.auto()


class Series:
    """One figure over time, in 16 bytes a sample. Times are seconds of the monotonic clock."""

    __slots__ = ("_times_s", "_values", "began_s")

    def __init__(self) -> None:
        self._times_s = array("d")
        self._values = array("d")
        self.began_s: float | None = None

    def add(self, at_s: float, value: float, keep_s: float) -> None:
        if self.began_s is None:
            self.began_s = at_s
        self._times_s.append(at_s)
        self._values.append(value)
        if at_s - self._times_s[0] > keep_s * 1.1:  # in batches, as dropping moves all the rest
            stale = bisect_left(self._times_s, at_s - keep_s)
            del self._times_s[:stale], self._values[:stale]

    def mean(self, since_s: float) -> float | None:
        values = self._values[bisect_left(self._times_s, since_s) :]
        return sum(values) / len(values) if values else None

    def last(self, since_s: float) -> float | None:
        return self._values[-1] if self._values and self._times_s[-1] >= since_s else None


class History(Struct):
    cpu_milli: Series = field(default_factory=Series)
    memory_bytes: Series = field(default_factory=Series)


class Usage(Struct):
    """Pods and containers are keyed by their cgroup. What could not be read is absent, never zero."""

    node: History = field(default_factory=History)
    system: History = field(default_factory=History)  # the node, less pods and host applications
    pods: dict[str, History] = {}
    host_applications: dict[str, History] = {}
    # Of the latest round only.
    container_cpu_milli: dict[str, float] = {}
    throttled: set[str] = set()
    pressure: dict[tuple[str, str], dict[str, Stall]] = {}  # by cgroup and resource, then by degree
    sampled_s: float = 0
    # How many rounds in a row have tried each kind. A rate takes two.
    rounds: dict[Sample, int] = {}

    def tried(self, kinds: Sample) -> bool:
        """Whether a missing figure of these kinds is really missing, and not merely yet to come."""
        return all(self.rounds.get(kind, 0) >= 2 for kind in kinds)
