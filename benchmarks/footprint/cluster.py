"""A real API server with the node's objects and an account for each agent."""

import shutil
from pathlib import Path

import yaml
from msgspec.structs import replace

from benchmarks import scenario
from benchmarks.footprint import work
from benchmarks.footprint.agents import PEER, REPOSITORY, Access
from benchmarks.footprint.traffic import LOOPBACK, audit_flags
from koordlet.demo import objects
from koordlet.demo.objects import Document, Pod, Size
from tests.support.apiserver import ApiServer

NAMESPACE = "koordinator-system"
_RIGHTS = ("ServiceAccount", "ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding")


def administrator(namespace: str, name: str) -> list[Document]:
    account = {"kind": "ServiceAccount", "name": name, "namespace": namespace}
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"}
    binding = {"kind": "ClusterRoleBinding", "metadata": {"name": name}, "roleRef": role, "subjects": [account]}
    return [
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name, "namespace": namespace}},
        {"apiVersion": "rbac.authorization.k8s.io/v1", **binding},
    ]


def groundwork() -> list[Document]:
    """The CRDs and the agents' accounts. Ours gets the rights that it ships with."""
    shipped = yaml.safe_load_all((REPOSITORY / "deploy/agent/manifests.yaml").read_text())
    return [
        *(yaml.safe_load(path.read_text()) for path in sorted((REPOSITORY / "config/crd").glob("*.yaml"))),
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}},
        *(document for document in shipped if document["kind"] in _RIGHTS),
        *administrator(NAMESPACE, PEER),
    ]


class Cluster(ApiServer):
    def __init__(self, folder: Path) -> None:
        self.audit_log = folder / "audit.log"
        super().__init__(folder, audit_flags(self.audit_log))

    def install(self) -> None:
        for document in (*groundwork(), objects.colocation_object()):
            self.apply(document)

    def access(self, agent: str, folder: Path, port: int) -> Access:
        """Through the relay on `port`."""
        folder.mkdir()
        (folder / "token").write_text(token := self.token(NAMESPACE, agent))
        (folder / "namespace").write_text(NAMESPACE)
        shutil.copy(self.ca_file, folder / "ca.crt")
        kubeconfig = self.write_kubeconfig(folder.with_name("kubeconfig"), {"token": token})
        kubeconfig.write_text(kubeconfig.read_text().replace(self.url, f"https://{LOOPBACK}:{port}"))
        return Access(folder, port, kubeconfig)

    def reset_node(self, name: str, size: Size) -> None:
        """To what it is before any agent has run."""
        node = objects.node_object(name, size)
        node["status"]["addresses"] = [{"type": "InternalIP", "address": LOOPBACK}]
        self.delete(work.topology(name))
        for document in (node, work.nodemetric(name), work.nodeslo(name, work.BURST_PERCENTS[0])):
            self.delete(document)
            self.apply(document)

    def add_pod(self, pod: Pod, node_name: str, *, started: bool = True) -> tuple[Pod, Document]:
        """With the UID that the server gave it, and as the server keeps it."""
        document = objects.pod_object(pod, node_name)
        del document["metadata"]["uid"]
        stored = self.apply(document if started else document | {"status": None})
        return replace(pod, uid=stored["metadata"]["uid"]), stored

    def add_pods(self, count: int, node_name: str) -> list[tuple[Pod, Document]]:
        return [self.add_pod(replace(p, name=f"{node_name}-{p.name}"), node_name) for p in scenario.make_pods(count)]
