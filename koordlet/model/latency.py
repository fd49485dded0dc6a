"""The services whose own latency is watched, and what their histograms say."""

import math
from collections.abc import Mapping

from msgspec import Struct

from koordlet.api.latency_target import LatencyTarget
from koordlet.model.samples import SampleKey
from koordlet.model.snapshot import PodView, Snapshot

MAX_TARGETS = 16  # on one node, which bounds the threads and the memory of a round of scrapes


class Scrape(Struct, frozen=True):
    """Counts only rise, also when the service restarts. A scrape that failed repeats the last ones."""

    target: LatencyTarget
    at_s: float
    counts: Mapping[float, float] = {}  # by a bucket's upper bound in seconds, the requests that took no longer
    problem: str = ""


LATENCIES = SampleKey[Mapping[str, Scrape]]("latencies", needs_baseline=False)  # by pod cgroup


def with_targets(snapshot: Snapshot) -> list[tuple[PodView, LatencyTarget]]:
    """Return the running services that name a target, oldest first. Only the first `MAX_TARGETS` are scraped."""

    def born_s(pod: PodView) -> float:
        created = pod.pod.metadata.creation_timestamp
        return created.timestamp() if created else 0

    named = [(pod, target) for pod in snapshot.pods if (target := pod.annotations.latency_target)]
    return sorted((pair for pair in named if _serves(pair[0])), key=lambda pair: (born_s(pair[0]), pair[0].pod.key))


def _serves(view: PodView) -> bool:
    # The address of a pod that is leaving may be another's by now.
    running = view.pod.status.phase == "Running" and not view.pod.metadata.deletion_timestamp
    return bool(running and view.account.service and view.cgroup and view.pod.status.pod_ip)


def quantile_s(counts: Mapping[float, float], quantile: float) -> float:
    """Estimate a quantile of cumulative counts, as Prometheus's histogram_quantile() does."""
    rank, lower_s, below = quantile * counts[math.inf], 0.0, 0.0
    for upper_s, count in sorted(counts.items())[:-1]:
        if count >= rank:
            return lower_s + (upper_s - lower_s) * (rank - below) / (count - below)
        lower_s, below = upper_s, max(count, below)
    return lower_s
