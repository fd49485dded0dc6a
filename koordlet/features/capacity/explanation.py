"""What `explain` and `validate` say of reclaimed capacity."""

from collections.abc import Iterator

from msgspec.structs import replace

from koordlet.api.colocation import Colocation
from koordlet.api.configmap import COLOCATION_KEY
from koordlet.api.documents import Document
from koordlet.api.notices import Notice
from koordlet.api.settings import Settings
from koordlet.features.common import origins
from koordlet.model.feature import PodInaction, Setting
from koordlet.model.outcome import Outcome
from koordlet.model.snapshot import PodView, Snapshot

_FROM_NODE_METRIC = (
    *("metricAggregateDurationSeconds", "metricReportIntervalSeconds"),
    *("metricAggregatePolicy", "metricMemoryCollectPolicy"),
)
_ALWAYS_SHOWN = (
    *("enable", "cpuReclaimThresholdPercent", "memoryReclaimThresholdPercent"),
    *("cpuCalculatePolicy", "memoryCalculatePolicy", "metricAggregateDurationSeconds"),
)


def trace(snapshot: Snapshot) -> tuple[Setting, ...]:
    settings, defaults = snapshot.settings, origins.values_of(Colocation())
    values = origins.values_of(settings.colocation) if settings.colocation.enable else {"enable": False}
    # A NodeMetric is no layer, but what is in force and is neither a default nor in a layer is its doing.
    reported = {key: values[key] for key in _FROM_NODE_METRIC if values.get(key, defaults[key]) != defaults[key]}
    return origins.trace(COLOCATION_KEY, values, {"NodeMetric": reported, **settings.colocation_layers}, _ALWAYS_SHOWN)


def describe(_snapshot: Snapshot, outcome: Outcome) -> Iterator[str]:
    if outcome.waiting:
        yield "it waits for its first samples"
    elif not (outcome.offer and outcome.offer.amounts):
        yield from map(str, outcome.notices)


def explain_pod(snapshot: Snapshot, pod: PodView) -> PodInaction:
    switch = trace(snapshot)[0]  # the rest are in the node's explanation
    exempt = "what a batch pod uses within its request takes nothing off what is offered"
    reason = exempt if pod.account.batch else "no capacity can be worked out"
    return PodInaction((switch,), reason if switch.value else origins.describe(switch))


def lint(layer: Document, settings: Settings) -> Iterator[Notice]:
    yield from _unused_keys(layer.get(COLOCATION_KEY, {}), settings.colocation)
    thresholds, colocation = settings.spec.thresholds, settings.colocation
    offered, evicted = colocation.memory_reclaim_threshold_percent, thresholds.memory_evict_threshold_percent
    if offered > evicted and thresholds.enable and colocation.enable:
        fields = (origins.THRESHOLDS, "memoryEvictThresholdPercent"), (COLOCATION_KEY, "memoryReclaimThresholdPercent")
        message = (
            f"memoryReclaimThresholdPercent {offered} is above memoryEvictThresholdPercent {evicted}, "
            "so batch pods that use what is offered can be evicted"
        )
        found = (origins.ineffective(message, (block, key)) for block, key in fields if key in layer.get(block, {}))
        yield from (replace(notice, severity="note") for notice in found)  # each setting does have its effect


def _unused_keys(written: Document, config: Colocation) -> Iterator[Notice]:
    for key, in_force_s in (
        ("metricAggregateDurationSeconds", config.window_s),
        ("metricReportIntervalSeconds", config.report_interval_s),
    ):
        if written.get(key) == origins.values_of(config)[key] < in_force_s:
            yield origins.ineffective(f"acts as {in_force_s}, which is the least", (COLOCATION_KEY, key))
    static = config.mid_reclaim_mode == "static"
    unused = ("midUnallocatedPercent",) if static else ("midStaticCPUReservedPercent", "midStaticMemoryReservedPercent")
    for key in filter(written.get, unused if config.enable else ()):
        message = f"has no effect {'under' if static else 'without'} midReclaimMode static"
        yield origins.ineffective(message, (COLOCATION_KEY, key), "midReclaimMode")
