"""Figures for the dashboard: what each class uses of the node, and how many containers meet their CPU limit."""

from collections import Counter

from koordlet.api.names import CPU, MEMORY
from koordlet.model.outcome import GaugeSample, Outcome
from koordlet.model.snapshot import Snapshot
from koordlet.model.usage import Sample

_MEAN_OVER_S = 30  # a usual time between two scrapes


def decide(snapshot: Snapshot, _state: None) -> Outcome:
    if not snapshot.settings.colocation.enable:
        return Outcome()
    millicores: Counter[str] = Counter()
    used_bytes: Counter[str] = Counter()
    for pod in snapshot.pods:
        if history := snapshot.usage.pods.get(pod.cgroup or ""):
            millicores[pod.account.qos.value] += int(history.cpu_milli.mean(snapshot.now_s - _MEAN_OVER_S) or 0)
            used_bytes[pod.account.qos.value] += int(history.memory_bytes.last(snapshot.fresh_s) or 0)
    capacity = snapshot.node.status.capacity
    figures = (
        *(
            GaugeSample("class_used_cpu_cores", "What a class's pods use", n / 1000, {"qos": q})
            for q, n in millicores.items()
        ),
        *(
            GaugeSample("class_used_memory_bytes", "What a class's pods use", n, {"qos": q})
            for q, n in used_bytes.items()
        ),
        *(
            GaugeSample("node_capacity", "The Node's size, in millicores and bytes", capacity[name], {"resource": name})
            for name in (CPU, MEMORY)
            if name in capacity
        ),
    )
    return Outcome(figures=figures)


def count_throttled(snapshot: Snapshot, _state: None) -> Outcome:
    if not snapshot.usage.tried(Sample.THROTTLING):
        return Outcome()
    meaning = "Containers that met their CPU limit in the latest sample"
    return Outcome(figures=(GaugeSample("throttled_containers", meaning, len(snapshot.usage.throttled)),))
