"""The pods and settings of the scenarios, with the values that they should lead to, worked out by hand."""

import json

import pytest

from tests.e2e.shell import apply, eventually, get, kubectl

MIB = 1 << 20
BATCH_CPU = "kubernetes.io/batch-cpu"
BATCH_MEMORY = "kubernetes.io/batch-memory"


def container(name, resources, script=None, **more):
    command = {"command": ["sh", "-c", script]} if script else {}
    return {"name": name, "image": "localhost/pause:lab", "resources": resources, **command, **more}


def batch(milli, mebibytes):
    return {"limits": {BATCH_CPU: str(milli), BATCH_MEMORY: f"{mebibytes}Mi"}}


def service(milli):
    return {"requests": {"cpu": "50m", "memory": "16Mi"}, "limits": {"cpu": f"{milli}m", "memory": "64Mi"}}


def pod(name, *containers, **spec):
    spec = {"terminationGracePeriodSeconds": 1, "automountServiceAccountToken": False, **spec}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name},
        "spec": {"containers": containers, **spec},
    }


def labelled(document, qos, annotations=None):
    texts = {name: json.dumps(value) for name, value in (annotations or {}).items()}
    document["metadata"] |= {"labels": {"koordinator.sh/qosClass": qos}, "annotations": texts}
    return document


def teller(name, node, resources):
    """A pod whose first act is to print its own quota, memory limit and CPUs."""
    files = "cpu.max memory.max" if node.cgroup == "v2" else "cpu/cpu.cfs_quota_us memory/memory.limit_in_bytes"
    read = f"for f in {files}; do read value rest </sys/fs/cgroup/$f; echo $value; done"
    return pod(name, container("main", resources, f"{read}; grep Cpus_allowed_list /proc/1/status; exec sleep 9999"))


def told(name):
    def has_told():
        words = kubectl("logs", name).split()
        return words[0], words[1], words[3]

    return eventually(has_told)


def start(*pods):
    apply(*pods)
    await_ready(*(pod["metadata"]["name"] for pod in pods))


def await_ready(*names):
    kubectl("wait", "--for=condition=Ready", "--timeout=300s", "pod", *names)


def delete(*names):
    kubectl("delete", "pod", "--ignore-not-found", "--timeout=300s", *names)


def main_status(name):
    return get("pod", name)["status"]["containerStatuses"][0]


def allowed_cpus(name):
    return kubectl("exec", name, "--", "grep", "Cpus_allowed_list", "/proc/1/status").split()[1]


def events(uid, reason):
    """The messages."""
    found = get("events", f"--field-selector=involvedObject.uid={uid},reason={reason}")["items"]
    return [event["message"] for event in found]


def both(name, **knobs):
    """The same values for a pod and its one container."""
    return {name: knobs, f"{name}/main": knobs}


# These two run before the agent is installed, and in every scenario.
WEB = pod("web", container("main", service(400)))
JOB = pod("job", container("main", batch(300, 48)))
JOB["metadata"]["annotations"] = {"koordinator.sh/eviction-policy": "[]"}
RESIDENTS = ("web", "job")
JOB_LIMITS = both("job", quota=30_000, memory=48 * MIB)
IDLE_JOB = JOB_LIMITS | {"job": JOB_LIMITS["job"] | {"idle": 1}}

MEMORY_QOS = {"enable": True, "minLimitPercent": 50, "lowLimitPercent": 75, "throttlingPercent": 50}
# An emulated node is so busy that suppression would starve batch pods. This leaves them one core, come what may.
SUPPRESSION = {
    "enable": True,
    "cpuSuppressPolicy": "cfsQuota",
    "cpuSuppressThresholdPercent": 50,
    "cpuSuppressMinPercent": 50,
}


def guard(**settings):
    # The floor is the largest batch pod's limit, which v1 would otherwise cap at the tier's.
    return {"extensions": {"koordlet": {"pressureGuard": {"enable": True, "cpuFloorPercent": 35, **settings}}}}


EVERYTHING = {
    **guard(),
    "resourceUsedThresholdWithBE": SUPPRESSION,
    # Quota burst needs an idle node, which an emulated one is only by this measure.
    "cpuBurstStrategy": {"policy": "auto", "sharePoolThresholdPercent": 100},
    "resourceQOSStrategy": {
        "lsClass": {"memoryQOS": MEMORY_QOS},
        "beClass": {"memoryQOS": {"enable": True, "lowLimitPercent": 50}, "resctrlQOS": {"enable": True}},
    },
}


def under_nothing():
    """What an empty NodeSLO leaves on a node that lends: the batch limits, and batch work's low priority."""
    return IDLE_JOB | both("web", burst=0, quota=40_000) | {"besteffort": {"quota": None}}


def under_everything(node):
    """What EVERYTHING makes of the residents. The quota of `web` is left out: it moves with throttling."""
    tier = {"quota": pytest.approx(85_000, abs=15_000)}  # from the guard's floor to suppression's one core
    wanted = IDLE_JOB | both("web", burst=40_000) | {"besteffort": tier}
    if node.cgroup == "v1":
        return wanted
    return wanted | {
        "web": {"burst": 40_000, "min": 8 * MIB, "low": 12 * MIB},
        "web/main": {"burst": 40_000, "min": 8 * MIB, "low": 12 * MIB, "high": 40 * MIB},
        # With memory_recursiveprot a tier is protected only 16 to 32 MiB beyond what its pods use, up to their 24 MiB.
        "besteffort": tier | {"low": pytest.approx(20 * MIB, abs=4 * MIB)},
    }
