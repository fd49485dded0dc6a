"""Applies the profiles to a pod that is being created."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from msgspec import Struct

from koordlet.api import names
from koordlet.api.accounting import account
from koordlet.api.classes import Priority, Qos
from koordlet.api.errors import InputError, quoted
from koordlet.api.objects import Pod, convert
from koordlet.api.own_pod import SYSTEM_CRITICAL_PRIORITY
from koordlet.api.profiles import SKIP_TRANSLATION, Profile
from koordlet.api.quotas import ScopedPod
from koordlet.profiles import obstacles
from koordlet.profiles.faults import is_label_value
from koordlet.profiles.fields import with_fields
from koordlet.profiles.patches import Json, merged
from koordlet.profiles.surroundings import Namespace, Surroundings
from koordlet.profiles.translation import BATCH, MID, Tier, translated

Draw = Callable[[str], int]  # from 0 to 99, for a profile's name

MAX_CONTAINERS = 256
_MAX_LIMITS_NAMED = 3


class Admission(Struct, frozen=True):
    pod: Json  # the very same object if nothing changes
    profiles: tuple[str, ...] = ()  # those that apply, or would but for the obstacle
    obstacle: str = ""
    added_limits: Sequence[str] = ()
    again: bool = False  # the API server asks a second time, as something else has changed the pod

    @property
    def warning(self) -> str:
        """Return what the pod's author should know."""
        profiles = f"profile {', '.join(self.profiles)}"
        if self.obstacle:
            return f"{profiles} leaves this pod on ordinary capacity: {self.obstacle}"
        more = " and more" * (len(self.added_limits) > _MAX_LIMITS_NAMED)
        added = ", ".join(self.added_limits[:_MAX_LIMITS_NAMED])
        return added and f"{profiles} adds a memory limit where there was none: {added}{more}"


def admit(document: Json, namespace_name: str, around: Surroundings, draw: Draw) -> Admission:
    """Return what becomes of a pod that has its defaults. Raise InputError if it is no pod."""
    if not (candidates := around.profiles_for(namespace_name)):
        return Admission(document)
    pod = read_pod(document)
    if names.STATIC_POD_MIRROR in pod.metadata.annotations:
        return Admission(document)

    # A profile's own labels may defeat its selector, and a suffix must not be added twice.
    marks = set(pod.metadata.annotations.get(names.PROFILES, "").split(","))
    again = any(not marks.isdisjoint((each.metadata.name, f"!{each.metadata.name}")) for each in candidates)
    if again:
        verdicts = [(each, True) for each in candidates if each.metadata.name in marks]
    else:
        matching = (each for each in candidates if each.spec.selector.matches(pod.metadata.labels))
        verdicts = [(each, draw(each.metadata.name) < (each.spec.percent or 0)) for each in matching]
    if not verdicts:
        return Admission(document)
    winners = [each for each, won in verdicts if won]
    applied = tuple(each.metadata.name for each in winners)
    try:
        _require_none(obstacles.to_any_change(pod))
        changed = document
        if not again:
            mark = ",".join("!" * (not won) + each.metadata.name for each, won in verdicts)
            changed = _with_profiles(document, pod, winners, around)
            changed = merged(changed, {"metadata": {"annotations": {names.PROFILES: mark}}})
        added: list[str] = []
        if winners and not any(SKIP_TRANSLATION in each.metadata.annotations for each in winners):
            changed, added = _moved(changed, around.namespaces[namespace_name], around, again=again)
    except InputError as error:
        return Admission(document, applied, str(error) if applied else "", again=again)
    return Admission(changed, applied, added_limits=added, again=again)


def read_pod(document: Json) -> ScopedPod:
    """Read a pod that may not have its name yet."""
    metadata = document.get("metadata") or {}
    spec = document.get("spec")
    lists = map(spec.get, ("containers", "initContainers")) if isinstance(spec, dict) else ()
    if sum(len(each) for each in lists if isinstance(each, list)) > MAX_CONTAINERS:
        raise InputError(f"it has more than {MAX_CONTAINERS} containers")
    named = {"name": ""} | metadata if isinstance(metadata, dict) else metadata
    pod = convert({"metadata": named, "spec": spec}, ScopedPod)
    if not pod.spec.containers:
        raise InputError("spec.containers is empty")
    return pod


def _with_profiles(document: Json, before: ScopedPod, profiles: Sequence[Profile], around: Surroundings) -> Json:
    changed, after = document, before
    for profile in profiles:
        changed = with_fields(changed, profile.spec)
        after = read_pod(changed)  # at each step, as a patch may have put anything anywhere
    for key, value in after.metadata.labels.items() - before.metadata.labels.items():
        if not is_label_value(value):
            raise InputError(f"its label {quoted(key)} would get the invalid value {quoted(value)}")
    for name in _without_image(changed) - _without_image(document):
        raise InputError(f"it has no container {quoted(name)} to patch")
    if (name := after.spec.priority_class_name) == before.spec.priority_class_name:
        return changed
    if not (found := around.classes.get(name)):
        raise InputError(f"there is no PriorityClass {quoted(name)}")
    # The API server has filled in the old class's. After its second call to a webhook it does not do so again.
    return merged(changed, {"spec": {"priority": found.value, "preemptionPolicy": found.preemption_policy}})


def _without_image(document: Json) -> set[str]:
    spec = document["spec"]
    return {each["name"] for each in (*spec.get("initContainers", ()), *spec["containers"]) if not each.get("image")}


def _moved(document: Json, namespace: Namespace, around: Surroundings, *, again: bool) -> tuple[Json, list[str]]:
    pod = read_pod(document)
    if (tier := _tier(pod)) is None:
        return document, []
    # A pod that is past its first pass cannot be put back as it was.
    moved_already = again and account(pod).on_reclaimed_resources
    _require_none(obstacles.in_the_pod(document, pod, tier))
    moved, added = translated(document, pod, tier, moved_already=moved_already)
    if moved is not document and not moved_already:
        _require_none(obstacles.in_the_namespace(read_pod(moved), namespace, tenant_policy=around.tenant_policy))
    return moved, added


def _tier(pod: Pod) -> Tier | None:
    if pod.spec.priority >= SYSTEM_CRITICAL_PRIORITY:
        raise InputError("it would get a system-critical priority")
    chosen, labels = Priority.of_value(pod.spec.priority), pod.metadata.labels
    with suppress(ValueError):
        chosen = Priority(labels.get(names.PRIORITY_CLASS, ""))
    best_effort = labels.get(names.QOS_CLASS) == Qos.BE
    if chosen is Priority.PROD and best_effort:
        raise InputError(f"its priority class is {chosen}, which does not go with the QoS class BE")
    if chosen is Priority.MID:
        return MID
    return BATCH if chosen is Priority.BATCH or (chosen is None and best_effort) else None


def _require_none(found: Iterator[str]) -> None:
    if obstacle := next(found, ""):
        raise InputError(obstacle)
