"""The pod templates in a Job, a Deployment or any other object, and how many pods each stands for."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from koordlet.api.errors import InputError, quoted
from koordlet.api.objects import Metadata, OwnerReference, Present, T, Wire, convert
from koordlet.queues.objects.kueue import Count
from koordlet.queues.objects.templates import Template, Volume
from koordlet.queues.pod_sets import PlannedPodSet

MIN_PARALLELISM = "kueue.x-k8s.io/job-min-parallelism"
_RESOURCE_KEYS = frozenset(("requests", "limits", "claims"))


class _Scale(Wire, frozen=True):
    """The fields by which built-in controllers, JobSet, Kubeflow, KubeRay and Volcano multiply a template."""

    replicas: Count = 1
    num_of_hosts: Count = 1
    parallelism: Count = 1
    completions: Count | None = None
    completion_mode: str = ""


class _JobStatus(Wire, frozen=True):
    succeeded: Count = 0
    completed_indexes: str = ""
    failed_indexes: str = ""


def template_pod_sets(document: Mapping[str, Any], kind: str, metadata: Metadata) -> list[PlannedPodSet]:
    owners = (OwnerReference(kind, metadata.name, metadata.uid),)
    status = _read(document.get("status", {}), _JobStatus, "status") if kind == "Job" else _JobStatus()
    body = {key: value for key, value in document.items() if key not in ("metadata", "status")}
    found = list(_templates(body, "", "main", status))
    minimum = _min_parallelism(metadata) if kind == "Job" else None
    return [PlannedPodSet(name, count, each.pod(metadata.namespace, owners), minimum) for name, count, each in found]


def check_resource_keys(value: object, place: str = "") -> None:
    """Reject `request:` for `requests:`, or a line indented too little, which would read as asking for nothing."""
    if isinstance(value, list):
        for i, item in enumerate(value):
            check_resource_keys(item, f"{place}[{i}]")
    elif isinstance(value, dict):
        if re.search(r"\.(containers|initContainers)\[\d+\]$", place) and (unknown := _misplaced_keys(value)):
            raise InputError(f"{place[1:]}: unknown key {quoted(unknown[0])}; check spelling and indentation")
        main, init = value.get("containers"), value.get("initContainers", [])
        if isinstance(main, list) and isinstance(init, list):
            names = Counter(str(each["name"]) for each in (*main, *init) if isinstance(each, dict) and "name" in each)
            for name in (name for name, count in names.items() if count > 1):
                raise InputError(f"{place[1:]}: two containers are named {quoted(name)}")
        for key, item in value.items():
            check_resource_keys(item, f"{place}.{key}")


def _misplaced_keys(container: Mapping[str, Any]) -> list[str]:
    resources = container["resources"] if isinstance(container.get("resources"), dict) else {}
    inner = [f"resources.{key}" for key in resources if key not in _RESOURCE_KEYS]
    return [key for key in container if key in _RESOURCE_KEYS or key == "resource"] + inner


def _templates(part: Mapping[str, Any], place: str, name: str, job: _JobStatus) -> Iterator[tuple[str, int, Template]]:
    for key, value in part.items():
        inner = f"{place}.{key}".lstrip(".")
        if key == "template" and _is_pod_template(value):
            scale, template = _read(part, _Scale, place), _read(value, Template, inner)
            if part.get("volumeClaimTemplates"):
                template = replace(template, spec=replace(template.spec, volumes=(Volume(Present()),)))
            yield name, scale.replicas * scale.num_of_hosts * _running(scale, job), template
        elif isinstance(value, dict):
            named = name if key in ("spec", "template", "jobTemplate") else key.removesuffix("GroupSpec").lower()
            for found, count, template in _templates(value, inner, named, job):
                # A JobSet's `template` is a Job's, and its `replicas` count Jobs.
                yield found, count * (_read(part, _Scale, place).replicas if key == "template" else 1), template
        elif isinstance(value, list):
            for i, item in enumerate(value):
                if isinstance(item, dict):
                    named = str(item.get("name") or item.get("groupName") or f"{key}-{i}")
                    yield from _templates(item, f"{inner}[{i}]", named, job)


def _is_pod_template(value: object) -> bool:
    return isinstance(value, dict) and isinstance(value.get("spec"), dict) and "containers" in value["spec"]


def _running(scale: _Scale, status: _JobStatus) -> int:
    """Count the pods that a Job still runs at once. As in Kueue, a Job of one pod keeps its room to the end."""
    completions = scale.parallelism if scale.completions is None else scale.completions
    done = status.succeeded
    if scale.completion_mode == "Indexed":
        done = _count_indexes(status.completed_indexes) + _count_indexes(status.failed_indexes)
    return min(scale.parallelism, max(completions - done, 0) if scale.parallelism > 1 else completions)


def _count_indexes(text: str) -> int:
    """Count the indexes in a list such as `1,3-5`."""
    count = 0
    for part in filter(None, text.split(",")):
        span = re.fullmatch(r"([0-9]{1,10})(?:-([0-9]{1,10}))?", part)
        if not span:
            raise InputError(f"status: {quoted(text)} is not a list of indexes such as 1,3-5")
        count += max(int(span[2] or span[1]) - int(span[1]) + 1, 0)
    return count


def _min_parallelism(metadata: Metadata) -> int | None:
    text = metadata.annotations.get(MIN_PARALLELISM)
    if text is not None and not re.fullmatch("[0-9]{1,10}", text):
        raise InputError(f"annotation {MIN_PARALLELISM}: {quoted(text)} is not a count")
    return None if text is None else int(text)


def _read(part: object, kind: type[T], place: str) -> T:
    try:
        return convert(part, kind)
    except InputError as error:
        raise InputError(f"{place}: {error}".removeprefix(": ")) from error
