"""The API objects that a case stands for."""

import hashlib
import json
import uuid
from typing import Any

Spec = dict[str, Any]
NODE_NAME = "node-1"
TRUST_ALL = {"annotationRules": [{"namespaces": ["*"], "default": "allow"}]}


def resources(container: Spec) -> Spec:
    def named(values: Spec) -> Spec:
        return {f"kubernetes.io/{k}" if k.startswith("batch-") else k: str(v) for k, v in values.items()}

    limits = named(container.get("limits", {}))
    return {"requests": limits | named(container.get("requests", {})), "limits": limits}


def kube_qos(pod: Spec) -> str:
    every = [resources(c) for c in pod["containers"].values()]
    pairs = [(r["requests"].get(k), r["limits"].get(k)) for r in every for k in ("cpu", "memory")]
    if all(pair == (None, None) for pair in pairs):
        return "BestEffort"
    return "Guaranteed" if all(limit and request == limit for request, limit in pairs) else "Burstable"


def annotations(values: Spec) -> dict[str, str]:
    return {k: v if isinstance(v, str) else json.dumps(v) for k, v in values.items()}


def uid_of(text: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_URL, text))


def id_of(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def cgroup_uid(name: str, pod: Spec) -> str:
    return id_of(name)[:32] if pod.get("static") else uid_of(name)


def config_of(case: Spec) -> Spec:
    """The ConfigMap's data. `trusted` adds its rule to the case's own settings, unless those are text."""
    config = case.get("config") or {}
    own = config.get("koordlet-config", {})
    if not (case.get("trusted") and isinstance(own, dict)):
        return config
    return config | {"koordlet-config": own | {"clusterStrategy": TRUST_ALL | own.get("clusterStrategy", {})}}


def objects_of(case: Spec, cpus: int, memory: int, runtime: str, kubelet: str = "v1.34.3") -> list[Spec]:
    size = {"cpu": str(cpus), "memory": str(memory), "pods": "250"}
    node = case.get("node", {})
    objects = [
        {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {
                "name": NODE_NAME,
                "labels": node.get("labels", {}),
                "annotations": annotations(node.get("annotations", {})),
            },
            "status": {
                "capacity": size,
                "allocatable": size | node.get("allocatable", {}),
                "nodeInfo": {"kubeletVersion": kubelet},
            },
        }
    ]
    if case.get("nodeslo") is not None:
        objects.append(
            {
                "apiVersion": "slo.koordinator.sh/v1alpha1",
                "kind": "NodeSLO",
                "metadata": {"name": NODE_NAME},
                "spec": case["nodeslo"],
            }
        )
    if config := config_of(case):
        objects.append(
            {
                "apiVersion": "v1",
                "kind": "ConfigMap",
                "data": annotations(config),
                "metadata": {"name": "slo-controller-config", "namespace": "koordinator-system"},
            }
        )
    return objects + [_pod_object(name, pod, runtime) for name, pod in case["pods"].items()]


def _pod_object(name: str, pod: Spec, runtime: str) -> Spec:
    meta = {
        "name": name,
        "namespace": pod.get("namespace", "default"),
        "uid": uid_of(name),
        "creationTimestamp": "2026-01-01T00:00:00Z",
        "labels": pod.get("labels", {}) | ({"koordinator.sh/qosClass": pod["qos"]} if "qos" in pod else {}),
        "annotations": annotations(pod.get("annotations", {})),
    }
    if pod.get("static"):
        meta["uid"] = uid_of(f"mirror of {name}")
        for key in ("hash", "mirror"):
            meta["annotations"][f"kubernetes.io/config.{key}"] = cgroup_uid(name, pod)
    if "owners" in pod:
        meta["ownerReferences"] = [{"name": "owner", "uid": uid_of("owner"), **each} for each in pod["owners"]]
    spec = {"nodeName": NODE_NAME, "priority": pod.get("priority", 0)}
    if "runtimeClassName" in pod:
        spec["runtimeClassName"] = pod["runtimeClassName"]
    status = {"phase": pod.get("phase", "Running"), "qosClass": kube_qos(pod)}
    status |= {"podIP": pod["ip"]} if "ip" in pod else {}
    spec |= {"hostNetwork": True} if pod.get("hostNetwork") else {}
    for cname, container in pod["containers"].items():
        kind = container.get("kind")
        declared = {"name": cname, "image": "example", "resources": resources(container)}
        if kind == "sidecar":
            declared["restartPolicy"] = "Always"
        ended = kind == "init" or status["phase"] != "Running"
        observed = {
            "name": cname,
            "containerID": f"{runtime}://{id_of(f'{name}/{cname}')}",
            "resources": resources(container.get("enacted", container)),
            "state": {"terminated": {"exitCode": 0}} if ended else {"running": {}},
        }
        spec.setdefault("initContainers" if kind else "containers", []).append(declared)
        status.setdefault("initContainerStatuses" if kind else "containerStatuses", []).append(observed)
    return {"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": spec, "status": status}
