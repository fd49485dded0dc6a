"""The objects that the agents find, and the server's own count of their requests."""

import json
from pathlib import Path

import yaml
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.fit.pages import record
from koordlet.api.names import CONFIG_MAP, NAMESPACE
from koordlet.kube.client import Client
from koordlet.kube.credentials import Credentials, Tls
from tests.support.apiserver import ApiServer

ETCD_FLAGS = ("--experimental-watch-progress-notify-interval=5s",)  # as kubeadm sets it; bookmarks depend on it
_ROOT = Path(__file__).parents[2]
_ACCESS = ("ServiceAccount", "ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding")


def install(server: ApiServer) -> Credentials:
    """The CRD, account and rights that the agent ships with."""
    server.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}})
    server.apply(yaml.safe_load((_ROOT / "config/crd/nodeslo.yaml").read_text()))
    for document in yaml.safe_load_all((_ROOT / "deploy/agent/manifests.yaml").read_text()):
        if document and document["kind"] in _ACCESS:
            server.apply(document)
    return Credentials(server.url, f"Bearer {server.token(NAMESPACE, 'koordlet')}", Tls(server.ca_file.read_bytes()))


def populate(server: ApiServer, admin: Client, names: list[str], pods: int) -> None:
    recorded = {kind: json.loads(text) for kind, text in record(server).items()}
    for name in names:
        node = recorded["node"]
        admin.send("create", "/api/v1/nodes", body=node | {"metadata": {"name": name}})
        nodeslo = {"apiVersion": "slo.koordinator.sh/v1alpha1", "kind": "NodeSLO", "metadata": {"name": name}}
        admin.send("create", "/apis/slo.koordinator.sh/v1alpha1/nodeslos", body=nodeslo)
        for i in range(pods):
            pod = {"metadata": {"name": f"{name}-{i}"}, "spec": recorded["service"]["spec"] | {"nodeName": name}}
            admin.send("create", "/api/v1/namespaces/default/pods", body=pod)


def edit_config_map(server: ApiServer, stamp: str) -> None:
    metadata = {"name": CONFIG_MAP, "namespace": NAMESPACE}
    server.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"stamp": stamp}})


def counted_by_server(server: ApiServer) -> int:
    """Since its start. Flow control counts a watch when it opens, and the agents are the only service accounts."""
    names = tuple(f"apiserver_flowcontrol_{fate}_requests_total{{" for fate in ("dispatched", "rejected"))
    lines = [line for line in server.request("GET", "/metrics").splitlines() if line.startswith(names)]
    samples = (sample for family in text_string_to_metric_families("\n".join(lines)) for sample in family.samples)
    return round(sum(sample.value for sample in samples if sample.labels["flow_schema"] == "service-accounts"))
