"""Pods as Kueue, YuniKorn and coscheduling mark them, and a node on which every mode must evict them all."""

from tests.support.builders import NOW_S
from tests.support.evicting import ENABLED, job, loaded_node, thresholds

KUEUE, YUNIKORN = "kueue.x-k8s.io/", "yunikorn.apache.org/"
GROUP = "pod-group.scheduling.sigs.k8s.io"
DRIVER = {"spark-role": "driver"}
TASK_GROUP = {f"{YUNIKORN}task-group-name": "workers"}
PLACEHOLDER = {f"internal.{YUNIKORN}placeholder": "true"}


def member(name, gb, gang, labels=None, **fields):
    return job(name, gb, labels={GROUP: gang} | (labels or {}), **fields)


def in_yunikorn(name, gb, application="app", annotations=TASK_GROUP, labels=None, **fields):
    labels = {f"{YUNIKORN}app-id": application} | (labels or {})
    return job(name, gb, labels=labels, annotations=annotations, schedulerName="yunikorn", **fields)


def placeholder(name, gb=0.001, **fields):
    return in_yunikorn(name, gb, annotations=TASK_GROUP | PLACEHOLDER, **fields)


ASKING = [
    job("lone", 4, cores=4, asks={"batch_cpu": 9000, "batch_memory": "9G"}, labels=ENABLED),
    member("b", 5, "b", ENABLED, cores=5, asks={"batch_cpu": 8000, "batch_memory": "8G"}),
    in_yunikorn("real", 2, cores=2, asks={"batch_cpu": 7000, "batch_memory": "7G"}, labels=ENABLED),
    placeholder("holder", cores=0.001, asks={"batch_cpu": 1000, "batch_memory": "1G"}, labels=ENABLED | DRIVER),
]
EVERY_MODE = {
    **{f"{each}AllocatableEvictThresholdPercent": 80 for each in ("cpu", "memory")},
    **{f"{each}AllocatableEvictLowerPercent": 70 for each in ("cpu", "memory")},
    **{f"{each}EvictThresholdPercent": 50 for each in ("cpu", "memory")},
    "allocatableEvictPriorityThreshold": 7999,
    "evictEnabledPriorityThreshold": 7999,
    "cpuEvictBESatisfactionLowerPercent": 60,
    "cpuEvictBESatisfactionUpperPercent": 99,
}


def starved_node(gate):
    guard = {"extensions": {"koordlet": {"pressureGuard": {"enable": True, "memoryReservePercent": 20}}}}
    nothing = {"batch_cpu": 0, "batch_memory": 0}
    snapshot = loaded_node(ASKING, [gate], thresholds(**EVERY_MODE) | guard, used_gb=119, allocatable=nothing)
    snapshot.usage.node.cpu_milli.add(NOW_S, 99000, keep_s=60)
    for series in (snapshot.usage.best_effort.used_milli, snapshot.usage.best_effort.allowed_milli):
        series.add(NOW_S, 1, keep_s=60)
    return snapshot
