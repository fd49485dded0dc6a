"""Reads the file that `koordlet requests` and `koordlet fit` are given."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, BinaryIO

from msgspec.structs import replace

from koordlet.api import reservations
from koordlet.api.errors import InputError
from koordlet.api.gangs import application_id
from koordlet.api.kinds import PROFILE
from koordlet.api.objects import Amounts, PartialObject, Resources, convert
from koordlet.manifests.parsing import MAX_DEPTH, shown, text_of, tidy
from koordlet.manifests.reader import Item, read_documents, unwrap
from koordlet.profiles import preview
from koordlet.profiles.faults import first_fault
from koordlet.queues.defaulting import RuntimeClass
from koordlet.queues.objects import kueue
from koordlet.queues.objects.templates import PlannedPod, TemplateContainer
from koordlet.queues.objects.trainer import RuntimeKey, TrainingRuntime
from koordlet.queues.pod_sets import PlannedPodSet
from koordlet.queues.submitted.controllers import check_resource_keys, job_metadata
from koordlet.queues.submitted.counting import QUEUE_NAME, count_pods, is_known
from koordlet.queues.submitted.owner import FindRuntime, Owner
from koordlet.queues.submitted.pod_groups import complete_pod_groups
from koordlet.queues.submitted.submission import Submission, SubmittedObject
from koordlet.queues.submitted.task_groups import GROUP_NAME, task_groups

_Gangs = dict[tuple[str, str], Counter[str]]  # by namespace and application, the places left in each task group

_NO_TEMPLATE = "it has no pod template with spec.containers; check spelling and indentation"


def read_submission(file: BinaryIO, namespace: str, in_cluster: FindRuntime) -> Submission:
    """Read the objects that bear on pods, and skip the others. Those that name no namespace are in `namespace`."""
    submission = Submission()
    runtimes: dict[RuntimeKey, TrainingRuntime] = {}
    owners = []
    for item in unwrap(read_documents(file), lambda item: "items" in item.document, MAX_DEPTH):
        if item.problem:
            raise InputError(f"{item.place}: {item.problem}")
        with _errors_of(item):
            document = _with_names(tidy(item.document), namespace)
            known = item.kind if is_known(item.kind, text_of(document.get("apiVersion"))) else ""
            check_resource_keys(document)
            if not _add_setting(submission, runtimes, known, document):
                owners.append((item, known, document))
    gangs: _Gangs = {}
    for item, known, document in owners:  # only now, as a TrainJob may come before its runtime
        with _errors_of(item):
            metadata = convert(document, PartialObject).metadata
            owner = Owner(item.kind, document, metadata, lambda key: runtimes.get(key) or in_cluster(key))
            obj = _read_object(owner, known, gangs)
        submission.left_out += [f"{obj.title}: {part}" for part in owner.left_out]
        if obj.pod_sets or obj.workload:
            submission.objects.append(obj)
    if not submission.objects:
        why = "".join(f"; {part}" for part in submission.left_out[:1])
        raise InputError(f"it holds no Pod, Workload, Reservation or object with a pod template{why}")
    complete_pod_groups(submission)
    used = {obj.namespace for obj in submission.objects}
    submission.warnings += [
        f"LimitRange {each.metadata.name} applies to nothing: no pod is in its namespace, {each.metadata.namespace}"
        for each in submission.for_admission.limit_ranges
        if each.metadata.namespace not in used
    ]
    return submission


@contextmanager
def _errors_of(item: Item) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        name = text_of(item.document.part("metadata").get("name"))
        raise InputError(f"{item.place}, {shown(f'{item.kind} {name}'.strip())}: {error}") from error


def _with_names(document: dict[str, Any], namespace: str) -> dict[str, Any]:
    own = document.get("metadata", {})
    if not isinstance(own, dict):
        return document
    names = {"name": own.get("name") or own.get("generateName", ""), "namespace": own.get("namespace") or namespace}
    return document | {"metadata": own | names}


def _add_setting(
    submission: Submission, runtimes: dict[RuntimeKey, TrainingRuntime], kind: str, document: Mapping[str, Any]
) -> bool:
    """Keep an object that shapes the pods of others, and return whether it is one."""
    if kind in preview.KINDS:
        submission.for_admission.add(kind, document)
        if kind == PROFILE.name and (fault := first_fault(submission.for_admission.profiles[-1].spec)):
            raise InputError(fault)
    elif kind == "RuntimeClass":
        submission.runtime_classes.append(convert(document, RuntimeClass))
    elif kind == "ResourceFlavor":
        flavor = convert(document, kueue.ResourceFlavor)
        submission.flavors[flavor.metadata.name] = flavor
    elif kind in ("TrainingRuntime", "ClusterTrainingRuntime"):
        runtime = convert(document, TrainingRuntime)
        runtimes[runtime.metadata.namespace if kind == "TrainingRuntime" else "", runtime.metadata.name] = runtime
    else:
        return False
    return True


def _read_object(owner: Owner, known: str, gangs: _Gangs) -> SubmittedObject:
    metadata = owner.metadata
    where = "" if known == "Reservation" else f"{metadata.namespace}/"
    queue = job_metadata(owner).labels.get(QUEUE_NAME, "")
    obj = SubmittedObject(f"{owner.kind}/{where}{metadata.name}", metadata.namespace, queue)
    if known == "Workload":
        workload = owner.read(kueue.Workload)
        if not workload.spec.pod_sets:
            raise InputError(_NO_TEMPLATE)
        return replace(obj, workload=workload, queue=workload.spec.queue_name)
    pod_sets = [PlannedPodSet("main", 1, owner.read(PlannedPod))] if known == "Pod" else count_pods(owner)
    if not pod_sets and known not in ("", "AppWrapper"):
        raise InputError(_NO_TEMPLATE)
    if known == "Reservation":
        reservation = owner.read(reservations.Reservation)
        reserved = tuple(_reserved(each, reservation) for each in pod_sets)
        return replace(obj, pod_sets=reserved, final=True, placed=reservation.active)
    if gang := next(filter(None, (task_groups(planned.pod) for planned in pod_sets)), None):
        application = application_id(pod_sets[0].pod.metadata, metadata.namespace)
        repeated = application and (obj.namespace, application) in gangs  # every member declares the whole gang
        places = Counter({group.name: group.count for group in gang})
        if application:
            places = gangs.setdefault((obj.namespace, application), places)
        owner.left_out.extend(_beyond_the_gang(pod_sets, places))
        return replace(obj, pod_sets=() if repeated else tuple(gang), application=application)
    stored = known == "Pod" and bool(metadata.creation_timestamp)
    placed = stored and bool(pod_sets[0].pod.spec.node_name)
    return replace(obj, pod_sets=tuple(pod_sets), final=stored, stored=stored, placed=placed)


def _reserved(planned: PlannedPodSet, reservation: reservations.Reservation) -> PlannedPodSet:
    """Give a Reservation's pod set the requests of its reserve pod, keeping the template's constraints."""
    [whole] = reservations.reserve_pod(reservation).spec.containers
    only = (TemplateContainer(whole.name, whole.resources),)
    spec = replace(planned.pod.spec, containers=only, init_containers=(), overhead=Amounts(), resources=Resources())
    return replace(planned, pod=replace(planned.pod, spec=spec))


def _beyond_the_gang(pod_sets: list[PlannedPodSet], places: Counter[str]) -> Iterator[str]:
    for planned in pod_sets:
        group = planned.pod.metadata.annotations.get(GROUP_NAME, "")
        if (beyond := planned.count - places[group]) > 0:
            yield f"only its task groups are counted, which leaves out {beyond} of its pods"
        places[group] = max(-beyond, 0)
