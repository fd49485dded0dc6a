"""Sets the fields that one profile names, in Koordinator's order."""

from collections.abc import Mapping

from koordlet.api import names
from koordlet.api.profiles import ProfileSpec
from koordlet.profiles.patches import Json, merged


def with_fields(pod: Json, profile: ProfileSpec) -> Json:
    metadata, spec = pod.get("metadata") or {}, dict(pod["spec"])
    labels = _mapped({**(metadata.get("labels") or {}), **profile.labels}, profile.label_keys_mapping)
    labels |= {key: labels[key] + suffix for key, suffix in profile.label_suffixes.items() if key in labels}
    if profile.qos_class:
        labels[names.QOS_CLASS] = profile.qos_class
    if profile.koordinator_priority is not None:
        labels[names.SUB_PRIORITY] = str(profile.koordinator_priority)
    annotations = {**(metadata.get("annotations") or {}), **profile.annotations}
    texts = {"labels": labels, "annotations": _mapped(annotations, profile.annotation_keys_mapping)}
    if profile.scheduler_name:
        spec["schedulerName"] = profile.scheduler_name
    if profile.priority_class_name:
        spec["priorityClassName"] = profile.priority_class_name
    changed = {"metadata": metadata | {key: each for key, each in texts.items() if each}, "spec": spec}
    return merged(pod | changed, profile.patch or {})


def _mapped(texts: dict[str, str], mapping: Mapping[str, str]) -> dict[str, str]:
    return texts | {new: texts[old] for old, new in mapping.items() if old in texts}
