"""Kueue's groups of plain pods, which are admitted whole although a file may hold only some of them."""

import re
from collections import defaultdict

from msgspec.structs import replace

from koordlet.api.errors import InputError, quoted
from koordlet.queues.submitted.submission import Submission

_NAME = "kueue.x-k8s.io/pod-group-name"
_TOTAL_COUNT = "kueue.x-k8s.io/pod-group-total-count"
_FAST_ADMISSION = "kueue.x-k8s.io/pod-group-fast-admission"


def complete_pod_groups(submission: Submission) -> None:
    """Count the missing pods like the first where Kueue does so, and otherwise name them as left out."""
    groups: dict[tuple[str, str], list[int]] = defaultdict(list)
    for i, obj in enumerate(submission.objects):
        if obj.title.startswith("Pod/") and not obj.application:
            own = obj.pod_sets[0].pod.metadata
            if name := own.labels.get(_NAME) or own.annotations.get(_NAME):
                groups[obj.namespace, name].append(i)
    for (_, name), members in groups.items():
        first = submission.objects[members[0]]
        annotations = first.pod_sets[0].pod.metadata.annotations
        if not re.fullmatch("[0-9]{1,10}", total := annotations.get(_TOTAL_COUNT, "1")):
            raise InputError(f"{first.title}: annotation {_TOTAL_COUNT}: {quoted(total)} is not a count")
        missing = int(total) - len(members)
        if missing <= 0 or first.placed:
            continue
        if annotations.get(_FAST_ADMISSION) == "true":
            submission.objects[members[0]] = replace(first, pod_sets=(replace(first.pod_sets[0], count=1 + missing),))
        else:
            submission.left_out.append(
                f"{first.title}: {missing} of the {total} pods of group {name} are not in the file"
            )
