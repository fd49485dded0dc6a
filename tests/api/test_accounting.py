import pytest

from koordlet.api.accounting import account, cgroup_limit, granted_request
from koordlet.api.caps import kubelet_scores
from koordlet.api.names import BATCH_CPU, PRIORITY_CLASS
from koordlet.api.objects import Pod, convert
from koordlet.testing import container, pod, pod_document
from tests.support.builders import MI, amounts


def asks(name, sidecar=False, **requests):
    return container(name, requests=requests, sidecar=sidecar)


SIDECAR = asks("proxy", sidecar=True, cpu="170m")
SHAPES = [
    pytest.param(
        pod_document("sum", asks("a", cpu="350m", memory="192Mi"), asks("b", cpu="1.2", memory="1Gi")),
        {"cpu": 1550, "memory": 1216 * MI},
        id="containers add",
    ),
    pytest.param(
        pod_document(
            "peak",
            asks("a", cpu="430m", memory="700Mi"),
            init=[asks("i", cpu="1900m", memory="90Mi"), asks("j", cpu="60m", memory="820Mi")],
        ),
        {"cpu": 1900, "memory": 820 * MI},
        id="init containers peak, by resource",
    ),
    pytest.param(
        pod_document("between", asks("a", cpu="540m"), init=[asks("i", cpu="900m"), SIDECAR, asks("j", cpu="810m")]),
        {"cpu": 980},
        id="a sidecar counts for later init containers",
    ),
    pytest.param(
        pod_document("first", asks("a", cpu="540m"), init=[SIDECAR, asks("i", cpu="900m"), asks("j", cpu="810m")]),
        {"cpu": 1070},
        id="sidecar first",
    ),
    pytest.param(pod_document("limit", container(cpu="1300m")), {"cpu": 1300}, id="a limit is the default request"),
    pytest.param(
        pod_document("level", asks("a", cpu="310m", memory="384Mi"), resources={"requests": {"cpu": "2600m"}}),
        {"cpu": 2600, "memory": 384 * MI},
        id="a pod-level request wins for its resource",
    ),
    pytest.param(
        pod_document("under", asks("a", cpu="450m"), resources={"limits": amounts(cpu=3, memory="1Gi")}),
        {"cpu": 450, "memory": 1024 * MI},
        id="a pod-level limit is the request only where no container has one",
    ),
    pytest.param(
        pod_document("whole", resources={"limits": amounts(cpu=3, memory="1Gi")}),
        {"cpu": 3000, "memory": 1024 * MI},
        id="pod-level limits alone",
    ),
    pytest.param(
        pod_document("batch", container("a", batch_cpu=750), container("b", batch_cpu="1k")),
        {BATCH_CPU: 1750},
        id="batch resources",
    ),
]


@pytest.mark.parametrize(("document", "requests"), SHAPES)
def test_effective_requests(document, requests):
    assert account(convert(document, Pod)).total.requests == requests


@pytest.mark.parametrize(("document", "requests"), SHAPES)
def test_the_api_server_defaults_and_classes_a_pod_alike(apiserver, document, requests):
    stored = convert(apiserver.request("POST", "/api/v1/namespaces/default/pods?dryRun=All", document), Pod)

    assert account(stored).total.requests == requests
    assert account(convert(document, Pod)).kube_qos == stored.status.qos_class


def test_overhead_adds_to_requests_and_to_limits_that_exist():
    main = container(requests={"cpu": "310m", "memory": "384Mi"}, memory="512Mi")
    sandboxed = pod("p", main, resources={"requests": {"cpu": "2600m"}}, overhead=amounts(cpu="45m", memory="24Mi"))

    total = account(sandboxed).total

    assert (total.requests, total.limits) == ({"cpu": 2645, "memory": 408 * MI}, {"memory": 536 * MI})


@pytest.mark.parametrize(
    ("spec_cpu", "reason", "millicores"),
    [
        pytest.param("3200m", "Deferred", 3200, id="an upsize counts at once"),
        pytest.param("3200m", "Infeasible", 1400, id="an infeasible one does not"),
        pytest.param("500m", "Deferred", 1400, id="a downsize counts when it is done"),
    ],
)
def test_resize(spec_cpu, reason, millicores):
    observed = {"name": "a", "resources": {"requests": {"cpu": "1100m"}}, "allocatedResources": {"cpu": "1400m"}}
    status = {"containerStatuses": [observed], "conditions": [{"type": "PodResizePending", "reason": reason}]}

    assert account(pod("p", asks("a", cpu=spec_cpu), status=status)).total.requests == {"cpu": millicores}


@pytest.mark.parametrize(
    ("limited", "millicores"),
    [
        pytest.param(pod("p", container("a", cpu=1), container("b", cpu=2), overhead={"cpu": "250m"}), 3250, id="sum"),
        pytest.param(pod("p", container("a", cpu=1), container("b")), None, id="an unlimited container"),
        pytest.param(pod("p", container("a", cpu=1), init=[container("i")]), None, id="an unlimited init container"),
        pytest.param(pod("p", resources={"limits": {"cpu": "3"}}), 3000, id="pod level"),
    ],
)
def test_limit_of_the_pods_cgroup(limited, millicores):
    assert cgroup_limit(limited, "cpu", lambda each: each.resources) == millicores


@pytest.mark.parametrize(
    ("classed", "qos", "batch"),
    [
        pytest.param(pod("p", container(cpu=1, memory="1Gi")), "LSR", False, id="Guaranteed"),
        pytest.param(pod("p", container(cpu=1)), "LS", False, id="Burstable"),
        pytest.param(pod("p"), "BE", False, id="BestEffort is BE, but no batch pod"),
        pytest.param(pod("p", status={"qosClass": "Guaranteed"}), "LSR", False, id="the status wins"),
        pytest.param(pod("p", qos="SYSTEM"), "SYSTEM", False, id="the label wins"),
        pytest.param(pod("p", container(cpu=1), qos="be"), "LS", False, id="the label is case-sensitive"),
        pytest.param(pod("p", container(cpu=1), qos="BE"), "BE", True, id="labelled BE"),
        pytest.param(pod("p", container(batch_memory=1), qos="LSR"), "BE", True, id="a batch resource beats the label"),
        pytest.param(pod("p", init=[container("i", batch_cpu=100)]), "BE", True, id="also on an init container"),
    ],
)
def test_qos_class(classed, qos, batch):
    assert (account(classed).qos, account(classed).batch) == (qos, batch)


@pytest.mark.parametrize(
    ("fields", "priority"),
    [
        pytest.param({"priority": 9000, "qos": "BE"}, "koord-prod", id="9000"),
        pytest.param({"priority": 7999}, "koord-mid", id="7999"),
        pytest.param({"priority": 5000, "qos": "LS"}, "koord-batch", id="5000"),
        pytest.param({"priority": 3500}, "koord-free", id="3500"),
        pytest.param({"priority": 8000, "qos": "LS"}, "koord-prod", id="between the bands, a service is prod"),
        pytest.param({"priority": -5000}, "koord-batch", id="and BestEffort is batch"),
        pytest.param({"priority": 9000, "labels": {PRIORITY_CLASS: "koord-mid"}}, "koord-mid", id="the label wins"),
        pytest.param({"priority": 9000, "labels": {PRIORITY_CLASS: "x"}}, "koord-batch", id="even an unknown one"),
    ],
)
def test_priority_class(fields, priority):
    assert account(pod(**fields)).priority == priority


@pytest.mark.parametrize(
    ("asked", "reason", "held"), [(8, "Deferred", 8100), (1, "Deferred", 2100), (900, "Infeasible", 2100)]
)
def test_in_a_pod_level_resize_a_pod_holds_what_the_scheduler_counts(asked, reason, held):
    status = {"conditions": [{"type": "PodResizePending", "reason": reason}], "allocatedResources": {"cpu": "2100m"}}
    resizing = pod("p", resources={"requests": {"cpu": asked}}, overhead={"cpu": "100m"}, status=status)

    assert (account(resizing).total.requests["cpu"], granted_request(resizing, "cpu")) == (held, 2100)


def test_the_kubelets_oom_score_shares_out_the_pod_level_request():
    shared = pod("p", asks("a", memory=100), asks("b"), resources={"requests": {"memory": 300}})

    assert kubelet_scores(shared, account(shared), 1000) == {"a": 800, "b": 900}


@pytest.mark.parametrize(
    ("status", "pod_level", "granted"),
    [
        pytest.param({}, {}, 900, id="as admitted"),
        pytest.param({}, {"memory": 950}, 950, id="at the pod's level"),
        pytest.param(
            {"containerStatuses": [{"name": "a", "resources": {"requests": {"memory": 5}}}]}, {}, 5, id="as run"
        ),
        pytest.param({"conditions": [{"type": "PodResizePending"}]}, {}, 0, id="resized before it ever started"),
        pytest.param({"conditions": [{"type": "PodResizePending"}]}, {"memory": 950}, 0, id="or at the pod's level"),
        pytest.param({"allocatedResources": {"memory": 920}}, {"memory": 950}, 920, id="a resize not seen yet"),
    ],
)
def test_a_request_is_granted_only_as_far_as_the_status_shows(status, pod_level, granted):
    spec = {"containers": [asks("a", memory="900")], "resources": {"requests": pod_level}}

    assert (
        granted_request(convert({"metadata": {"name": "a"}, "spec": spec, "status": status}, Pod), "memory") == granted
    )
