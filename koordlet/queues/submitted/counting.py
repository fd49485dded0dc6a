"""Picks the reader for an object's kind, and finds what that reader has not counted."""

import re
from collections.abc import Callable, Iterable, Iterator

from msgspec import Struct

from koordlet.api.errors import InputError, quoted
from koordlet.api.kinds import RESERVATION
from koordlet.manifests.parsing import shown, text_of
from koordlet.profiles import preview
from koordlet.queues import kinds
from koordlet.queues.objects import kueue
from koordlet.queues.objects.templates import Template
from koordlet.queues.objects.trainer import API_VERSION as TRAINER
from koordlet.queues.pod_sets import PlannedPodSet
from koordlet.queues.submitted.controllers import template_pod_sets
from koordlet.queues.submitted.operators import app_wrapper, leader_worker_set, ray, spark, trainer
from koordlet.queues.submitted.owner import Owner

QUEUE_NAME = "kueue.x-k8s.io/queue-name"

# Our readers cover the kinds of these groups that start pods. A chart may put a queue's label on all the others.
_BUILT_IN = re.compile(r"((policy|autoscaling|(networking|rbac\.authorization|resource|storage)\.k8s\.io)/)?v\w+")
_ANYWHERE = ".*"
_RAY_GROUPS = r"(headGroupSpec|workerGroupSpecs\[\d+\])\.template\.spec"
_RAY_JOB = rf"(rayClusterSpec\.{_RAY_GROUPS}|submitterPodTemplate\.spec)"
_SPARK_ROLES = r"(driver|executor)\.template\.spec"
_RAY, _SPARK = ("ray.io/v1", "ray.io/v1alpha1"), ("sparkoperator.k8s.io/v1beta2",)


class _Reader(Struct, frozen=True):
    api_versions: tuple[str, ...]
    read: Callable[[Owner], Iterable[PlannedPodSet]] = template_pod_sets
    pod_specs: str = r".*\.template\.spec"  # a pattern for the places where it looks for containers


_READERS = {
    "Pod": _Reader(("v1",), lambda pod: [pod.pod_set("main", 1, pod.read(Template))], _ANYWHERE),
    **dict.fromkeys(("PodTemplate", "ReplicationController"), _Reader(("v1",))),
    **dict.fromkeys(("Job", "CronJob"), _Reader(("batch/v1",))),
    **dict.fromkeys(("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet"), _Reader(("apps/v1",))),
    "RayCluster": _Reader(_RAY, ray.cluster, rf"spec\.{_RAY_GROUPS}"),
    "RayService": _Reader(_RAY, ray.service, rf"spec\.rayClusterConfig\.{_RAY_GROUPS}"),
    "RayJob": _Reader(_RAY, ray.job, rf"spec\.{_RAY_JOB}"),
    "RayCronJob": _Reader(_RAY, ray.cron_job, rf"spec\.jobTemplate\.{_RAY_JOB}"),
    "LeaderWorkerSet": _Reader(
        ("leaderworkerset.x-k8s.io/v1",),
        leader_worker_set.pod_sets,
        r"spec\.leaderWorkerTemplate\.(leader|worker)Template\.spec",
    ),
    "SparkApplication": _Reader(_SPARK, spark.application, rf"spec\.{_SPARK_ROLES}"),
    "ScheduledSparkApplication": _Reader(_SPARK, spark.scheduled_application, rf"spec\.template\.{_SPARK_ROLES}"),
    "TrainJob": _Reader((TRAINER,), trainer.pod_sets, _ANYWHERE),
    "AppWrapper": _Reader(
        ("workload.codeflare.dev/v1beta2",),
        lambda wrapper: app_wrapper.pod_sets(wrapper, count_pods),
        r"spec\.components\[\d+\]\.template.*",
    ),
}
_OTHERS = (*preview.KINDS.values(), kinds.RUNTIME_CLASS, RESERVATION, *kinds.TRAINING_RUNTIMES)
_API_VERSIONS = {
    **{kind: reader.api_versions for kind, reader in _READERS.items()},
    **dict.fromkeys(("Workload", "ResourceFlavor"), tuple(f"{kueue.GROUP}/{version}" for version in kueue.VERSIONS)),
    **{kind.name: (kind.api_version,) for kind in _OTHERS},
}
_SPELLINGS = {kind.lower(): kind for kind in _API_VERSIONS}


def is_known(kind: str, api_version: str) -> bool:
    """Return whether this is a kind that we know, and not a namesake such as Volcano's Job, whose group has a dot."""
    if (meant := _SPELLINGS.get(kind.lower(), kind)) != kind:
        raise InputError(f"did you mean kind {meant}?")
    known = _API_VERSIONS.get(kind, ())
    if not known or api_version in ("", *known):
        return bool(known)
    group = api_version.rpartition("/")[0]
    if "." in group and group != known[0].rpartition("/")[0]:
        return False
    raise InputError(f"unknown API version {quoted(api_version)}; a {kind} is read as {' or '.join(known)}")


def count_pods(owner: Owner) -> list[PlannedPodSet]:
    """Return an object's pod sets. If it seems to start other pods too, say so in its `left_out`."""
    if owner.kind == "CustomResourceDefinition":  # its schema may hold pod templates as defaults
        return []
    known = is_known(owner.kind, api_version := text_of(owner.document.get("apiVersion")))
    reader = _READERS[owner.kind] if known and owner.kind in _READERS else _Reader(())
    pod_sets = list(reader.read(owner))
    parts = list(_parts(owner.document.get("spec"), "spec"))
    specs = (place for place, part in parts if isinstance(part.get("containers"), list))
    unread = (place for place in specs if not re.fullmatch(reader.pod_specs, place))
    if first := next(unread, None):
        owner.left_out.append(f"the containers in {shown(first)} are not counted")
    elif pod_sets and api_version in _RAY and not known:
        owner.left_out.append("its kind is unknown, so what KubeRay adds to its templates is not counted")
    elif not (pod_sets or owner.left_out or (_BUILT_IN.fullmatch(api_version) and not known)):
        described = any(_describes_a_container(part) for _, part in parts)
        if described or QUEUE_NAME in owner.metadata.labels or owner.kind in _READERS:
            owner.left_out.append("it is not counted, as it has no pod template")
    return pod_sets


def _describes_a_container(part: dict[str, object]) -> bool:
    resources = part.get("resources")
    sized = isinstance(resources, dict) and ("requests" in resources or "limits" in resources)
    return sized or isinstance(part.get("image"), str)


def _parts(value: object, place: str) -> Iterator[tuple[str, dict[str, object]]]:
    """Yield each map with its place, down to the pods' specs."""
    if isinstance(value, list):
        for i, item in enumerate(value):
            yield from _parts(item, f"{place}[{i}]")
    elif isinstance(value, dict):
        yield place, value
        for key, item in () if isinstance(value.get("containers"), list) else value.items():
            yield from _parts(item, f"{place}.{key}")
