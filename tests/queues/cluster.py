"""Nodes, Jobs and CRDs for the tests of `fit` and the admission check."""

from koordlet.testing import container, node_document, pod_document
from tests.support.apiserver import RequestError, wait_for
from tests.support.needs import upstream_crd

BATCH_CPU, BATCH_MEMORY = "kubernetes.io/batch-cpu", "kubernetes.io/batch-memory"
KUEUE = "kueue.x-k8s.io"
KUEUE_PLURALS = ("workloads", "admissionchecks", "resourceflavors", "clusterqueues", "localqueues")
CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


def batch_node(name, millicores, memory="64Gi", *, slots=110, **fields):
    allocatable = {"batch_cpu": millicores, "batch_memory": memory, "pods": slots}
    document = node_document(name, allocatable=allocatable, **fields)
    document["status"]["capacity"] = document["status"]["allocatable"]
    return document


def batch_pod(name, millicores, on=None, **fields):
    return pod_document(name, container(batch_cpu=millicores), **({"nodeName": on} if on else {}), **fields)


def job(count, *containers, name="job", job_labels=None, job_annotations=None, **fields):
    pod = pod_document(name, *containers, restartPolicy="Never", **fields)
    template = {"metadata": {key: pod["metadata"][key] for key in ("labels", "annotations")}, "spec": pod["spec"]}
    metadata = {"name": name, "labels": job_labels or {}, "annotations": job_annotations or {}}
    spec = {"parallelism": count, "template": template}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}


def custom(api_version, kind, spec):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": "x"}, "spec": spec}


def limit_range(name="usual", namespace="default", **item):
    spec = {"limits": [{"type": "Container", **item}]}
    return {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": name, "namespace": namespace}, "spec": spec}


def runtime_class(name, overhead, **fields):
    kind = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": name}}
    return kind | {"handler": "sandbox", "overhead": {"podFixed": overhead}, **fields}


class QueueCluster:
    """An API server that can be emptied of what a test has put there."""

    def __init__(self, server):
        self.server = server
        self._collections = set()
        self._installed = set()
        self._kueue_version = "v1beta2"

    def add(self, *documents):
        """Returns the last one as stored."""
        for document in documents:
            self._collections.add(self.server.path_of(document).rpartition("/")[0])
            stored = self.server.apply(document)
        return stored

    def change(self, document, patch, part=""):
        return self.server.request("PATCH", self.server.path_of(document) + part, patch)

    def clear(self):
        while self._collections:
            self.server.request("DELETE", f"{self._collections.pop()}?gracePeriodSeconds=0")

    def install_reservations(self):
        self._install("scheduling.koordinator.sh_reservations.yaml")

    def install_schemaless(self, group, version, kind):
        """A cluster-wide kind of which only the objects matter."""
        plural, schema = f"{kind.lower()}s", {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        versions = [{"name": version, "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}]
        spec = {"group": group, "scope": "Cluster", "names": {"kind": kind, "plural": plural}, "versions": versions}
        self.server.request("POST", CRDS, {"metadata": {"name": f"{plural}.{group}"}, "spec": spec})
        wait_for(lambda: self._serves(f"/apis/{group}/{version}", plural), 120)

    def install_kueue(self, version="v1beta2"):
        """With v1beta1, the server serves only that, as under a Kueue before 0.15."""
        for plural in KUEUE_PLURALS:
            self._install(f"kueue/{KUEUE}_{plural}.yaml")
        if version == self._kueue_version:
            return
        self._kueue_version, newest = version, version == "v1beta2"
        for plural in KUEUE_PLURALS:
            patch = [{"op": "replace", "path": "/spec/versions/1/served", "value": newest}]
            self.server.request("PATCH", f"{CRDS}/{plural}.{KUEUE}", patch, "application/json-patch+json")
        wait_for(lambda: len(self._newest_plurals()) == len(KUEUE_PLURALS) * newest, 120)
        wait_for(lambda: len(self.server.request("GET", f"/apis/{KUEUE}")["versions"]) == 1 + newest, 120)

    def _newest_plurals(self):
        try:
            resources = self.server.request("GET", f"/apis/{KUEUE}/v1beta2")["resources"]
        except RequestError:
            return []
        return [each for each in resources if "/" not in each["name"]]

    def _install(self, name):
        if name not in self._installed:
            crd = upstream_crd(name)
            self.server.request("POST", CRDS, crd)
            plural, group, version = (
                crd["spec"]["names"]["plural"],
                crd["spec"]["group"],
                crd["spec"]["versions"][-1]["name"],
            )
            wait_for(lambda: self._serves(f"/apis/{group}/{version}", plural), 120)
            self._installed.add(name)

    def _serves(self, prefix, plural):
        try:
            self.server.request("GET", f"{prefix}/{plural}")
            return any(each["name"] == plural for each in self.server.request("GET", prefix)["resources"])
        except RequestError:
            return False
