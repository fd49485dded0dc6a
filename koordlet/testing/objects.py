"""Pods, nodes and settings. A `*_document` is what kubectl would take; the others are as the agent has read them."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from koordlet.api import names
from koordlet.api.objects import ConfigMap, Node, NodeSLO, Pod, convert

Document = dict[str, Any]
Quantity = str | float
Quantities = Mapping[str, Quantity]

NODE_NAME = "node-1"


def resource_name(short: str) -> str:
    """Expand `batch_cpu` to kubernetes.io/batch-cpu. A name with a slash is left as it is."""
    return f"kubernetes.io/{short.replace('_', '-')}" if "_" in short and "/" not in short else short


def amounts(**values: Quantity) -> dict[str, str]:
    return {resource_name(name): str(value) for name, value in values.items()}


def container(
    name: str = "main", *, requests: Quantities | None = None, sidecar: bool = False, **limits: Quantity
) -> Document:
    """Build a container with these limits. A sidecar belongs in a pod's `init`."""
    resources = {"requests": amounts(**requests or {}), "limits": amounts(**limits)}
    return {"name": name, "image": "example", "resources": resources} | ({"restartPolicy": "Always"} if sidecar else {})


def pod_document(
    name: str = "web",
    *containers: Document,
    init: Iterable[Document] = (),
    namespace: str = "default",
    qos: str | None = None,
    labels: Mapping[str, str] | None = None,
    annotations: Mapping[str, object] | None = None,
    status: Document | None = None,
    **spec: object,
) -> Document:
    """Build a pod. Other keywords are fields of its spec, spelt as in YAML. A non-text annotation becomes JSON."""
    labels = {**(labels or {}), **({names.QOS_CLASS: qos} if qos else {})}
    metadata = {"name": name, "namespace": namespace, "labels": labels, "annotations": _texts(annotations)}
    spec = {"containers": list(containers or [container()]), "initContainers": list(init), **spec}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec, "status": status or {}}


def pod(name: str = "web", *containers: Document, **fields: Any) -> Pod:
    """Build a pod from the arguments of `pod_document`."""
    return convert(pod_document(name, *containers, **fields), Pod)


def node_document(
    name: str = NODE_NAME,
    *,
    cpu: Quantity = 16,
    memory: Quantity = "64Gi",
    allocatable: Quantities | None = None,
    labels: Mapping[str, str] | None = None,
    annotations: Mapping[str, object] | None = None,
    kubelet: str = "v1.34.3",
    **spec: object,
) -> Document:
    """Build a node with slots for 110 pods. What `allocatable` leaves out is allocatable in full."""
    capacity = amounts(cpu=cpu, memory=memory, pods=110)
    metadata = {"name": name, "labels": dict(labels or {}), "annotations": _texts(annotations)}
    for_pods = capacity | amounts(**allocatable or {})
    status = {"capacity": capacity, "allocatable": for_pods, "nodeInfo": {"kubeletVersion": kubelet}}
    return {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": spec, "status": status}


def node(name: str = NODE_NAME, **fields: Any) -> Node:
    """Build a node from the arguments of `node_document`."""
    return convert(node_document(name, **fields), Node)


def nodeslo(spec: object) -> NodeSLO:
    return convert({"metadata": {"name": NODE_NAME}, "spec": spec}, NodeSLO)


def config_map(data: Mapping[str, object]) -> ConfigMap:
    """Build the ConfigMap slo-controller-config. A non-text value becomes JSON."""
    return convert({"metadata": {"name": names.CONFIG_MAP}, "data": _texts(data)}, ConfigMap)


def _texts(values: Mapping[str, object] | None) -> dict[str, str]:
    return {key: value if isinstance(value, str) else json.dumps(value) for key, value in (values or {}).items()}
