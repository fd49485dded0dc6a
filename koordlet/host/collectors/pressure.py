"""The pressure (PSI) of every pod and container."""

from itertools import product

from cgroups import pressure, stats
from cgroups.errors import UnreadableError
from koordlet.host.collector import Collector
from koordlet.host.waits import NO_PSI
from koordlet.model.samples import PRESSURE, Pressures
from koordlet.model.snapshot import Intervals, Snapshot


class PressureCollector(Collector[Pressures]):
    key, expires = PRESSURE, True

    def interval_s(self, intervals: Intervals) -> float:
        return intervals.pressure_s

    def collect(self, snapshot: Snapshot) -> Pressures:
        pods = [pod for pod in snapshot.pods if pod.cgroup and not pod.cgroup_mismatch]
        cgroups = [cgroup for pod in pods for cgroup in (pod.cgroup, *(c.cgroups[0] for c in pod.containers)) if cgroup]
        found, unreadable = {}, False
        for cgroup, resource in product(cgroups, pressure.RESOURCES):
            try:
                if stalls := stats.pressure(self.host.tree, cgroup, resource):
                    found[cgroup, resource] = stalls
            except UnreadableError as error:
                unreadable = True
                self.fail(error)
        if cgroups and not (found or unreadable):
            self.fail(NO_PSI)
        return found
