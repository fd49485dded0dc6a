"""`koordlet requests`: what each pod set in a file asks for."""

from collections.abc import Mapping

from msgspec import Struct

from koordlet.api.accounting import pod_requests
from koordlet.queues.defaulting import Defaults, as_created, as_queued
from koordlet.queues.pod_warnings import pod_warnings
from koordlet.queues.submitted.submission import Submission
from koordlet.queues.submitted.task_groups import as_its_scheduler_counts


class PodSetRequests(Struct, frozen=True):
    name: str
    count: int
    requests: Mapping[str, int]  # of one pod


def effective_requests(submission: Submission) -> tuple[list[PodSetRequests], list[str]]:
    """Return the pod sets in the order of the file, and warnings."""
    rows, warnings = [], list(submission.warnings)
    for obj in submission.objects:
        defaults = Defaults() if obj.final else Defaults(submission.limit_ranges, submission.runtime_classes)
        if workload := obj.workload:
            pods = [pod_set.template.pod(obj.namespace) for pod_set in workload.spec.pod_sets]
            counted = [(each.name, each.count, each.requests) for each in as_queued(workload, defaults).usage()]
        else:
            pods = [planned.pod for planned in obj.pod_sets]
            counted = [
                (each.name, each.count, pod_requests(as_its_scheduler_counts(as_created(each.pod, defaults))))
                for each in obj.pod_sets
            ]
        for pod, (pod_set, count, requests) in zip(pods, counted, strict=True):
            name = submission.name_of(obj, pod_set)
            rows.append(PodSetRequests(name, count, dict(sorted(requests.items()))))
            if not obj.final:
                warnings += [f"{name}: {warning}" for warning in pod_warnings(as_created(pod, defaults), defaults)]
    return rows, warnings
