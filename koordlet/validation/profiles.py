"""Checks colocation profiles, and shows what they would make of the templates that come with them."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec import to_builtins

from koordlet.api import names
from koordlet.api.accounting import account
from koordlet.api.documents import did_you_mean, overlay, shape_of
from koordlet.api.errors import InputError, quoted
from koordlet.api.kinds import PROFILE
from koordlet.api.profiles import Profile, ProfileSpec
from koordlet.api.quantity import show_amounts
from koordlet.api.selectors import LabelSelector, Requirement
from koordlet.manifests.parsing import Map, text_of, tidy
from koordlet.profiles.admission import read_pod
from koordlet.profiles.faults import faults
from koordlet.profiles.preview import KINDS, Objects, preview, remarks
from koordlet.profiles.surroundings import Surroundings
from koordlet.validation.findings import Field, Issue, error, show_field, warning

_CHOOSING = ("namespaceSelector", "selector", "probability")
_MAX_COMPARED = 200  # profiles, as each is held against all before it


def take(objects: Objects, kind: str, document: Map) -> Iterator[Issue]:
    """Keep an object that bears on profiles. Only a profile is ours to find fault with."""
    if kind not in KINDS or text_of(document.get("apiVersion")) not in ("", KINDS[kind].api_version):
        return
    if kind == PROFILE.name:
        yield from _unknown_keys(document.part("spec"), ProfileSpec, ("spec",))
        for name in _CHOOSING[:2]:  # a selector with only a misspelt key would match everything
            yield from _unknown_keys(document.part("spec", name), LabelSelector, ("spec", name))
    try:
        objects.add(kind, overlay({"metadata": {"namespace": "default"}}, tidy(document)))
    except InputError as problem:
        yield from [error((), str(problem))] * (kind == PROFILE.name)
        return
    if kind == PROFILE.name:
        *earlier, profile = objects.profiles[-_MAX_COMPARED:]
        yield from (error(field, message) for field, message in faults(profile.spec))
        yield from _overlaps(profile, earlier)


def previewed(template: Map, owner_kind: str, namespace: str, around: Surroundings) -> tuple[str, list[Issue]]:
    """Return what the profiles would make of its pods, if anything, and warnings."""
    try:
        document = tidy(template)
        metadata = {"ownerReferences": [{"kind": owner_kind}]} | document.get("metadata", {})
        admission = preview(document | {"metadata": metadata}, namespace, around)
    except (InputError, TypeError):  # such as a patch, which is no whole pod. Its mistakes have been named already.
        return "", []
    issues = [warning(("spec",), remark) for remark in remarks(admission, around)]
    if admission.obstacle or not admission.profiles:
        return "", issues
    totals = account(read_pod(admission.pod))
    reclaimed = {name: n for name, n in totals.total.requests.items() if name in names.RECLAIMED_RESOURCES}
    result = f"class {totals.qos}, requests {show_amounts(reclaimed or totals.total.requests) or 'nothing'}"
    return f"profile {', '.join(admission.profiles)}: {result}", issues


def _unknown_keys(part: Map, kind: type, field: Field) -> Iterator[Issue]:
    known = [each.encode_name for each in shape_of(kind).fields]
    for key in (key for key in part if key not in known):
        yield error((*field, key), f"unknown key {quoted(key)} is ignored{did_you_mean(key, known)}")


def _overlaps(profile: Profile, others: Sequence[Profile]) -> Iterator[Issue]:
    own = _settings(profile.spec)
    for other in others:
        pairs = (
            (profile.spec.namespace_selector, other.spec.namespace_selector),
            (profile.spec.selector, other.spec.selector),
        )
        if other.metadata.name != profile.metadata.name and all(_may_both_match(*pair) for pair in pairs):
            theirs, winner = _settings(other.spec), max(profile.metadata.name, other.metadata.name)
            for field in (field for field, value in own.items() if theirs.get(field, value) != value):
                message = f"profile {other.metadata.name} can match the same pods, and sets {show_field(field)} too"
                yield warning(("spec", *field), f"{message}; {winner} wins, as it is last by name")


def _settings(spec: ProfileSpec) -> Mapping[Field, object]:
    found: dict[Field, object] = {}
    for key, value in to_builtins(spec).items():
        if key in ("labels", "annotations"):
            found |= {(key, name): text for name, text in value.items()}
        elif key not in _CHOOSING and isinstance(value, str | int) and value != "":
            found[key,] = value
    return found


def _may_both_match(*selectors: LabelSelector) -> bool:
    by_key: dict[str, list[Requirement]] = {}
    for selector in selectors:
        equalities = (Requirement(key, "In", (value,)) for key, value in selector.match_labels.items())
        for each in (*equalities, *selector.match_expressions):
            by_key.setdefault(each.key, []).append(each)
    # A label that meets them all has a value that one of them names, or any other, or is absent.
    return all(
        any(all(each.holds(labels) for each in rules) for labels in _candidates(key, rules))
        for key, rules in by_key.items()
    )


def _candidates(key: str, rules: Sequence[Requirement]) -> list[dict[str, str]]:
    return [{}, {key: "\0"}, *({key: value} for each in rules for value in each.values)]
