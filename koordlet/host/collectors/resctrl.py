"""The monitoring counters of the classes' resctrl groups."""

from koordlet.host.collector import Collector
from koordlet.model.samples import RESCTRL, ResctrlCounters
from koordlet.model.snapshot import Intervals, Snapshot


class ResctrlCollector(Collector[ResctrlCounters]):
    key, expires = RESCTRL, True

    def interval_s(self, intervals: Intervals) -> float:
        return intervals.resctrl_s

    def collect(self, snapshot: Snapshot) -> ResctrlCounters:
        counters = {group: self.host.resctrl.counters(group) for group in ("LSR", "LS", "BE")}
        if not any(counters.values()):
            self.fail("no class has a group with counters; that needs resctrlQOS, and a CPU that monitors its cache")
        return counters
