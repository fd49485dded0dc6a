"""What the chart's profile makes of each kind of pod. The expected values are worked out by hand."""

import pytest

from koordlet.testing import container
from tests.queues.cluster import limit_range
from tests.support.controller import quota

CPU, MEMORY = "kubernetes.io/batch-cpu", "kubernetes.io/batch-memory"
USUAL = container(requests={"cpu": "250m", "memory": "128Mi"}, cpu=1.5, memory="1Gi")
AS_USUAL = ("250", "128Mi", "1500", "1Gi")


def sizes(pod):
    """Each container's batch requests and limits. There must be no native one."""
    found = {}
    for each in (*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"]):
        lists = [each["resources"].get(kind, {}) for kind in ("requests", "limits")]
        assert not any(amounts.keys() & {"cpu", "memory"} for amounts in lists), each
        found[each["name"]] = tuple(amounts.get(name) for amounts in lists for name in (CPU, MEMORY))
    return found


def case(name, *containers, beside=(), **fields):
    """`beside` makes objects for a namespace of the given name."""
    expected = fields.pop("expected")
    return pytest.param(containers, fields, beside, expected, id=name)


def limits(**item):
    return (lambda namespace: limit_range(namespace=namespace, **item),)


MOVED = [
    case("requests and limits", USUAL, expected={"main": AS_USUAL}),
    case("limits only", container(cpu=2, memory="1G"), expected={"main": ("2k", "1G", "2k", "1G")}),
    case("requests only", container(requests={"cpu": 0.5, "memory": "1Gi"}), expected={"main": ("500", "1Gi") * 2}),
    case(
        "a Spark executor, which has no CPU limit",
        container(requests={"cpu": 1, "memory": "1408Mi"}, memory="1408Mi"),
        expected={"main": ("1k", "1408Mi") * 2},
    ),
    case("under a millicore", container(cpu="0.0001", memory="1Mi"), expected={"main": ("1", "1Mi", "10", "1Mi")}),
    case(
        "a request of zero",
        container(requests={"cpu": "0", "memory": "1Mi"}, cpu="100m", memory="1Mi"),
        expected={"main": ("0", "1Mi", "100", "1Mi")},
    ),
    case(
        "an init container and a sidecar",
        USUAL,
        init=[container("fetch", cpu=3, memory="2Gi"), container("proxy", sidecar=True, cpu="100m", memory="64Mi")],
        expected={"fetch": ("3k", "2Gi") * 2, "proxy": ("100", "64Mi") * 2, "main": AS_USUAL},
    ),
    case(
        "an init container that names nothing",
        USUAL,
        init=[container("fetch")],
        expected={"fetch": ("0", "0", "1500", "1Gi"), "main": AS_USUAL},
    ),
    case("no resources", container(), expected={"main": (None,) * 4}),
    case(
        "50 containers",
        *(container(f"c{n}", cpu="20m", memory="8Mi") for n in range(50)),
        expected={f"c{n}": ("20", "8Mi") * 2 for n in range(50)},
    ),
    case(
        "a LimitRange's defaults",
        container(),
        beside=limits(default={"cpu": "500m", "memory": "256Mi"}, defaultRequest={"cpu": "100m"}),
        expected={"main": ("100", "256Mi", "500", "256Mi")},
    ),
    case(
        "its own batch resources beside a LimitRange's defaults",
        container(requests={"batch_cpu": 2000, "batch_memory": "1Gi"}),
        beside=limits(default={"cpu": "500m", "memory": "256Mi"}),
        expected={"main": ("2k", "1Gi") * 2},
    ),
    case(
        "a quota on cpu that leaves BestEffort pods out",
        USUAL,
        beside=(lambda namespace: quota(namespace, {"requests.cpu": "9"}, scopes=["NotBestEffort"]),),
        expected={"main": AS_USUAL},
    ),
    case("a class of its own", USUAL, priorityClassName="usual", expected={"main": AS_USUAL}),
]

LEFT_WHOLE = [
    case("a container that names nothing", USUAL, container("helper"), expected="container helper has no cpu"),
    case("no memory", container(cpu=1), expected="container main has no memory"),
    case("pod-level resources", USUAL, resources={"limits": {"cpu": "2"}}, expected="pod-level resources"),
    case("huge pages", container(cpu=1, memory="1Gi", **{"hugepages-2Mi": "2Mi"}), expected="huge pages"),
    case("mid resources", container(mid_cpu=500, mid_memory="1Gi"), expected="asks for kubernetes.io/mid-cpu itself"),
    case("a node's name", USUAL, nodeName="a", expected="names its node"),
    case("Windows", USUAL, os={"name": "windows"}, expected="Windows"),
    case("system-critical", USUAL, priorityClassName="system-cluster-critical", expected="system-critical"),
    case("labelled prod", USUAL, labels={"koordinator.sh/priority-class": "koord-prod"}, expected="koord-prod"),
    case("a LimitRange's max", USUAL, beside=limits(max={"cpu": "4"}), expected="LimitRange usual"),
    case("a LimitRange's min", USUAL, beside=limits(min={"memory": "1Mi"}), expected="LimitRange usual"),
    case(
        "a quota on cpu",
        USUAL,
        beside=(lambda namespace: quota(namespace, {"requests.cpu": "9"}),),
        expected="ResourceQuota cap refuses a pod without requests.cpu",
    ),
]
USUAL_CLASS = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "usual"}, "value": 9}
