"""Reads the file that `koordlet requests` and `koordlet fit` are given."""

from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

from msgspec.structs import replace

from koordlet.api import reservations
from koordlet.api.errors import InputError, quoted
from koordlet.api.gangs import application_id
from koordlet.api.objects import Amounts, Metadata, Resources, Wire, convert
from koordlet.manifests.parsing import Map, parse, shown, text_of, tidy
from koordlet.queues.defaulting import LimitRange, RuntimeClass
from koordlet.queues.demands import Demand
from koordlet.queues.objects import kueue
from koordlet.queues.objects.templates import PlannedPod, TemplateContainer
from koordlet.queues.submitted.controllers import check_resource_keys, template_demands
from koordlet.queues.submitted.subjects import Subject, Submission
from koordlet.queues.submitted.task_groups import GROUP_NAME, task_groups

MAX_FILE_BYTES = 16 * 1024 * 1024
QUEUE_NAME = "kueue.x-k8s.io/queue-name"

_KUEUE = tuple(f"{kueue.GROUP}/{version}" for version in kueue.VERSIONS)
_API_VERSIONS = {
    **dict.fromkeys(("Pod", "PodTemplate", "ReplicationController", "LimitRange"), ("v1",)),
    **dict.fromkeys(("Job", "CronJob"), ("batch/v1",)),
    **dict.fromkeys(("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet"), ("apps/v1",)),
    **dict.fromkeys(("Workload", "ResourceFlavor"), _KUEUE),
    "RuntimeClass": ("node.k8s.io/v1",),
    "Reservation": (f"{reservations.GROUP}/{reservations.VERSION}",),
}


class _Named(Wire, frozen=True):
    metadata: Metadata


def read_submission(file: BinaryIO, namespace: str) -> Submission:
    """Objects that name no namespace are in `namespace`. Those that have no bearing on pods are passed over."""
    data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"it is larger than {MAX_FILE_BYTES // 1024**2} MiB")
    submission = Submission()
    for i, document in enumerate(parse(data), 1):
        for place, kind, item in _objects(document, f"document {i}", ""):
            try:
                _add(submission, kind, tidy(item), namespace)
            except InputError as error:
                name = text_of(item["metadata"].get("name")) if isinstance(item.get("metadata"), Map) else ""
                raise InputError(f"{place}, {shown(f'{kind} {name}'.strip())}: {error}") from error
    if not submission.subjects:
        raise InputError("it holds no Pod, Workload, Reservation or object with a pod template")
    used = {subject.namespace for subject in submission.subjects}
    submission.warnings += [
        f"LimitRange {each.metadata.name} applies to nothing: no pod is in its namespace, {each.metadata.namespace}"
        for each in submission.limit_ranges
        if each.metadata.namespace not in used
    ]
    return submission


def _objects(document: Any, place: str, listed_kind: str) -> Iterator[tuple[str, str, Map]]:
    if document is None or document == {}:
        return
    if not isinstance(document, Map):
        raise InputError(f"{place}: expected an object with a kind and metadata")
    if document.duplicates:
        hint = ". Is a `---` line missing between two objects?" if "kind" in document.duplicates else ""
        raise InputError(f"{place}: duplicate key {quoted(document.duplicates[0])}{hint}")
    kind = text_of(document.get("kind")) or listed_kind
    if not kind:
        raise InputError(f"{place}: kind is missing")
    if not (kind.endswith("List") and "items" in document):
        yield place, kind, document
    elif isinstance(items := document["items"] or [], list):
        for i, item in enumerate(items):
            yield from _objects(item, f"{place}, items[{i}]", kind.removesuffix("List"))
    else:
        raise InputError(f"{place}: items: expected a list")


def _add(submission: Submission, kind: str, document: dict[str, Any], namespace: str) -> None:
    known = kind if _is_known(kind, text_of(document.get("apiVersion"))) else ""
    own = document.get("metadata", {})
    if isinstance(own, dict):
        names = {"name": own.get("name") or own.get("generateName", ""), "namespace": own.get("namespace") or namespace}
        document["metadata"] = own | names
    if known == "LimitRange":
        submission.limit_ranges.append(convert(document, LimitRange))
    elif known == "RuntimeClass":
        submission.runtime_classes.append(convert(document, RuntimeClass))
    elif known == "ResourceFlavor":
        flavor = convert(document, kueue.ResourceFlavor)
        submission.flavors[flavor.metadata.name] = flavor
    else:
        check_resource_keys(document)
        subject = _subject(kind, known, document, submission.warnings)
        gang = subject.namespace, subject.application
        if subject.application and any((each.namespace, each.application) == gang for each in submission.subjects):
            return  # every member declares the whole gang
        if subject.demands or (subject.workload and subject.workload.spec.pod_sets):
            submission.subjects.append(subject)
        elif known:
            raise InputError("it has no pod template with spec.containers; check spelling and indentation")
        elif _mentions_containers(document.get("spec")):
            submission.warnings.append(f"{subject.title} is not counted: its containers are in no `template`")


def _is_known(kind: str, api_version: str) -> bool:
    """False for another project's kind of the same name, such as Volcano's Job. Such groups have a dot."""
    if meant := next((name for name in _API_VERSIONS if name != kind and name.lower() == kind.lower()), None):
        raise InputError(f"did you mean kind {meant}?")
    known = _API_VERSIONS.get(kind, ())
    if not known or api_version in ("", *known):
        return bool(known)
    group = api_version.rpartition("/")[0]
    if "." in group and group != known[0].rpartition("/")[0]:
        return False
    raise InputError(f"unknown API version {quoted(api_version)}; a {kind} is read as {' or '.join(known)}")


def _subject(kind: str, known: str, document: Mapping[str, Any], warnings: list[str]) -> Subject:
    metadata = convert(document, _Named).metadata
    where = "" if known == "Reservation" else f"{metadata.namespace}/"
    subject = Subject(f"{kind}/{where}{metadata.name}", metadata.namespace, metadata.labels.get(QUEUE_NAME, ""))
    if known == "Workload":
        workload = convert(document, kueue.Workload)
        return replace(subject, workload=workload, queue=workload.spec.queue_name)
    if known == "Pod":
        demands = [Demand("main", 1, convert(document, PlannedPod))]
    else:
        demands = template_demands(document, kind, metadata)
    if known == "Reservation":
        placed = convert(document, reservations.Reservation).active
        return replace(subject, demands=tuple(_reserved(each, document) for each in demands), final=True, placed=placed)
    if known == "DaemonSet":
        warnings.append(f"{subject.title} is counted as one pod, and not as one on each node")
    if gang := next(filter(None, (task_groups(demand.pod) for demand in demands)), None):
        warnings += _beyond_the_gang(subject.title, demands, gang)
        application = application_id(demands[0].pod.metadata, metadata.namespace)
        return replace(subject, demands=tuple(gang), application=application)
    stored = known == "Pod" and bool(metadata.creation_timestamp)
    placed = stored and bool(demands[0].pod.spec.node_name)
    return replace(subject, demands=tuple(demands), final=stored, stored=stored, placed=placed)


def _reserved(demand: Demand, document: Mapping[str, Any]) -> Demand:
    """Placed by its template's constraints, with its reserve pod's requests."""
    [whole] = reservations.reserve_pod(convert(document, reservations.Reservation)).spec.containers
    containers = (TemplateContainer(whole.name, whole.resources),)
    spec = replace(
        demand.pod.spec, containers=containers, init_containers=(), overhead=Amounts(), resources=Resources()
    )
    return replace(demand, pod=replace(demand.pod, spec=spec))


def _beyond_the_gang(title: str, demands: list[Demand], gang: list[Demand]) -> Iterator[str]:
    members = {group.name: group.count for group in gang}
    for demand in demands:
        beyond = demand.count - members.get(demand.pod.metadata.annotations.get(GROUP_NAME, ""), 0)
        if beyond > 0:
            yield f"{title}: only its task groups are counted, which leaves out {beyond} of its pods"


def _mentions_containers(value: object) -> bool:
    if isinstance(value, dict):
        return isinstance(value.get("containers"), list) or any(map(_mentions_containers, value.values()))
    return isinstance(value, list) and any(map(_mentions_containers, value))
