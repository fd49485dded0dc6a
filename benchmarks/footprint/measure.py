"""One agent's run on one node: its start, a steady period, edits of the NodeSLO, and new pods."""

import random
import re
import statistics
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager, closing
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any, Protocol

from msgspec import Struct

from benchmarks.footprint import meters, work
from benchmarks.footprint.agents import Process
from benchmarks.footprint.files import Wanted, Watch, count_reads, wrong
from benchmarks.footprint.traffic import Relay
from koordlet.demo.errors import DemoError
from koordlet.demo.objects import Pod
from koordlet.demo.workloads import percentile

_SCRAPE_EVERY_S = 15
_OPENS_S = 10  # the longest of the intervals at which files are read
_FIRST_REPORT_S = 75  # an agent's first NodeMetric is due 60 s after it is ready
_COMPLAINT = re.compile(r"(?m)^(?:[EWF]\d{4} \S+ +\d+ |time=\S+ level=(?:warn|error)\w* )(.*)")


class Plan(Struct, frozen=True):
    seconds: int
    edits: int
    new_pods: int
    warm_up: int


class Site(Protocol):
    api: Any  # has `request` and `path_of`, as an ApiServer does
    node_name: str
    pods: Sequence[Pod]
    work: work.Work
    relay: Relay
    kubelet_sizes: Sequence[int]  # of its answers, where they can be seen
    patience_s: float

    def knob_files(self) -> list[str]: ...
    def by_usage(self) -> Wanted: ...
    def running(self, peer: Path | None) -> AbstractContextManager[Process]: ...
    def arrive(self, number: int) -> tuple[float, float]:
        """Starts a batch pod. Seconds from its cgroup to its limits, and the same for its containers."""


class Outcome(Struct):
    figures: dict[str, float | None] = {}
    steady: tuple[float, float] = (0, 0)  # by the wall clock, as an audit log has it
    requests: dict[str, int] = {}  # in the steady period
    complaints: dict[str, int] = {}  # the log's warnings and errors in the steady period
    values: dict[str, str] = {}  # of every knob, at the end of the steady period


class Run:
    def __init__(self, site: Site, plan: Plan, peer: Path | None) -> None:
        self._site, self._plan, self._peer = site, plan, peer
        self._outcome = Outcome()
        self._figures = self._outcome.figures

    def measure(self) -> Outcome:
        site, wanted = self._site, self._site.work.everything(self._site.pods)
        with Watch(wanted) as watch:
            waiting, self._began_s = wrong(wanted), time.monotonic()
            with site.running(self._peer) as self._process:
                try:
                    first_s, last_s = watch.until_right(wanted, waiting, site.patience_s)
                    self._figures |= {"first_file_s": first_s - self._began_s, "last_file_s": last_s - self._began_s}
                    self._figures["files_checked"] = len(wanted) + len(site.by_usage())
                    self._after_start(wanted)
                except (DemoError, OSError, HTTPException) as error:
                    last_words = " ".join(self._process.log.read_text().splitlines()[-3:])
                    raise DemoError(f"{error}. The agent's last words: {last_words}") from error
                with_agent_mib = None if self._process.cgroup else meters.own_cgroups_kernel_mib()
            if with_agent_mib:  # its share is what goes with it
                kernel_mib = with_agent_mib - meters.own_cgroups_kernel_mib()
                self._figures |= {"kernel_mib": kernel_mib, "charged_mib": self._figures["anonymous_mib"] + kernel_mib}
        return self._outcome

    def _after_start(self, wanted: Wanted) -> None:
        site, pid, warm_s = self._site, self._process.pid, time.monotonic() + self._plan.warm_up
        with Watch(by_usage := site.by_usage()) as watch:
            watch.until_right(by_usage, wrong(by_usage), site.patience_s)
        time.sleep(max(warm_s - time.monotonic(), 0))
        self._steady()
        if cgroup_mismatch := wrong(wanted):
            raise DemoError(f"{min(cgroup_mismatch)} did not stay right")
        self._figures["opens_per_s"] = meters.opens_per_s(pid, min(self._plan.seconds, _OPENS_S))
        before = meters.read(pid)
        self._edits(before)
        self._arrivals()
        self._check_reports()
        after = meters.read(pid)
        self._figures["delays_stolen_millicores"] = meters.rate(before, after, "stolen_s") * 1000
        self._figures |= {"peak_rss_mib": after.peak_rss_mib, "run_s": after.at_s - self._began_s}

    def _steady(self) -> None:
        """The period ends with a scrape, which it pays for."""
        site, process, knob_files = self._site, self._process, self._site.knob_files()
        self._scrape()
        with Watch(knob_files) as watch:
            logged, sent, served = process.log.stat().st_size, len(site.relay.sizes), len(site.kubelet_sizes)
            since, readings, samples = time.time(), [meters.read(process.pid)], 0
            while (left_s := readings[0].at_s + self._plan.seconds - time.monotonic()) > 0:
                samples += count_reads(site.work.cpu_counter(site.pods[0]), min(left_s, _SCRAPE_EVERY_S))
                self._scrape()
                readings.append(meters.read(process.pid))
            self._outcome.steady, written = (since, time.time()), watch.written()
        first, last = readings[0], readings[-1]
        minutes, log = (last.at_s - first.at_s) / 60, process.log.read_bytes()[logged:].decode(errors="replace")
        complaints = Counter(re.sub(r"\d+", "N", line)[:160] for line in _COMPLAINT.findall(log))
        self._figures |= {
            "steady_millicores": meters.rate(first, last, "cpu_s") * 1000,
            "steady_rss_mib": statistics.median(reading.rss_mib for reading in readings[1:]),
            "anonymous_mib": statistics.median(reading.anonymous_mib for reading in readings[1:]),
            "descriptors": last.descriptors,
            **(meters.charged_mib(process.cgroup) if process.cgroup else {}),
            "samples_per_minute": samples / minutes,
            "reads_per_s": meters.rate(first, last, "reads"),
            "writes_per_s": meters.rate(first, last, "writes"),
            "steady_writes": len(written),
            "api_kib_per_minute": sum(site.relay.sizes[sent:]) / 1024 / minutes,
            "kubelet_requests_per_minute": len(site.kubelet_sizes[served:]) / minutes,
            "kubelet_kib_per_minute": sum(site.kubelet_sizes[served:]) / 1024 / minutes,
            "log_lines_per_minute": log.count("\n") / minutes,
            "complaints": complaints.total(),
            "steady_stolen_millicores": meters.rate(first, last, "stolen_s") * 1000,
        }
        self._outcome.complaints = dict(complaints.most_common(5))
        self._outcome.values = {path.rpartition("/kubepods")[2]: Path(path).read_text().strip() for path in knob_files}

    def _scrape(self) -> None:
        with closing(HTTPConnection(self._process.address, timeout=self._site.patience_s)) as connection:
            connection.request("GET", "/metrics", headers={"Accept-Encoding": "gzip"})  # as Prometheus asks
            response = connection.getresponse()
            if not response.read() or response.status != 200:
                raise DemoError(f"a scrape got {response.status}")

    def _edits(self, before: meters.Reading) -> None:
        """From just before the request until the first and the last file has been written."""
        site, delays_ms = self._site, []
        with Watch(site.work.bursts(site.pods, 0)) as watch:
            for number in range(self._plan.edits):
                percent = work.BURST_PERCENTS[1 + number % 2]
                nodeslo, wanted = work.nodeslo(site.node_name, percent), site.work.bursts(site.pods, percent)
                time.sleep(random.uniform(0.5, 1.5))  # so that edits meet the agent's tick at every phase
                watch.written()
                began_s = time.monotonic()
                site.api.request("PATCH", site.api.path_of(nodeslo), {"spec": nodeslo["spec"]})
                delays_ms.append(
                    [(s - began_s) * 1000 for s in watch.until_right(wanted, set(wanted), site.patience_s)]
                )
        after = meters.read(self._process.pid)
        extra_milli = meters.rate(before, after, "cpu_s") * 1000 - self._figures["steady_millicores"]
        first_ms, last_ms = zip(*delays_ms, strict=True)
        self._figures |= {
            "edit_first_file_p95_ms": percentile(first_ms, 95),
            "edit_last_file_p95_ms": percentile(last_ms, 95),
            "edit_last_file_median_ms": statistics.median(last_ms),
            "edit_cpu_ms": max(extra_milli, 0) * (after.at_s - before.at_s) / len(delays_ms),
            "files_per_edit": len(wanted),
        }

    def _arrivals(self) -> None:
        delays_s = []
        for number in range(self._plan.new_pods):
            time.sleep(random.uniform(0.5, 1.5))
            delays_s.append(self._site.arrive(number))
        for name, each_s in zip(("new_pod_ms", "new_container_ms"), zip(*delays_s, strict=True), strict=False):
            self._figures[name] = statistics.median(each_s) * 1000

    def _check_reports(self) -> None:
        """A report with every pod's use shows that the agent samples them all."""
        site = self._site
        if not site.api.request("GET", site.api.path_of(work.topology(site.node_name)))["zones"]:
            raise DemoError("the topology report is empty")
        if time.monotonic() - self._began_s > self._figures["last_file_s"] + _FIRST_REPORT_S:
            status = site.api.request("GET", site.api.path_of(work.nodemetric(site.node_name))).get("status", {})
            used = {
                pod["name"] for pod in status.get("podsMetric", ()) if pod["podUsage"]["resources"]["memory"] != "0"
            }
            if missing := {pod.name for pod in site.pods} - used:
                raise DemoError(f"the NodeMetric lacks {len(missing)} pods")
            self._figures["pods_reported"] = len(site.pods)
