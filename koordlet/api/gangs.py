"""Finds the gang that a pod belongs to. The pod's author controls these fields, so they only ever break ties."""

from msgspec import Struct

from koordlet.api.objects import Metadata, Pod

_KUEUE = "kueue.x-k8s.io/"
_YUNIKORN = "yunikorn.apache.org/"
_POD_GROUP = "pod-group.scheduling.sigs.k8s.io"
_MAX_NAME_CHARS = 253  # of an object's name; an annotation may be a thousand times as long
_MAX_LABEL_CHARS = 63

# All that is read below. The agent keeps no others of a pod for this module.
LABELS = (
    *(f"{_KUEUE}{name}" for name in ("pod-group-name", "managed", "podset", "local-queue-name")),
    *(f"{_YUNIKORN}app-id", "applicationId", "placeholder", "spark-role", "spark-app-selector"),
    *(_POD_GROUP, f"{_POD_GROUP}/name"),
)
ANNOTATIONS = (
    *(f"{_KUEUE}{name}" for name in ("pod-group-name", "pod-group-total-count", "workload")),
    *(f"{_YUNIKORN}{name}" for name in ("app-id", "placeholder", "task-group-name", "task-groups")),
    *(f"internal.{_YUNIKORN}placeholder", "gang.scheduling.koordinator.sh/name"),
)


class Gang(Struct, frozen=True):
    """Pods that are of use only together. A name means nothing in another namespace, or to another scheduler."""

    namespace: str
    kind: str
    name: str


def gang_of(pod: Pod) -> Gang | None:
    metadata = pod.metadata
    namespace = metadata.namespace or "default"
    for kind, name in (
        ("Kueue pod group", _kueue_pod_group(metadata)),
        ("Kueue workload", _kueue_workload(metadata)),
        ("YuniKorn application", _yunikorn_application(pod, namespace)),
        ("pod group", _coscheduled_group(metadata)),
    ):
        if name:
            return Gang(namespace, kind, name[:_MAX_NAME_CHARS])
    return None


def is_placeholder(pod: Pod) -> bool:
    """Return whether this is a pause pod with which YuniKorn reserves room for a gang member."""
    annotations, labels = pod.metadata.annotations, pod.metadata.labels
    marks = (
        annotations.get(f"internal.{_YUNIKORN}placeholder"),
        annotations.get(f"{_YUNIKORN}placeholder"),  # YuniKorn before 1.6 uses this and the label
        labels.get("placeholder"),
    )
    return pod.spec.scheduler_name == "yunikorn" and "true" in marks


def is_driver(pod: Pod) -> bool:
    return pod.metadata.labels.get("spark-role") == "driver"


def _kueue_pod_group(metadata: Metadata) -> str | None:
    if metadata.annotations.get(f"{_KUEUE}pod-group-total-count") == "1":
        return None
    return metadata.annotations.get(f"{_KUEUE}pod-group-name") or metadata.labels.get(f"{_KUEUE}pod-group-name")


def _kueue_workload(metadata: Metadata) -> str | None:
    if metadata.labels.get(f"{_KUEUE}managed") == "true":  # a plain pod, which outside a group is a workload by itself
        return None
    if name := metadata.annotations.get(f"{_KUEUE}workload"):
        return name
    # Not every Kueue names the workload, but the pods of one job have one owner.
    started_by_kueue = f"{_KUEUE}podset" in metadata.labels or f"{_KUEUE}local-queue-name" in metadata.labels
    return next((f"{owner.kind}/{owner.name}" for owner in metadata.owner_references if started_by_kueue), None)


def _yunikorn_application(pod: Pod, namespace: str) -> str | None:
    """Return the application's ID if it has task groups, which make it a gang."""
    annotations = pod.metadata.annotations
    grouped = annotations.get(f"{_YUNIKORN}task-group-name") or annotations.get(f"{_YUNIKORN}task-groups")
    if pod.spec.scheduler_name != "yunikorn" or not grouped:
        return None
    return application_id(pod.metadata, namespace)


def application_id(metadata: Metadata, namespace: str) -> str | None:
    """Return the pod's YuniKorn application ID, or None if that was generated."""
    annotations, labels = metadata.annotations, metadata.labels
    name = (
        labels.get(f"{_YUNIKORN}app-id")
        or annotations.get(f"{_YUNIKORN}app-id")
        or labels.get("applicationId")
        or labels.get("spark-app-selector", "")
    )
    # Unrelated pods share these two, which YuniKorn's admission controller gives to a pod that has no ID.
    generated = name == f"yunikorn-{namespace}-autogen"[:_MAX_LABEL_CHARS] or name.endswith("-uniqueautogen")
    return None if generated else name


def _coscheduled_group(metadata: Metadata) -> str | None:
    return (
        metadata.labels.get(_POD_GROUP)
        or metadata.labels.get(f"{_POD_GROUP}/name")
        or metadata.annotations.get("gang.scheduling.koordinator.sh/name")
    )
