"""The pods and settings of the scenarios, with the values that they should lead to, worked out by hand."""

from tests.e2e.shell import apply, get, kubectl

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


def start(*pods):
    apply(*pods)
    await_ready(*(pod["metadata"]["name"] for pod in pods))


def await_ready(*names):
    kubectl("wait", "--for=condition=Ready", "--timeout=300s", "pod", *names)


def delete(*names):
    kubectl("delete", "pod", "--ignore-not-found", "--timeout=300s", *names)


def main_status(name):
    return get("pod", name)["status"]["containerStatuses"][0]


def both(name, **knobs):
    """The same values for a pod and its one container."""
    return {name: knobs, f"{name}/main": knobs}


# These two run before the agent is installed, and in every scenario.
WEB = pod("web", container("main", service(400)))
JOB = pod("job", container("main", batch(300, 48)))
RESIDENTS = ("web", "job")
JOB_LIMITS = both("job", quota=30_000, memory=48 * MIB)

MEMORY_QOS = {"enable": True, "minLimitPercent": 50, "lowLimitPercent": 75, "throttlingPercent": 50}
EVERYTHING = {
    # Quota burst needs an idle node, which an emulated one is only by this measure.
    "cpuBurstStrategy": {"policy": "auto", "sharePoolThresholdPercent": 100},
    "resourceQOSStrategy": {
        "lsClass": {"memoryQOS": MEMORY_QOS},
        "beClass": {"memoryQOS": {"enable": True, "lowLimitPercent": 50}, "resctrlQOS": {"enable": True}},
    },
}


def under_everything(node):
    """What EVERYTHING makes of the residents. The quota of `web` is left out: it moves with throttling."""
    wanted = JOB_LIMITS | both("web", burst=40_000)
    if node.cgroup == "v1":
        return wanted
    return wanted | {
        "web": {"burst": 40_000, "min": 8 * MIB, "low": 12 * MIB},
        "web/main": {"burst": 40_000, "min": 8 * MIB, "low": 12 * MIB, "high": 40 * MIB},
        "besteffort": {"low": 24 * MIB},
    }
