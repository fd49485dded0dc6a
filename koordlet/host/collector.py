"""The base of the collectors: each takes one kind of sample, at an interval of its own."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Generic, TypeVar

from koordlet.host.kernel import Host
from koordlet.model.samples import SampleKey
from koordlet.model.snapshot import Intervals, Snapshot

T = TypeVar("T")

HARDWARE_S = 60


class Collector(ABC, Generic[T]):
    """Runs only while a feature asks for its key. Features read its latest value with `snapshot.usage.get(key)`."""

    key: SampleKey[T]
    blocking = False  # the daemon then runs it off the tick's thread, so it must not use the tree's kept descriptors
    follows_objects = False  # it also runs whenever an object changes
    expires = False  # after a failure there is no value, instead of the last one

    def __init__(self, host: Host, clock: Callable[[], float], fail: Callable[[object], None]) -> None:
        self.host, self.clock = host, clock
        self.fail = fail  # reports a part of a sample that cannot be read

    def interval_s(self, intervals: Intervals) -> float:
        return HARDWARE_S

    @abstractmethod
    def collect(self, snapshot: Snapshot) -> T:
        """Take a sample. OSError, CgroupError and ValueError are the host's faults, and anything else is a bug."""
