"""Checks annotationRules: those that are never used, and what they take from the pods that come with them."""

from collections.abc import Iterable, Iterator
from itertools import islice

from msgspec.structs import replace

from koordlet.api.annotation_limits import AnnotationLimits, read_pod
from koordlet.api.annotation_rules import KEY, LABELS, AnnotationRule
from koordlet.api.documents import Document
from koordlet.api.layers import LayerReader
from koordlet.api.objects import Pod, convert
from koordlet.validation.findings import Issue, warning

_MAX_PATTERNS_COMPARED = 500


def unused_rules(layer: Document) -> Iterator[Issue]:
    """Yield the patterns that an earlier rule shadows. Each is matched as a name, so only a `*` covers a `*`."""
    rules = convert(layer.get("extensions", {}).get("koordlet", {}).get(KEY, []), tuple[AnnotationRule, ...])
    places = ((position, i) for position, rule in enumerate(rules) for i in range(len(rule.namespaces)))
    for position, i in islice(places, _MAX_PATTERNS_COMPARED):
        pattern = rules[position].namespaces[i]
        if (first := next((j for j in range(position) if rules[j].matches(pattern)), None)) is not None:
            field = ("extensions", "koordlet", KEY, position, "namespaces", i)
            yield warning(field, f"it is never used: rule {first} takes these namespaces first")


def restrictions_of(pod: Pod, namespace: str, rule_sets: Iterable[AnnotationLimits]) -> Iterator[Issue]:
    pod = replace(pod, metadata=replace(pod.metadata, namespace=namespace))
    for limits in rule_sets:
        for each in read_pod(pod, limits, LayerReader({}))[1].restrictions:
            field = ("metadata", "labels" if each.name in LABELS else "annotations", each.name)
            yield warning(field, f"{each.rule} {each.treatment}s it in namespace {namespace}")
