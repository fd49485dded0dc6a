"""Reads the file that `koordlet requests` and `koordlet fit` are given."""

from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

from msgspec.structs import replace

from koordlet.api import reservations
from koordlet.api.errors import InputError, quoted
from koordlet.api.gangs import application_id
from koordlet.api.kinds import RESERVATION
from koordlet.api.objects import Amounts, PartialObject, Resources, convert
from koordlet.manifests.parsing import MAX_DEPTH, shown, text_of, tidy
from koordlet.manifests.reader import read_documents, unwrap
from koordlet.queues import kinds
from koordlet.queues.defaulting import LimitRange, RuntimeClass
from koordlet.queues.objects import kueue
from koordlet.queues.objects.templates import PlannedPod, TemplateContainer
from koordlet.queues.pod_sets import PlannedPodSet
from koordlet.queues.submitted.controllers import check_resource_keys, template_pod_sets
from koordlet.queues.submitted.submission import Submission, SubmittedObject
from koordlet.queues.submitted.task_groups import GROUP_NAME, task_groups

QUEUE_NAME = "kueue.x-k8s.io/queue-name"

_KUEUE = tuple(f"{kueue.GROUP}/{version}" for version in kueue.VERSIONS)
_API_VERSIONS = {
    **dict.fromkeys(("PodTemplate", "ReplicationController"), ("v1",)),
    **dict.fromkeys(("Job", "CronJob"), ("batch/v1",)),
    **dict.fromkeys(("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet"), ("apps/v1",)),
    **dict.fromkeys(("Workload", "ResourceFlavor"), _KUEUE),
    **{kind.name: (kind.api_version,) for kind in (kinds.POD, kinds.LIMIT_RANGE, kinds.RUNTIME_CLASS, RESERVATION)},
}


def read_submission(file: BinaryIO, namespace: str) -> Submission:
    """Read the objects that bear on pods, and skip the others. Those that name no namespace are in `namespace`."""
    submission = Submission()
    for item in unwrap(read_documents(file), lambda item: "items" in item.document, MAX_DEPTH):
        if item.problem:
            raise InputError(f"{item.place}: {item.problem}")
        try:
            _add(submission, item.kind, tidy(item.document), namespace)
        except InputError as error:
            name = text_of(item.document.part("metadata").get("name"))
            raise InputError(f"{item.place}, {shown(f'{item.kind} {name}'.strip())}: {error}") from error
    if not submission.objects:
        raise InputError("it holds no Pod, Workload, Reservation or object with a pod template")
    used = {obj.namespace for obj in submission.objects}
    submission.warnings += [
        f"LimitRange {each.metadata.name} applies to nothing: no pod is in its namespace, {each.metadata.namespace}"
        for each in submission.limit_ranges
        if each.metadata.namespace not in used
    ]
    return submission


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
        obj = _read_object(kind, known, document, submission.warnings)
        gang = obj.namespace, obj.application
        if obj.application and any((each.namespace, each.application) == gang for each in submission.objects):
            return  # every member declares the whole gang
        if obj.pod_sets or (obj.workload and obj.workload.spec.pod_sets):
            submission.objects.append(obj)
        elif known:
            raise InputError("it has no pod template with spec.containers; check spelling and indentation")
        elif _mentions_containers(document.get("spec")):
            submission.warnings.append(f"{obj.title} is not counted: its containers are in no `template`")


def _is_known(kind: str, api_version: str) -> bool:
    """Return whether this is a kind that we know, and not a namesake such as Volcano's Job, whose group has a dot."""
    if meant := next((name for name in _API_VERSIONS if name != kind and name.lower() == kind.lower()), None):
        raise InputError(f"did you mean kind {meant}?")
    known = _API_VERSIONS.get(kind, ())
    if not known or api_version in ("", *known):
        return bool(known)
    group = api_version.rpartition("/")[0]
    if "." in group and group != known[0].rpartition("/")[0]:
        return False
    raise InputError(f"unknown API version {quoted(api_version)}; a {kind} is read as {' or '.join(known)}")


def _read_object(kind: str, known: str, document: Mapping[str, Any], warnings: list[str]) -> SubmittedObject:
    metadata = convert(document, PartialObject).metadata
    where = "" if known == "Reservation" else f"{metadata.namespace}/"
    obj = SubmittedObject(f"{kind}/{where}{metadata.name}", metadata.namespace, metadata.labels.get(QUEUE_NAME, ""))
    if known == "Workload":
        workload = convert(document, kueue.Workload)
        return replace(obj, workload=workload, queue=workload.spec.queue_name)
    if known == "Pod":
        pod_sets = [PlannedPodSet("main", 1, convert(document, PlannedPod))]
    else:
        pod_sets = template_pod_sets(document, kind, metadata)
    if known == "Reservation":
        placed = convert(document, reservations.Reservation).active
        return replace(obj, pod_sets=tuple(_reserved(each, document) for each in pod_sets), final=True, placed=placed)
    if known == "DaemonSet":
        warnings.append(f"{obj.title} is counted as one pod, and not as one on each node")
    if gang := next(filter(None, (task_groups(planned.pod) for planned in pod_sets)), None):
        warnings += _beyond_the_gang(obj.title, pod_sets, gang)
        application = application_id(pod_sets[0].pod.metadata, metadata.namespace)
        return replace(obj, pod_sets=tuple(gang), application=application)
    stored = known == "Pod" and bool(metadata.creation_timestamp)
    placed = stored and bool(pod_sets[0].pod.spec.node_name)
    return replace(obj, pod_sets=tuple(pod_sets), final=stored, stored=stored, placed=placed)


def _reserved(planned: PlannedPodSet, document: Mapping[str, Any]) -> PlannedPodSet:
    """Give a Reservation's pod set the requests of its reserve pod, keeping the template's constraints."""
    [whole] = reservations.reserve_pod(convert(document, reservations.Reservation)).spec.containers
    only = (TemplateContainer(whole.name, whole.resources),)
    spec = replace(planned.pod.spec, containers=only, init_containers=(), overhead=Amounts(), resources=Resources())
    return replace(planned, pod=replace(planned.pod, spec=spec))


def _beyond_the_gang(title: str, pod_sets: list[PlannedPodSet], gang: list[PlannedPodSet]) -> Iterator[str]:
    members = {group.name: group.count for group in gang}
    for planned in pod_sets:
        beyond = planned.count - members.get(planned.pod.metadata.annotations.get(GROUP_NAME, ""), 0)
        if beyond > 0:
            yield f"{title}: only its task groups are counted, which leaves out {beyond} of its pods"


def _mentions_containers(value: object) -> bool:
    if isinstance(value, dict):
        return isinstance(value.get("containers"), list) or any(map(_mentions_containers, value.values()))
    return isinstance(value, list) and any(map(_mentions_containers, value))
