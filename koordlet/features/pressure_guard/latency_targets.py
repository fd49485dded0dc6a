"""From a service's histogram, its latency over windows that are long enough to judge it by."""

import math
from collections.abc import Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from koordlet.api.latency_target import LatencyTarget
from koordlet.api.names import LATENCY_TARGET
from koordlet.api.notices import Notice, Reason, annotation_field
from koordlet.features.pressure_guard.cpu_controller import Signal
from koordlet.model.latency import LATENCIES, MAX_TARGETS, Scrape, quantile_s, with_targets
from koordlet.model.outcome import GaugeSample
from koordlet.model.snapshot import PodView, Snapshot

_TAIL_REQUESTS = 3  # a window ends once it has so many beyond the quantile
_MAX_WINDOW_S, _MIN_REQUESTS = 10, 20  # or else after this long, and with fewer than these it says nothing
_GOAL = 0.9  # of the target, as single windows scatter around what the controller aims at
_TOLERANCE = 0.1


class Watch(Struct, frozen=True):
    pod: PodView
    target: LatencyTarget
    began_s: float  # the present window
    first: Scrape | None = None  # of that window
    measured_s: float | None = None  # in the last one
    closed: bool = False  # in this round
    problem: str = ""

    @property
    def signal(self) -> Signal:
        """A service that gives no measure has no complaint, so that no cut waits for it."""
        level = (self.measured_s or 0) / self.target.target_s
        return Signal(level if self.closed else None, 1, _TOLERANCE, _GOAL)

    @property
    def summary(self) -> str:
        target = self.target
        measure = "not measured" if self.measured_s is None else _show(self.measured_s)
        why = f" ({self.problem or 'too few requests so far'})" if self.measured_s is None else ""
        return f"{target.percentile} is {measure}{why}, against a target of {_show(target.target_s)}"


def _show(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def follow(snapshot: Snapshot, earlier: Mapping[str, Watch], changed_s: float) -> dict[str, Watch]:
    """Return the watches by cgroup. No window reaches back before `changed_s`."""
    scrapes, watches = snapshot.usage.get(LATENCIES) or {}, {}
    for pod, target in with_targets(snapshot)[:MAX_TARGETS]:
        watch, scrape = earlier.get(cgroup := pod.cgroup or ""), scrapes.get(cgroup)
        if watch is None or watch.target != target:
            watch = Watch(pod, target, snapshot.now_s)
        if watch.began_s < changed_s:
            watch = replace(watch, began_s=changed_s, first=None)
        scrape = scrape if scrape and scrape.target == target else None
        watch = replace(watch, pod=pod, closed=False, problem=scrape.problem if scrape else "")
        watches[cgroup] = _advance(watch, scrape if scrape and scrape.at_s >= changed_s else None, snapshot.now_s)
    return watches


def _advance(watch: Watch, scrape: Scrape | None, now_s: float) -> Watch:
    first, quantile = watch.first, watch.target.quantile
    if scrape and not (first and first.counts.keys() == scrape.counts.keys()):
        first = scrape
    counts = {bound: n - first.counts[bound] for bound, n in scrape.counts.items()} if scrape and first else {}
    requests = counts.get(math.inf, 0)
    if requests < max(round(_TAIL_REQUESTS / (1 - quantile)), _MIN_REQUESTS) and now_s - watch.began_s < _MAX_WINDOW_S:
        return replace(watch, first=first)
    measured_s = quantile_s(counts, quantile) if requests >= _MIN_REQUESTS else None
    return replace(watch, began_s=now_s, first=scrape, measured_s=measured_s, closed=True)


def notices(snapshot: Snapshot, watches: Mapping[str, Watch]) -> Iterator[Notice]:
    problems = [(watch.pod, f"cannot be measured: {watch.problem}") for watch in watches.values() if watch.problem]
    if len(watches) == MAX_TARGETS:
        crowded = f"is not measured, as the node has {MAX_TARGETS} older pods with one"
        problems += ((pod, crowded) for pod, _ in with_targets(snapshot)[MAX_TARGETS:])
    for pod, problem in problems:
        yield Notice(Reason.LATENCY_NOT_MEASURED, f"its latency target {problem}", pod.subject, severity="warning")


def lint_pod(_snapshot: Snapshot, pod: PodView) -> Iterator[Notice]:
    if pod.annotations.latency_target and not pod.account.service:
        message = f"annotation {LATENCY_TARGET} has no effect on a batch or mid pod"
        field = annotation_field(LATENCY_TARGET)
        yield Notice(Reason.INVALID_SETTING, message, pod.subject, severity="warning", field=field)


def gauges(watches: Mapping[str, Watch]) -> Iterator[GaugeSample]:
    for watch in watches.values():
        metadata, target = watch.pod.pod.metadata, watch.target
        labels = {"pod_namespace": metadata.namespace or "default", "pod_name": metadata.name}
        labels["percentile"] = target.percentile
        yield GaugeSample(
            "guard_latency_target_seconds", "The latency that a service asks for", target.target_s, labels
        )
        if watch.measured_s is not None:
            yield GaugeSample(
                "guard_latency_seconds", "A service's latency, by its histogram", watch.measured_s, labels
            )
