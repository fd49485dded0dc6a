"""Settings that are valid, and that do nothing or work against each other. The agent says nothing of these.

A layer comes in the shape of a NodeSLO's spec, with the colocation settings under their ConfigMap key.
"""

from collections.abc import Iterator

import msgspec

from koordlet.api.configmap import COLOCATION_KEY
from koordlet.api.documents import Document
from koordlet.api.nodeslo import CpuBurst, MemoryQos
from koordlet.api.settings import Settings
from koordlet.validation.findings import Field, Remark, warning
from koordlet.validation.rules import unused_rules

BURST, THRESHOLDS = "cpuBurstStrategy", "resourceUsedThresholdWithBE"
_CLASSES = "resourceQOSStrategy"
_ALWAYS_ON = (_CLASSES, "systemClass", "memoryQOS")
# These say how the node is sampled, which holds for its NodeMetric too.
_OF_SAMPLING = "metric"
_OF_CUTS = ("cpuWaitPercent", "cpuFloorPercent")
_BURST_POLICIES = {
    "cpuBurstPercent": ("cpuBurstOnly", "auto"),
    **dict.fromkeys(
        ("cfsQuotaBurstPercent", "cfsQuotaBurstPeriodSeconds", "sharePoolThresholdPercent"),
        ("cfsQuotaBurstOnly", "auto"),
    ),
}


def idle_settings(layer: Document, settings: Settings) -> Iterator[Remark]:
    """Only what `layer` itself writes is remarked on. `settings` has it among the other layers."""
    in_force = msgspec.to_builtins(settings.spec) | {
        COLOCATION_KEY: msgspec.to_builtins(settings.colocation, enc_hook=dict)
    }
    yield from _not_enabled(layer, in_force, ())
    yield from (remark.under((BURST,)) for remark in idle_burst(layer.get(BURST, {}), settings.spec.cpu_burst))
    yield from _crossed(layer, settings)
    yield from unused_rules(layer)
    for name, blocks in layer.get(_CLASSES, {}).items():
        if "memoryQOS" in blocks:
            merged = msgspec.convert(settings.asked[_CLASSES][name]["memoryQOS"], MemoryQos)
            for remark in crossed_protections(blocks["memoryQOS"], merged):
                yield remark.under((_CLASSES, name, "memoryQOS"))


def idle_burst(written: Document, config: CpuBurst) -> Iterator[Remark]:
    if written.get("policy") == "none":  # turned off on purpose
        return
    for key, policies in _BURST_POLICIES.items():
        if key in written and config.policy not in policies:
            yield warning((key,), f"has no effect under policy {config.policy}: it needs {' or '.join(policies)}")
        elif key == "cfsQuotaBurstPercent" and written.get(key, 101) <= 100:
            yield warning((key,), "raises no quota: it is a percentage of the CPU limit, so it must be above 100")


def crossed_protections(written: Document, values: MemoryQos) -> Iterator[Remark]:
    least, low = values.min_limit_percent, values.low_limit_percent
    if 0 < low < least and (key := _first(written, "lowLimitPercent", "minLimitPercent")):
        yield warning((key,), f"lowLimitPercent {low} is below minLimitPercent {least}, and is raised to it")


def _not_enabled(written: Document, in_force: Document, field: Field) -> Iterator[Remark]:
    if field[-1:] == ("pressureGuard",) and in_force["enable"] is None:
        # The rest is on wherever the node lends, which the files at hand may not show.
        yield from (warning((*field, key), "has no effect without enable: true") for key in written if key in _OF_CUTS)
    elif in_force.get("enable") is not False:
        for key, value in written.items():
            if isinstance(value, dict) and isinstance(in_force.get(key), dict):
                yield from _not_enabled(value, in_force[key], (*field, key))
    elif written.get("enable"):
        if field == (COLOCATION_KEY,):
            yield warning((*field, "enable"), "has no effect without the cluster's enable: nodes can opt out, not in")
    elif "enable" not in written and field != _ALWAYS_ON:
        for key in written:
            if not key.startswith(_OF_SAMPLING):
                yield warning((*field, key), "has no effect without enable: true")


def _crossed(layer: Document, settings: Settings) -> Iterator[Remark]:
    config, written = settings.spec.thresholds, layer.get(THRESHOLDS, {})
    floor, ceiling = config.cpu_suppress_min_percent or 0, config.cpu_suppress_threshold_percent
    if floor > ceiling and (key := _first(written, "cpuSuppressMinPercent", "cpuSuppressThresholdPercent")):
        message = f"cpuSuppressMinPercent {floor} is above cpuSuppressThresholdPercent {ceiling}"
        yield warning((THRESHOLDS, key), f"{message}, so batch pods keep {floor}% however busy the services are")
    offered, evicted = settings.colocation.memory_reclaim_threshold_percent, config.memory_evict_threshold_percent
    if offered > evicted and config.enable and settings.colocation.enable:
        message = f"memoryReclaimThresholdPercent {offered} is above memoryEvictThresholdPercent {evicted}"
        for block, key in (
            (THRESHOLDS, "memoryEvictThresholdPercent"),
            (COLOCATION_KEY, "memoryReclaimThresholdPercent"),
        ):
            if key in layer.get(block, {}):
                yield warning((block, key), f"{message}, so batch pods that use what is offered can be evicted")


def _first(written: Document, *keys: str) -> str | None:
    return next((key for key in keys if key in written), None)
