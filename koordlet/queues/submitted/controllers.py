"""The pod templates in a Job, a Deployment or any other object, and how many pods each stands for."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from koordlet.api.errors import InputError, quoted
from koordlet.api.objects import T, Wire, convert
from koordlet.queues.objects.kueue import Count
from koordlet.queues.objects.templates import Template, TemplateMetadata
from koordlet.queues.pod_sets import PlannedPodSet
from koordlet.queues.submitted.owner import Owner

MIN_PARALLELISM = "kueue.x-k8s.io/job-min-parallelism"
_RESOURCE_KEYS = frozenset(("requests", "limits", "claims"))


class _Scale(Wire, frozen=True):
    """The fields by which built-in controllers, JobSet, Kubeflow and Volcano multiply a template."""

    replicas: Count = 1
    parallelism: Count = 1
    completions: Count | None = None
    completion_mode: str = ""


class _JobStatus(Wire, frozen=True):
    succeeded: Count = 0
    completed_indexes: str = ""
    failed_indexes: str = ""


class _JobTemplate(Wire, frozen=True):
    metadata: TemplateMetadata = TemplateMetadata()


class _CronJobSpec(Wire, frozen=True):
    job_template: _JobTemplate = _JobTemplate()


class _CronJob(Wire, frozen=True):
    spec: _CronJobSpec = _CronJobSpec()


class JobsDone(Wire, frozen=True):
    """How many Jobs of one name have succeeded, in a JobSet or a TrainJob."""

    name: str = ""
    succeeded: Count = 0


class _JobSetStatus(Wire, frozen=True):
    replicated_jobs_status: tuple[JobsDone, ...] = ()


class _Progress(Struct, frozen=True):
    job: _JobStatus
    jobs: Mapping[str, int]  # how many have succeeded, by name


def unfinished(jobs: int, succeeded: int) -> int:
    """As in Kueue, a status that counts more Jobs than exist frees nothing."""
    return jobs - succeeded if succeeded <= jobs else jobs


def template_pod_sets(owner: Owner) -> Iterator[PlannedPodSet]:
    kind, status = owner.kind, owner.document.get("status", {})
    job = _read(status if kind == "Job" else {}, _JobStatus, "status")
    jobs = _read(status if kind == "JobSet" else {}, _JobSetStatus, "status").replicated_jobs_status
    progress = _Progress(job, {each.name: each.succeeded for each in jobs})
    body = {key: value for key, value in owner.document.items() if key not in ("metadata", "status")}
    minimum = _min_parallelism(job_metadata(owner)) if kind in ("Job", "CronJob") else None
    for name, count, template in _templates(body, "", "main", progress):
        yield replace(owner.pod_set(name, count, template), min_count=minimum, on_each_node=kind == "DaemonSet")


def job_metadata(owner: Owner) -> TemplateMetadata:
    """Return the labels and annotations that Kueue reads. A CronJob has them in its Jobs' template."""
    own = TemplateMetadata(owner.metadata.labels, owner.metadata.annotations)
    if owner.kind != "CronJob":
        return own
    inner = owner.read(_CronJob).spec.job_template.metadata
    return own.updated(inner.labels, inner.annotations)


def check_resource_keys(value: object, place: str = "") -> None:
    """Reject `request:` for `requests:`, or a line indented too little, which would read as asking for nothing."""
    if isinstance(value, list):
        for i, item in enumerate(value):
            check_resource_keys(item, f"{place}[{i}]")
    elif isinstance(value, dict):
        if unknown := _misplaced_keys(value, place):
            raise InputError(f"{place[1:]}: unknown key {quoted(unknown[0])}; check spelling and indentation")
        main, init = value.get("containers"), value.get("initContainers", [])
        if isinstance(main, list) and isinstance(init, list):
            names = Counter(str(each["name"]) for each in (*main, *init) if isinstance(each, dict) and "name" in each)
            for name in (name for name, count in names.items() if count > 1):
                raise InputError(f"{place[1:]}: two containers are named {quoted(name)}")
        for key, item in value.items():
            check_resource_keys(item, f"{place}.{key}")


def _misplaced_keys(part: Mapping[str, Any], place: str) -> list[str]:
    if place.endswith((".resourcesPerNode", ".autoscalerOptions.resources")):
        return [key for key in part if key not in _RESOURCE_KEYS]
    if not re.search(r"\.(containers|initContainers|sidecars)\[\d+\]$", place):
        return []
    resources = part["resources"] if isinstance(part.get("resources"), dict) else {}
    inner = [f"resources.{key}" for key in resources if key not in _RESOURCE_KEYS]
    return [key for key in part if key in _RESOURCE_KEYS or key == "resource"] + inner


def _templates(part: Mapping[str, Any], place: str, name: str, done: _Progress) -> Iterator[tuple[str, int, Template]]:
    for key, value in part.items():
        inner = f"{place}.{key}".lstrip(".")
        if key == "template" and _is_pod_template(value):
            scale, template = _read(part, _Scale, place), _read(value, Template, inner)
            if part.get("volumeClaimTemplates"):
                template = template.with_claim()
            yield name, scale.replicas * _running(scale, done.job), template
        elif isinstance(value, dict):
            named = name if key in ("spec", "template", "jobTemplate") else key.lower()
            for found, count, template in _templates(value, inner, named, done):
                # A JobSet's `template` is a Job's, and its `replicas` count Jobs.
                if key == "template":
                    yield (
                        found,
                        count * unfinished(_read(part, _Scale, place).replicas, done.jobs.get(name, 0)),
                        template,
                    )
                else:
                    yield found, count, template
        elif isinstance(value, list):
            for i, item in enumerate(value):
                if isinstance(item, dict):
                    named = str(item.get("name") or f"{key}-{i}")
                    yield from _templates(item, f"{inner}[{i}]", named, done)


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


def _min_parallelism(metadata: TemplateMetadata) -> int | None:
    text = metadata.annotations.get(MIN_PARALLELISM)
    if text is not None and not re.fullmatch("[0-9]{1,10}", text):
        raise InputError(f"annotation {MIN_PARALLELISM}: {quoted(text)} is not a count")
    return None if text is None else int(text)


def _read(part: object, kind: type[T], place: str) -> T:
    try:
        return convert(part, kind)
    except InputError as error:
        raise InputError(f"{place}: {error}".removeprefix(": ")) from error
