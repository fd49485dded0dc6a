"""A server's latency by its own histogram, read without the agent's code."""

from collections.abc import Mapping
from contextlib import closing
from http.client import HTTPConnection
from itertools import pairwise

from prometheus_client.parser import text_string_to_metric_families

from benchmarks.footprint.traffic import LOOPBACK
from benchmarks.latency.servers import Server

Counts = Mapping[float, float]  # by a bucket's upper bound in seconds, rising


def own_histogram(server: Server, port: int, since: Counts | None = None) -> Counts:
    if not server.histogram:
        return {}
    with closing(HTTPConnection(LOOPBACK, port, timeout=10)) as connection:
        connection.request("GET", "/metrics")
        families = text_string_to_metric_families(connection.getresponse().read().decode())
    samples = (each for family in families for each in family.samples if each.name == f"{server.histogram}_bucket")
    counts = {float(each.labels["le"]): each.value for each in samples}
    return {bound_s: count - (since[bound_s] if since else 0) for bound_s, count in counts.items()}


def own_percentile_ms(counts: Counts, percent: float) -> float:
    rank = max(counts.values(), default=0) * percent / 100
    for (lower_s, below), (upper_s, count) in pairwise([(0, 0), *counts.items()]):
        if below < rank <= count:
            return (lower_s + (upper_s - lower_s) * (rank - below) / (count - below)) * 1000
    return 0
