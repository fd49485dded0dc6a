"""What makes a profile broken. A broken one matches no pod."""

import re
from collections.abc import Iterable, Iterator

from koordlet.api.errors import Field, quoted
from koordlet.api.profiles import Profile, ProfileSpec
from koordlet.profiles.patches import patch_faults

_WORD = "[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_DOMAIN = r"[a-z0-9](?:[-a-z0-9.]{0,251}[a-z0-9])?"
_KEY = re.compile(f"(?:{_DOMAIN}/)?{_WORD}")
_VALUE = re.compile(f"(?:{_WORD})?")


def is_label_value(text: str) -> bool:
    return bool(_VALUE.fullmatch(text))


def faults(spec: ProfileSpec) -> Iterator[tuple[Field, str]]:
    for name, selector in (("namespaceSelector", spec.namespace_selector), ("selector", spec.selector)):
        if not selector.valid:
            yield ("spec", name), "In and NotIn need values, Exists and DoesNotExist take none, and there is no other"
    if spec.percent is None:
        yield ("spec", "probability"), f"{quoted(spec.probability)} is not a whole percentage, such as 50 or 50%"
    written = {
        "labels": spec.labels,
        "annotations": spec.annotations,
        "labelKeysMapping": spec.label_keys_mapping.values(),
        "annotationKeysMapping": spec.annotation_keys_mapping.values(),
    }
    for name, keys in written.items():
        yield from ((("spec", name), f"{quoted(key)} is not a valid key") for key in keys if not _KEY.fullmatch(key))
    for key, value in spec.labels.items():
        if not is_label_value(value):
            yield ("spec", "labels", key), f"{quoted(value)} is not a valid value of a label"
    if (spec.koordinator_priority or 0) < 0:
        yield ("spec", "koordinatorPriority"), "it goes into a label, which cannot hold a negative number"
    if spec.patch is not None:
        yield from patch_faults(spec.patch, ("spec", "patch"))


def first_fault(spec: ProfileSpec) -> str:
    return next((f"{'.'.join(map(str, field))}: {message}" for field, message in faults(spec)), "")


def describe_broken(profiles: Iterable[Profile]) -> Iterator[str]:
    for profile in profiles:
        if fault := first_fault(profile.spec):
            yield f"profile {profile.metadata.name} matches no pod: {fault}"
