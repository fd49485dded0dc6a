"""The features. Each declares itself in one `FEATURE`, and does no I/O."""

from typing import Any

from koordlet.features import (
    batch_resource,
    block_io,
    class_use,
    group_identity,
    node_metric,
    normalization,
    not_implemented,
    oom_score,
    pressure_metrics,
    system_config,
    topology,
)
from koordlet.features.capacity import batch_capacity
from koordlet.features.cpu_burst import cpu_burst
from koordlet.features.cpu_suppress import cpu_suppress
from koordlet.features.cpuset import cpu_sets
from koordlet.features.eviction import cpu_eviction, memory_eviction
from koordlet.features.memory_qos import memory_qos
from koordlet.features.pressure_guard import cpu_guard, memory_guard
from koordlet.features.resctrl import pod_resctrl, resctrl, resctrl_use
from koordlet.model.feature import Feature

# Where two features set the same file or evict the same pod, the later one wins.
FEATURES: tuple[Feature[Any], ...] = (
    batch_capacity.FEATURE,
    batch_resource.FEATURE,
    cpu_sets.FEATURE,
    normalization.FEATURE,
    group_identity.FEATURE,
    oom_score.FEATURE,
    system_config.FEATURE,
    block_io.FEATURE,
    cpu_burst.FEATURE,
    memory_qos.FEATURE,
    resctrl.FEATURE,
    pod_resctrl.FEATURE,
    cpu_suppress.FEATURE,
    cpu_eviction.FEATURE,
    memory_eviction.FEATURE,
    cpu_guard.FEATURE,
    memory_guard.FEATURE,
    class_use.FEATURE,
    pressure_metrics.FEATURE,
    resctrl_use.FEATURE,
    node_metric.FEATURE,
    topology.FEATURE,
    *not_implemented.FEATURES,
)
