"""Who may use batch resources, on a real API server."""

import pytest

from tests.deploy.objects import MAY_BORROW, container, pod
from tests.support.apiserver import RequestError, wait_for

CPU, MEMORY = "kubernetes.io/batch-cpu", "kubernetes.io/batch-memory"
LIMITED = container(limits={CPU: "500", MEMORY: "1Gi"})


def refusal(server, namespace, **spec):
    try:
        server.request("POST", f"/api/v1/namespaces/{namespace}/pods?dryRun=All", pod("p", namespace, **spec))
    except RequestError as error:
        return str(error)
    return ""


@pytest.fixture
def server(cluster):
    for name, labels in {"jobs": MAY_BORROW, "shop": {}}.items():
        cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
    wait_for(lambda: "koordlet-batch-tenants" in refusal(cluster, "shop", containers=[LIMITED]))
    return cluster


def test_other_pods_pass_anywhere(server):
    assert refusal(server, "shop") == ""
    assert refusal(server, "shop", containers=[container(requests={"cpu": "1"})]) == ""
    assert refusal(server, "shop", containers=[container(limits={"example.com/gpu": "1"})]) == ""
    assert refusal(server, "shop", containers=[container(f"c{n}", limits={"cpu": "1m"}) for n in range(2000)]) == ""


@pytest.mark.parametrize("name", [CPU, "kubernetes.io/mid-cpu"])
@pytest.mark.parametrize("amount", ["500m", "0.5", "1500m", "100.5", "2000m", "2"])
def test_cpu_in_cores_is_refused_with_what_to_write(server, name, amount):
    wrong = container("wrong", limits={name: amount, MEMORY: "1Gi"})

    for spec in ({"containers": [LIMITED, wrong]}, {"containers": [LIMITED], "initContainers": [wrong]}):
        message = refusal(server, "jobs", **spec)
        assert "write 500 for 500m" in message
        assert "wrong in: wrong" in message


@pytest.mark.parametrize("name", ["system-cluster-critical", "system-node-critical"])
def test_a_batch_pod_cannot_make_itself_exempt_from_eviction(server, name):
    assert "system-critical" in refusal(server, "jobs", containers=[LIMITED], priorityClassName=name)


def test_a_fraction_is_refused_in_a_request_too(server):
    wrong = container(requests={CPU: "500m"}, limits={CPU: "500", MEMORY: "1Gi"})

    assert "write 500 for 500m" in refusal(server, "jobs", containers=[wrong])


@pytest.mark.parametrize("amount", ["10", "1000", "2k", "1.5k", "500.0", "1e3", 64_000])
def test_whole_millicores_pass_however_they_are_written(server, amount):
    right = container(requests={CPU: "1"}, limits={CPU: amount, MEMORY: "1.5Gi"})

    assert refusal(server, "jobs", containers=[right]) == ""


@pytest.mark.parametrize("where", ["containers", "initContainers"])
def test_batch_resources_need_a_labelled_namespace(server, where):
    assert "need a namespace labelled" in refusal(server, "shop", **{where: [LIMITED | {"name": "job"}]})


def test_mid_resources_are_held_to_the_same_rules(server):
    mid = container(limits={"kubernetes.io/mid-cpu": "500", "kubernetes.io/mid-memory": "1Gi"})

    assert "need a namespace labelled" in refusal(server, "shop", containers=[mid])
    assert "missing in: loose" in refusal(server, "jobs", containers=[mid, container("loose")])
    assert refusal(server, "jobs", containers=[mid]) == ""


def test_a_limited_pod_passes_in_a_labelled_namespace(server):
    native = container("proxy", limits={"cpu": "100m", "memory": "64Mi"})

    assert refusal(server, "jobs", containers=[LIMITED]) == ""
    assert refusal(server, "jobs", containers=[LIMITED, native]) == ""


@pytest.mark.parametrize(
    "resources",
    [
        pytest.param({"requests": {CPU: "500", MEMORY: "1Gi"}}, id="requests only"),
        pytest.param({"limits": {CPU: "500"}}, id="no memory limit"),
        pytest.param({"limits": {CPU: "0", MEMORY: "1Gi"}}, id="a limit of zero"),
        pytest.param({}, id="nothing"),
    ],
)
def test_a_container_without_limits_is_named(server, resources):
    loose = container("loose", **resources)

    assert "missing in: loose" in refusal(server, "jobs", containers=[LIMITED, loose])
    assert "missing in: loose" in refusal(server, "jobs", containers=[LIMITED], initContainers=[loose])


def test_koord_batch_is_below_every_service_and_preempts_nobody(cluster):
    asked = pod("p", priorityClassName="koord-batch")
    wait_for(lambda: not refusal(cluster, "default", **asked["spec"]))

    spec = cluster.apply(asked)["spec"]

    assert (spec["priority"], spec["preemptionPolicy"]) == (-100, "Never")
