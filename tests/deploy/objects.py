"""Small objects for an API server that has no kubelet."""

from tests.deploy.tools import NAMESPACE

MAY_BORROW = {"koordlet.koordinator.sh/batch": "allowed"}  # the label of a namespace


def node(name, annotations=None, **extra_resources):
    resources = {"cpu": "8", "memory": "16Gi", "pods": "110", **extra_resources}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"zone": "a"}, "annotations": {"a": "b", **(annotations or {})}},
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "addresses": [{"type": "Hostname", "address": name}],
        },
    }


def container(name="main", **resources):
    return {"name": name, "image": "localhost/pause", "resources": resources}


def pod(name, namespace="default", **spec):
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"containers": [container()], **spec},
    }


def pod_token(server, node_name):
    """The token that a kubelet would mount into the agent's pod on that node."""
    agent = server.apply(pod(f"agent-{node_name}", NAMESPACE, nodeName=node_name, serviceAccountName="koordlet"))
    bound = {"apiVersion": "v1", "kind": "Pod", **{key: agent["metadata"][key] for key in ("name", "uid")}}
    path = f"/api/v1/namespaces/{NAMESPACE}/serviceaccounts/koordlet/token"
    return server.request("POST", path, {"spec": {"boundObjectRef": bound}})["status"]["token"]
