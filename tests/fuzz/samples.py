"""Sound inputs, which the fuzzer starts from. Between them they use every annotation and every layer."""

import json

from koordlet.api import names


def as_texts(values):
    return {key: value if isinstance(value, str) else json.dumps(value) for key, value in values.items()}


_SHARES = {"schemata": {"range": [0, 50], "percent": 40}, "schemataPerCache": [{"cacheID": 0, "range": [10, 30]}]}
_BLOCKS = [
    {"name": "/dev/vda", "type": "device", "ioCfg": {"readIOPS": 100, "writeBPS": 4096, "ioWeightPercent": 50}},
    {"name": "data", "type": "podvolume", "ioCfg": {"readBPS": 4096, "readLatency": 10}},
]
POD_ANNOTATIONS = as_texts(
    {
        names.CPU_BURST: {
            "policy": "auto",
            "cpuBurstPercent": 500,
            "cfsQuotaBurstPercent": 200,
            "cfsQuotaBurstPeriodSeconds": 60,
        },
        names.MEMORY_QOS: {
            "policy": "auto",
            "minLimitPercent": 100,
            "lowLimitPercent": 100,
            "throttlingPercent": 80,
            "oomKillGroup": 1,
            "priority": 1,
            "pageCacheLimitSize": 4096,
        },
        names.CPU_QOS: {"enable": True, "groupIdentity": 2, "schedIdle": 0},
        names.BLKIO_QOS: {"enable": True, "blocks": _BLOCKS},
        names.OOM_SCORE: "500",
        names.OOM_SCORES: {"main": 900},
        names.POD_RESCTRL: {"llc": _SHARES, "mb": _SHARES},
        names.RESOURCE_STATUS: {"cpuset": "2-3", "numaNodeResources": [{"node": 0, "resources": {"cpu": "2"}}]},
        names.EVICTION_POLICY: ["BEMemoryEvict"],
        names.EVICTION_PRIORITY: "-5",
        names.PAUSE: "false",
        "scheduling.koordinator.sh/reservation-allocated": {"name": "room", "uid": "1"},
        "kueue.x-k8s.io/pod-group-name": "gang",
        "yunikorn.apache.org/task-group-name": "gang",
    }
)
POD_LABELS = {
    names.QOS_CLASS: "LS",
    names.PRIORITY_CLASS: "koord-mid",
    names.SUB_PRIORITY: "7",
    names.EVICTION_ENABLED: "true",
}
NODE_ANNOTATIONS = as_texts(
    {
        names.NORMALIZATION_RATIO: "1.25",
        names.RESERVATION: {"resources": {"memory": "1Gi"}, "reservedCPUs": "0", "applyPolicy": "Default"},
        names.SYSTEM_CPUS: {"cpuset": "1", "cpusetExclusive": True},
        names.COLOCATION_STRATEGY: {"cpuReclaimThresholdPercent": 50, "metricAggregateDurationSeconds": 30},
        names.THIRD_PARTY_ALLOCATIONS: {
            "allocations": [{"name": "yarn", "priority": "koord-batch", "resources": {names.BATCH_CPU: "1000"}}]
        },
        names.RAW_ALLOCATABLE: {"cpu": "4"},
        names.NUMA_RESERVATION: "true",
        names.PAUSE: "false",
    }
)
NODE_LABELS = {"node.koordinator.sh/cpu-reclaim-ratio": "0.5", "pool": "a"}

_CLASS = {
    "cpuQOS": {"enable": True, "groupIdentity": 2},
    "memoryQOS": {"enable": True, "minLimitPercent": 50, "lowLimitPercent": 75, "throttlingPercent": 90},
    "resctrlQOS": {"enable": True, "catRangeStartPercent": 0, "catRangeEndPercent": 80, "mbaPercent": 90},
}
NODESLO = {
    "resourceUsedThresholdWithBE": {
        "enable": True,
        "cpuSuppressThresholdPercent": 65,
        "cpuSuppressPolicy": "cfsQuota",
        "memoryEvictThresholdPercent": 70,
        "memoryAllocatableEvictThresholdPercent": 110,
        "memoryAllocatableEvictLowerPercent": 100,
        "cpuEvictBESatisfactionLowerPercent": 40,
        "cpuEvictBESatisfactionUpperPercent": 60,
        "cpuEvictTimeWindowSeconds": 2,
        "evictEnabledPriorityThreshold": 7999,
        "allocatableEvictPriorityThreshold": 7999,
    },
    "resourceQOSStrategy": {"lsClass": _CLASS, "beClass": _CLASS | {"blkioQOS": {"enable": True, "blocks": _BLOCKS}}},
    "cpuBurstStrategy": {"policy": "auto", "cfsQuotaBurstPercent": 300, "sharePoolThresholdPercent": 50},
    "systemStrategy": {"minFreeKbytesFactor": 100, "watermarkScaleFactor": 150, "schedFeatures": {"ID_X": True}},
    "hostApplications": [
        {"name": "nginx", "qos": "LS", "cgroupPath": {"base": "CgroupRoot", "parentDir": "host", "relativePath": "a"}}
    ],
    "extensions": {"koordlet": {"capacityPredictor": "daily", "pressureGuard": {"enable": True, "cpuWaitPercent": 10}}},
}
_SELECTOR = {"matchLabels": {"pool": "a"}, "matchExpressions": [{"key": "zone", "operator": "NotIn", "values": ["b"]}]}


def _strategies(strategy):
    return {"clusterStrategy": strategy, "nodeStrategies": [{"name": "a", "nodeSelector": _SELECTOR, **strategy}]}


CONFIG = as_texts(
    {
        "resource-threshold-config": _strategies(NODESLO["resourceUsedThresholdWithBE"]),
        "resource-qos-config": _strategies(NODESLO["resourceQOSStrategy"]),
        "cpu-burst-config": _strategies(NODESLO["cpuBurstStrategy"]),
        "system-config": _strategies(NODESLO["systemStrategy"]),
        "koordlet-config": _strategies(NODESLO["extensions"]["koordlet"]),
        "host-application-config": {"applications": NODESLO["hostApplications"]},
        "colocation-config": {
            "enable": True,
            "metricAggregateDurationSeconds": 30,
            "metricReportIntervalSeconds": 30,
            "metricAggregatePolicy": {"durations": ["1m"]},
            "cpuReclaimThresholdPercent": 60,
            "memoryCalculatePolicy": "usage",
            "resourceDiffThreshold": 0.1,
            "nodeConfigs": [{"name": "a", "nodeSelector": _SELECTOR, "memoryReclaimThresholdPercent": 50}],
        },
    }
)
SELECTOR = json.dumps(_SELECTOR)

MANIFEST = """\
kind: List
items:
- kind: Node
  metadata: {name: n1, labels: &labels {pool: a, "version": 1.10}}
  status: {capacity: {cpu: 4, memory: 1e9}}
- kind: Pod
  metadata:
    name: web
    creationTimestamp: 2026-01-02T03:04:05Z
    labels: {<<: *labels, app: web}
    annotations: {koordinator.sh/cpuBurst: '{"policy": "auto"}'}
  spec:
    priority: 9000
    initContainers: [{name: proxy, restartPolicy: Always}]
    containers:
    - name: main
      resources: {limits: {cpu: 500m, memory: 1Gi}}
---
apiVersion: slo.koordinator.sh/v1alpha1
kind: NodeSLO
metadata: {name: n1}
spec: {cpuBurstStrategy: {policy: auto, cpuBurstPercent: 100}}
"""
