"""Checks a set of files. A NodeSLO or Node is checked on top of the ConfigMap that comes with it."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from koordlet.api import names
from koordlet.api.annotation_limits import AnnotationLimits
from koordlet.api.annotation_rules import KEY as RULES_KEY
from koordlet.api.configmap import COLOCATION_KEY
from koordlet.api.documents import Document
from koordlet.api.errors import InputError, quoted
from koordlet.api.kinds import PROFILE
from koordlet.api.layers import LayerReader
from koordlet.api.objects import ConfigMap, Metadata, Node, NodeSLO, Pod, convert
from koordlet.api.settings import read_settings
from koordlet.manifests.manifest_file import NO_NODE, Found, read_document, stray_keys
from koordlet.manifests.parsing import Map, shown, text_of, tidy
from koordlet.manifests.reader import Item
from koordlet.profiles.preview import Objects
from koordlet.validation import config_map, pods, profiles, stand_in
from koordlet.validation.files import read_files
from koordlet.validation.findings import Field, Finding, Issue, Preview, Report, error, show_field, warning
from koordlet.validation.meaning import check_layer, settings_of
from koordlet.validation.reader import CheckingReader
from koordlet.validation.spelling import OF_NODES, misspelt_metadata
from koordlet.validation.stand_in import OpenGates
from koordlet.validation.templates import Template, find_templates, misplaced

_NODESLO_VERSION = "slo.koordinator.sh/v1alpha1"
_Data = Mapping[str, Document]  # a ConfigMap's, by key


class _Part(Struct):
    """An object, or what stands where one should."""

    file: str
    title: str
    issues: list[Issue] = []
    counts: bool = False
    settings: Node | NodeSLO | ConfigMap | None = None  # these wait until all files are read
    reader: CheckingReader = field(default_factory=CheckingReader)
    namespace: str = ""
    kind: str = ""
    templates: list[tuple[Field, Pod, Map]] = []  # so do these, for the rules and the profiles


def validate(arguments: Sequence[str], gates: OpenGates = None) -> Report:
    """Check the files. Without `gates`, every gate that a setting needs counts as open."""
    parts, files, for_admission = [], 0, Objects()
    for file in read_files(arguments):
        files += 1
        parts += [_Part(file.name, "", [file.issue])] if file.issue else []
        parts += (_read(file.name, item, gates, for_admission) for item in file.items)
    limits = _check_settings([part for part in parts if part.settings], gates)
    for part in parts:
        for place, pod, _ in part.templates if part.namespace else ():
            part.issues += (issue.under(place) for issue in pods.restrictions_of(pod, part.namespace, limits))
    previews = tuple(_preview(parts, for_admission))
    findings = tuple(
        Finding(part.file, part.title, show_field(issue.field), issue.severity, issue.message)
        for part in parts
        for issue in sorted(dict.fromkeys(part.issues), key=lambda issue: issue.severity)
    )
    errors = sum(finding.severity == "error" for finding in findings)
    return Report(files, sum(part.counts for part in parts), errors, len(findings) - errors, findings, previews)


def _preview(parts: list[_Part], objects: Objects) -> Iterator[Preview]:
    around = objects.as_installed({part.namespace or "default" for part in parts})
    for part in parts:
        for place, _, template in part.templates:
            result, issues = profiles.previewed(template, part.kind, part.namespace or "default", around)
            part.issues += (issue.under(place) for issue in issues)
            if result:
                yield Preview(part.file, part.title, show_field(place), result)


def _read(file: str, item: Item, gates: OpenGates, for_admission: Objects) -> _Part:
    document = item.document if isinstance(item.document, Map) else Map(())
    kind = text_of(document.get("kind")) or item.listed_kind
    part = _Part(file, _title(kind, document) or item.place, kind=kind)
    part.issues += profiles.take(for_admission, kind, document)
    if kind == PROFILE.name:  # its patch is no template
        part.counts = True
        return part
    # The agent knows pods only once they have their names, and stops at a pod's first mistake.
    is_pod = kind == "Pod" and "/" not in text_of(document.get("apiVersion")) and not document.duplicates
    for found in () if is_pod else read_document(item):
        if isinstance(found, str):
            part.issues.append(error((), found))
        else:
            _take(part, found, document)
    if templates := [((), document)] if is_pod else list(find_templates(document)):
        part.counts, part.namespace = True, shown(text_of(document.part("metadata").get("namespace")))
        for place, found_template in templates:
            template = Template(found_template)
            part.templates.append((place, template.pod, found_template))
            part.issues += (issue.under(place) for issue in pods.check_pod(template, gates))
        part.issues += misplaced(document, [template for _, template in templates])
    return part


def _title(kind: str, document: Map) -> str:
    metadata = document.part("metadata")
    name = text_of(metadata.get("name")) or text_of(metadata.get("generateName"))
    namespace = text_of(metadata.get("namespace"))
    return shown(f"{kind} {namespace}/{name}" if namespace else f"{kind} {name}") if kind and name else ""


def _take(part: _Part, found: Found, document: Map) -> None:
    part.counts = True
    if found.problem:
        part.issues.append(error((), found.problem))
    elif found.node_name == NO_NODE:
        message = f"it is ignored, as only {names.NAMESPACE}/{names.CONFIG_MAP} is read"
        part.issues.append(warning(("metadata",), message))
        try:
            part.settings = convert(tidy(document), ConfigMap)
        except InputError as problem:
            part.issues.append(error((), str(problem)))
    elif isinstance(found.good, Node | NodeSLO | ConfigMap):
        part.settings = found.good
        for key in stray_keys(document, found.key.kind):
            part.issues.append(error((), f"unknown key {quoted(key)} at the top; check its indentation"))
    version = text_of(document.get("apiVersion"))
    if found.key.kind == "NodeSLO" and version not in ("", _NODESLO_VERSION):
        message = f"it is {quoted(version)}, but that of a NodeSLO is {_NODESLO_VERSION}"
        part.issues.append(error(("apiVersion",), message))


def _check_settings(parts: list[_Part], gates: OpenGates) -> list[AnnotationLimits]:
    """Check the settings, and return each set of annotationRules in force: the cluster's and each NodeSLO's."""
    configs: dict[str, _Data] = {}
    for part in parts:
        if isinstance(part.settings, ConfigMap):
            data = config_map.read_data(part.settings, part.reader)
            configs.setdefault(os.path.abspath(part.file), data)
            _add(part, config_map.check_data(data, gates))
    in_force = [settings_of(data) for data in configs.values()]
    nodes = {part.settings.metadata.name: part.settings for part in parts if isinstance(part.settings, Node)}
    first_below = {place: path for path in reversed(configs) for place in _upwards(path)}
    for part in parts:
        nearest = next((first_below[place] for place in _upwards(part.file) if place in first_below), "")
        if isinstance(part.settings, NodeSLO):
            node = nodes.get(part.settings.metadata.name, stand_in.NODE)
            _add(part, _check_nodeslo(part.settings, part.reader, node, configs.get(nearest), gates))
            in_force.append(settings_of(configs.get(nearest), part.reader.layers.get(("spec",)), node))
        elif isinstance(part.settings, Node):
            _add(part, _check_node(part.settings, part.reader, configs.get(nearest), gates))
    in_force = in_force or [settings_of()]
    if [part for part in parts if _check_spelling_of_rules(part)]:
        in_force = [replace(settings, rules_lost=True) for settings in in_force]
    distinct = {settings.own.annotation_rules: settings for settings in reversed(in_force)}
    return [AnnotationLimits.of(settings, stand_in.NODE) for settings in distinct.values()]


def _upwards(file: str) -> tuple[Path, ...]:
    path = Path(os.path.abspath(file))
    return path, *path.parents


def _check_spelling_of_rules(part: _Part) -> bool:
    """Return whether this object makes the agent cap every namespace. Record an error if it has no other."""
    found, reader = part.settings, LayerReader({})
    nodeslo, config = (found if isinstance(found, NodeSLO) else None), (found if isinstance(found, ConfigMap) else None)
    lost = read_settings(stand_in.NODE, nodeslo, config, reader).rules_lost
    if not any(issue.severity == "error" for issue in part.issues):
        part.issues += (error((), notice.message) for notice in reader.notices if notice.field == (RULES_KEY,))
    return lost


def _add(part: _Part, semantic: Iterable[Issue]) -> None:
    kept = [issue for issue in semantic if not part.reader.rests_on_an_error(issue)]
    part.issues += (*part.reader.issues, *kept)


def _check_nodeslo(
    nodeslo: NodeSLO, reader: CheckingReader, node: Node, data: _Data | None, gates: OpenGates
) -> Iterator[Issue]:
    spec = read_settings(stand_in.NODE, nodeslo, None, reader).layers["NodeSLO"]
    for issue in check_layer(spec, [settings_of(data, spec, node)], settings_of(data, None, node), gates):
        yield issue.under(("spec",))
    if names.PAUSE in nodeslo.metadata.annotations:
        yield warning(("metadata", "annotations", names.PAUSE), "has no effect here: it belongs on the Node")


def _check_node(node: Node, reader: CheckingReader, data: _Data | None, gates: OpenGates) -> Iterator[Issue]:
    yield from misspelt_metadata(node.metadata, OF_NODES)
    layers = read_settings(node, None, None, reader).colocation_layers
    # Alone, a Node is taken to be in a cluster that has colocation on.
    data = data if data is not None else {COLOCATION_KEY: {"enable": True}}
    plain = replace(node, metadata=Metadata(node.metadata.name, labels=node.metadata.labels))
    override = {names.COLOCATION_STRATEGY: msgspec.json.encode(layers["Node annotation"]).decode()}
    valid = replace(plain, metadata=replace(plain.metadata, annotations=override))
    own = {COLOCATION_KEY: layers["Node annotation"]}
    for issue in check_layer(own, [settings_of(data, None, valid)], settings_of(data, None, plain), gates):
        yield replace(issue, field=("metadata", "annotations", names.COLOCATION_STRATEGY, *issue.field[1:]))
