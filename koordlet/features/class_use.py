"""ClassUse: gauges for the dashboard, of what each class uses of a node that lends."""

from collections import Counter

from koordlet.api.names import CPU, MEMORY
from koordlet.features.capacity import batch_capacity
from koordlet.model.feature import Feature
from koordlet.model.outcome import GaugeSample, Outcome
from koordlet.model.snapshot import Snapshot

_MEAN_OVER_S = 30  # a usual time between two scrapes
_USE, _SIZE = "What a class's pods use", "The Node's size, in millicores and bytes"


def decide(snapshot: Snapshot, _state: None) -> Outcome:
    if not snapshot.settings.colocation.enable:
        return Outcome()
    millicores: Counter[str] = Counter()
    used_bytes: Counter[str] = Counter()
    for pod in snapshot.pods:
        if history := snapshot.usage.pods.get(pod.cgroup or ""):
            millicores[pod.account.qos.value] += int(history.cpu_milli.mean(snapshot.now_s - _MEAN_OVER_S) or 0)
            used_bytes[pod.account.qos.value] += int(history.memory_bytes.last(snapshot.fresh_s) or 0)
    capacity = {CPU: snapshot.node.status.capacity.get(CPU, 0), MEMORY: snapshot.memory_capacity_bytes}
    gauges = (
        *(GaugeSample("class_used_cpu_cores", _USE, n / 1000, {"qos": qos}) for qos, n in millicores.items()),
        *(GaugeSample("class_used_memory_bytes", _USE, n, {"qos": qos}) for qos, n in used_bytes.items()),
        *(GaugeSample("node_capacity", _SIZE, n, {"resource": resource}) for resource, n in capacity.items() if n),
    )
    return Outcome(gauges=gauges)


FEATURE = Feature[None](
    name="ClassUse",
    gates=batch_capacity.FEATURE.gates,
    decide=decide,
    interval_s=lambda every: every.capacity_s,
    samples=batch_capacity.needed_samples,
)
