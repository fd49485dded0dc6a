"""Who may use batch resources, on a real API server."""

import pytest
import yaml

from tests.deploy.objects import container, pod
from tests.deploy.tools import DEPLOY
from tests.support.apiserver import RequestError, wait_for

CPU, MEMORY = "kubernetes.io/batch-cpu", "kubernetes.io/batch-memory"
LIMITED = container(limits={CPU: "500", MEMORY: "1Gi"})


def refusal(server, namespace, **spec):
    try:
        server.request("POST", f"/api/v1/namespaces/{namespace}/pods?dryRun=All", pod("p", namespace, **spec))
    except RequestError as error:
        return str(error)
    return ""


@pytest.fixture(scope="module")
def server(deploy_server):
    for name, labels in {"jobs": {"koordlet.koordinator.sh/batch": "allowed"}, "shop": {}}.items():
        deploy_server.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
    policy = list(yaml.safe_load_all((DEPLOY / "components/tenant-policy/manifests.yaml").read_text()))
    for obj in policy:
        deploy_server.apply(obj)
    wait_for(lambda: "koordlet-batch-tenants" in refusal(deploy_server, "shop", containers=[LIMITED]))
    yield deploy_server
    for obj in policy:
        deploy_server.delete(obj)
    wait_for(lambda: not refusal(deploy_server, "shop", containers=[LIMITED]))


def test_other_pods_pass_anywhere(server):
    assert refusal(server, "shop") == ""
    assert refusal(server, "shop", containers=[container(requests={"cpu": "1"})]) == ""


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


def test_koord_batch_preempts_nobody(cluster):
    asked = pod("p", priorityClassName="koord-batch")
    wait_for(lambda: not refusal(cluster, "default", **asked["spec"]))

    spec = cluster.apply(asked)["spec"]

    assert (spec["priority"], spec["preemptionPolicy"]) == (5000, "Never")
