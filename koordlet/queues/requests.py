"""`koordlet requests`: what each pod set in a file asks for."""

from collections.abc import Iterator, Mapping

from msgspec import Struct

from koordlet.api.accounting import pod_requests
from koordlet.api.names import CPU, MEMORY
from koordlet.api.quantity import show_bytes
from koordlet.profiles.surroundings import Surroundings
from koordlet.queues.defaulting import Defaults, as_created, as_queued
from koordlet.queues.objects.templates import PlannedPod
from koordlet.queues.pod_sets import PlannedPodSet
from koordlet.queues.pod_warnings import pod_warnings
from koordlet.queues.profiled import profiled
from koordlet.queues.submitted.submission import Submission
from koordlet.queues.submitted.task_groups import as_its_scheduler_counts


class PodSetRequests(Struct, frozen=True):
    name: str
    count: int
    requests: Mapping[str, int]  # of one pod


def effective_requests(submission: Submission) -> tuple[list[PodSetRequests], list[str]]:
    """Return the pod sets in the order of the file, and warnings."""
    rows, warnings = [], [*submission.left_out, *submission.warnings]
    in_file = Defaults.of(submission.for_admission.limit_ranges, submission.runtime_classes)
    installed = submission.for_admission.as_installed({obj.namespace for obj in submission.objects})
    for obj in submission.objects:
        defaults, around = (Defaults(), Surroundings()) if obj.final else (in_file, installed)
        if workload := obj.workload:
            pods = [as_created(pod_set.template.pod(obj.namespace), defaults) for pod_set in workload.spec.pod_sets]
            counted = [(each.name, each.count, each.requests) for each in as_queued(workload, defaults).usage()]
        else:
            pods, counted = [], []
            for each in obj.pod_sets:
                pod, remarks = profiled(as_created(each.pod, defaults), around)
                pods.append(pod)
                counted.append((each.name, each.count, _charged(each, pod)))
                warnings += [f"{submission.name_of(obj, each.name)}: {note}" for note in (*_notes(each, pod), *remarks)]
        for pod, (pod_set, count, requests) in zip(pods, counted, strict=True):
            name = submission.name_of(obj, pod_set)
            rows.append(PodSetRequests(name, count, dict(sorted(requests.items()))))
            if not obj.final:
                warnings += [f"{name}: {warning}" for warning in pod_warnings(pod, defaults)]
    return rows, warnings


def _charged(planned: PlannedPodSet, created: PlannedPod) -> Mapping[str, int]:
    requests = pod_requests(as_its_scheduler_counts(created))
    if _is_moved(created) or not (planned.uncharged_bytes or planned.overcharged_millicores):
        return requests
    return requests | {
        CPU: requests[CPU] + planned.overcharged_millicores,
        MEMORY: max(requests[MEMORY] - planned.uncharged_bytes, 0),
    }


def _is_moved(created: PlannedPod) -> bool:
    """Return whether a profile took its native resources, which are all that Kueue charges otherwise than the pod."""
    return not any(CPU in each.resources.requests for each in created.spec.containers)


def _notes(planned: PlannedPodSet, created: PlannedPod) -> Iterator[str]:
    if planned.on_each_node:
        yield "it is counted as one pod, and not as one on each node"
    if planned.uncharged_bytes and not _is_moved(created):
        more = show_bytes(planned.uncharged_bytes)
        yield f"this is the memory that Kueue charges. Each pod requests {more} more, which `fit` counts"
