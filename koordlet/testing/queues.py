"""Kueue's objects and Koordinator's Reservations, as documents that their CRDs accept."""

from collections.abc import Iterable, Mapping
from typing import Any

from koordlet.api.accounting import pod_requests
from koordlet.api.kinds import RESERVATION
from koordlet.api.names import CPU
from koordlet.api.objects import Pod, convert
from koordlet.queues.objects import kueue
from koordlet.testing.objects import Document, Quantities, amounts, pod_document

_NEWEST = kueue.VERSIONS[0]
_LONG_AGO = "2025-01-01T00:00:00Z"


def pod_set(
    name: str = "main", *containers: Document, count: int = 1, min_count: int | None = None, **fields: Any
) -> Document:
    """Build a pod set for `workload`. Other keywords are `pod_document`'s."""
    partial = {} if min_count is None else {"minCount": min_count}
    return {"name": name, "count": count, "template": _template(pod_document(name, *containers, **fields))} | partial


def workload(
    name: str = "job",
    *pod_sets: Document,
    namespace: str = "default",
    queue: str = "batch",
    priority: int = 0,
    reserved_in: str | None = None,
    flavor: str = "default",
    checks: Mapping[str, str] | None = None,
    version: str = _NEWEST,
) -> Document:
    """Build a Workload. It waits unless it has quota in the ClusterQueue `reserved_in` and all its checks are Ready."""
    spec = {"podSets": list(pod_sets or [pod_set()]), "queueName": queue, "priority": priority}
    document = _kueue(version, "Workload", {"name": name, "namespace": namespace}, spec)
    status: Document = {}
    if checks:
        status["admissionChecks"] = [
            {"name": check, "state": state, "message": "", "lastTransitionTime": _LONG_AGO}
            for check, state in checks.items()
        ]
    if reserved_in:
        assignments = [_assignment(usage, flavor) for usage in convert(document, kueue.Workload).usage()]
        status["admission"] = {"clusterQueue": reserved_in, "podSetAssignments": assignments}
        ready = all(state == kueue.READY for state in (checks or {}).values())
        status["conditions"] = [_true(kind) for kind in ("QuotaReserved", *["Admitted"] * ready)]
    return document | {"status": status}


def resource_flavor(
    name: str = "default", *, labels: Mapping[str, str] | None = None, version: str = _NEWEST, **spec: object
) -> Document:
    """Build a flavor for the nodes with these labels. Other keywords are fields of its spec, spelt as in YAML."""
    return _kueue(version, "ResourceFlavor", {"name": name}, {"nodeLabels": dict(labels or {}), **spec})


def cluster_queue(
    name: str = "batch",
    quota: Mapping[str, Quantities] | None = None,
    *,
    cohort: str | None = None,
    checks: Iterable[str] = (),
    version: str = _NEWEST,
) -> Document:
    """Build a queue for all namespaces, with `quota` by flavor. Flavors with the same resources are one group."""
    groups: dict[tuple[str, ...], list[Document]] = {}
    for flavor, quantities in (quota or {}).items():
        nominal = dict(sorted(amounts(**quantities).items()))
        resources = [{"name": resource, "nominalQuota": amount} for resource, amount in nominal.items()]
        groups.setdefault(tuple(nominal), []).append({"name": flavor, "resources": resources})
    spec: Document = {
        "namespaceSelector": {},
        "resourceGroups": [{"coveredResources": list(key), "flavors": flavors} for key, flavors in groups.items()],
    }
    if cohort:
        spec["cohort" if version == "v1beta1" else "cohortName"] = cohort
    if rules := [{"name": check} for check in checks]:
        spec["admissionChecksStrategy"] = {"admissionChecks": rules}
    return _kueue(version, "ClusterQueue", {"name": name}, spec)


def local_queue(
    name: str = "batch", cluster_queue: str = "batch", *, namespace: str = "default", version: str = _NEWEST
) -> Document:
    return _kueue(version, "LocalQueue", {"name": name, "namespace": namespace}, {"clusterQueue": cluster_queue})


def reservation(
    name: str = "reserved",
    *containers: Document,
    owners: Mapping[str, str] | None = None,
    on: str | None = None,
    **fields: Any,
) -> Document:
    """Build a Reservation for the pods with the labels `owners`. It is Pending, or Available on the node `on`."""
    pod = pod_document(name, *containers, **fields)
    spec = {"template": _template(pod), "owners": [{"labelSelector": {"matchLabels": dict(owners or {})}}]}
    status: Document = {"phase": "Pending"}
    if on:
        status = {"phase": "Available", "nodeName": on, "allocatable": _quantities(pod_requests(convert(pod, Pod)))}
    return {**RESERVATION.type_meta, "metadata": {"name": name}, "spec": spec, "status": status}


def _kueue(version: str, kind: str, metadata: Document, spec: Document) -> Document:
    return {"apiVersion": f"{kueue.GROUP}/{version}", "kind": kind, "metadata": metadata, "spec": spec}


def _template(pod: Document) -> Document:
    return {"metadata": {key: pod["metadata"][key] for key in ("labels", "annotations")}, "spec": pod["spec"]}


def _assignment(usage: kueue.PodSetUsage, flavor: str) -> Document:
    flavors = dict.fromkeys(usage.requests, flavor)
    return {"name": usage.name, "count": usage.count, "flavors": flavors, "resourceUsage": _quantities(usage.total)}


def _quantities(integers: Mapping[str, int]) -> dict[str, str]:
    return {resource: f"{amount}m" if resource == CPU else str(amount) for resource, amount in integers.items()}


def _true(kind: str) -> Document:
    return {"type": kind, "status": "True", "reason": kind, "message": "", "lastTransitionTime": _LONG_AGO}
